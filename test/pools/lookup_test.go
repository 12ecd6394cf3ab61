package pools

import (
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/wire"
	"example.com/sluice/test/internal/manual"
	"example.com/sluice/test/internal/rig"
)

func TestABareNameWorksWhileAllHostsAreInOnePool(t *testing.T) {
	t.Parallel()
	s := newFixture(t, rig.Start(t, rig.Options{NoAgent: true}), "ci")
	a, b := s.member("a", "one"), s.member("b", "two")
	rig.Equal(t, "the receipt's sandbox", s.Sluice("mkdir", "--json", "one:/d").OK().Receipt().Sandbox, "one@"+a.Name)
	rig.Equal(t, "the receipt's sandbox", s.Sluice("mkdir", "--json", "two:/d").OK().Receipt().Sandbox, "two@"+b.Name)

	s.Sluice("provider", "set", b.Name, "--pool", "").OK()
	s.stat("one").Fails(1, copywork.SandboxAmbiguous, b.Name, "pool ci", "one@POOL")
	s.Sluice("provider", "set", b.Name, "--pool", "other").OK()
	s.stat("one").Fails(1, copywork.SandboxAmbiguous, "pool ci", "pool other")
	s.stat("two@other").OK()
	s.SluiceAs(s.key("*@other"), "stat", "two:/").OK()
	s.Sluice("provider", "revoke", b.Name).OK()
	s.stat("one").OK()
}

func TestTheExampleInTheDocs(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{NoAgent: true})
	host := r.Enroll("host-1")
	box := host.Sandbox("job-7")
	host.Start()
	testkit.WriteFile(t, r.Path("README.md"), "text")
	rig.Run(t, r.Script(manual.Block(t, "docs/operating/pools.md", "sluice token create --pool"))).OK()
	rig.Equal(t, "the copy", testkit.ReadFile(t, filepath.Join(box, "README.md")), "text")
}

func TestHintsOutlastARestartOfTheHub(t *testing.T) {
	t.Parallel()
	s := newFixture(t, rig.Start(t, rig.Options{NoAgent: true}), "ci")
	host := s.member("a", "old")
	s.awaitHost("old", host.Name)
	host.Stop().OK()
	s.KillAndRestartHub()
	host.Sandbox("new")
	s.stat("old").Fails(75, copywork.ProviderOffline, host.Name+" is offline")
	s.stat("new").Fails(75, copywork.ProviderOffline, "has not linked again")
	host.Start()
	s.stat("new").OK()
}

func everyRouteFindsTheHost(s *fixture) {
	t := s.t
	s.member("a", "other")
	host := s.member("b", "first")
	s.awaitHost(s.in("first"), host.Name)
	dir := host.Sandbox("box") // The agent has just reported, so the next request must wait for this name.
	box := s.in("box")

	testkit.WriteFile(t, s.Path("file"), "text\n")
	receipt := s.Sluice("cp", "--json", "file", box+":/a").OK().Receipt()
	rig.Equal(t, "the receipt's sandbox", receipt.Sandbox, "box@"+host.Name)
	rig.Equal(t, "the file", s.Sluice("cat", box+":/a").OK().Stdout, "text\n")
	rig.Contains(t, s.Sluice("grep", "text", box+":/").OK().Stdout, "text")
	s.Sluice("sync", box+":/", "back").OK()
	s.Sluice("sync", "back", box+":/synced").OK()
	rig.Equal(t, "the synced file", testkit.ReadFile(t, filepath.Join(dir, "synced", "a")), "text\n")

	s.request(http.MethodPut, s.Sluice("ticket", "put", box+":/b").OK().Line(), "ticket", http.StatusOK)
	link := s.Sluice("ticket", "get", box+":/b").OK().Line()
	rig.Equal(t, "the download", s.request(http.MethodGet, link, "", http.StatusOK), "ticket")

	routes := s.URL + "/v1/sandboxes/" + box
	s.request(http.MethodGet, routes+"/commands", "", http.StatusOK)
	page := rig.Decode[wire.Listing](t, s.request(http.MethodGet, routes+"/list?path=/&limit=1", "", http.StatusOK))
	s.request(http.MethodGet, routes+"/list?cursor="+page.Next, "", http.StatusOK)
	s.request(http.MethodGet, routes+"x/list?cursor="+page.Next, "", http.StatusBadRequest)

	details := rig.Decode[client.SandboxDetails](t, s.Sluice("sandbox", "show", "--json", box).OK().Stdout)
	rig.Equal(t, "the sandbox's pool", details.Pool, s.pool)
	key := s.key("box@" + s.pool)
	rig.Equal(t, "the list", strings.Join(strings.Fields(s.SluiceAs(key, "sandbox", "ls").OK().Stdout), " "),
		fmt.Sprintf("NAME PROVIDER SOURCE STATE POOL box %s dir folder %s", host.Name, s.pool))
}

// request returns the body of the answer. It sends the admin's key, unless the URL is a ticket's.
func (s *fixture) request(method, target, body string, status int) string {
	s.t.Helper()
	req, err := http.NewRequestWithContext(s.t.Context(), method, target, strings.NewReader(body))
	testkit.Must(s.t, err)
	if !strings.Contains(target, "/v1/tickets/") {
		req.Header.Set("Authorization", "Bearer "+s.Config.Key)
	}
	resp, err := s.HTTP().Do(req)
	testkit.Must(s.t, err)
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	if err != nil || resp.StatusCode != status {
		s.t.Errorf("%s %s answered %d, want %d: %s, %v", method, req.URL.Path, resp.StatusCode, status, answer, err)
	}
	return string(answer)
}

func twoClaimsAreAmbiguous(s *fixture) {
	a, b := s.member("a", "box", "on-a"), s.member("b", "box", "on-b")
	s.awaitHost(s.in("on-a"), a.Name)
	s.awaitHost(s.in("on-b"), b.Name)
	s.Sluice("mkdir", s.in("box")+":/d").Fails(1, copywork.SandboxAmbiguous, a.Name, b.Name)
	s.isEmpty(a, "box")
	s.isEmpty(b, "box")
	testkit.Must(s.t, os.Remove(filepath.Join(a.Sandboxes, "box")))
	s.stat(s.in("box")).OK()
}

// The fake host never withdraws its hint, and the sandbox appears elsewhere only once the lookup is under way.
func aStaleHintMisleadsNobody(s *fixture) {
	stale, host := s.fake(true), s.member("b")
	stale.report("box\n")
	found := make(chan string, 1)
	go func() {
		details, err := s.admin.Sandbox(s.t.Context(), s.in("box"))
		found <- fmt.Sprint(details.Provider, " ", err)
	}()
	testkit.Eventually(s.t, "the hint is tried", func() bool { return stale.wasAskedFor("box") })
	host.Sandbox("box")
	rig.Equal(s.t, "the lookup's result", <-found, host.Name+" <nil>")
	s.stat(s.in("box")).OK()
}

func onlyHintedHostsAreAsked(s *fixture) {
	bystander := s.fake(true)
	bystander.report("unrelated\n")
	s.awaitHost(s.in("box"), s.member("b", "box").Name)
	s.stat(s.in("missing")).Fails(1, copywork.SandboxNotFound, "pool "+s.pool, "missing")
	if bystander.wasAskedFor("box") || bystander.wasAskedFor("missing") {
		s.t.Error("a host was asked for a name that it has not reported")
	}
}

func hostsThatTakeNoWork(s *fixture) {
	a, b := s.member("a", "box", "stays"), s.member("b")
	s.awaitHost(s.in("box"), a.Name)
	s.Sluice("provider", "drain", a.Name).OK()
	s.stat(s.in("box")).Fails(75, copywork.ProviderOffline, "draining")
	s.Sluice("provider", "undrain", a.Name).OK()

	// A request that waits for an offline host takes the sandbox where it turns up.
	a.Stop().OK()
	b.Sandbox("box")
	receipt := s.Sluice("mkdir", "--json", s.in("box")+":/d").OK().Receipt()
	rig.Equal(s.t, "the receipt's sandbox", receipt.Sandbox, "box@"+b.Name)

	s.Sluice("provider", "revoke", a.Name).OK()
	s.omits(s.stat(s.in("stays")).Fails(1, copywork.SandboxNotFound).Stderr, a.Name)
}

func aRetryStaysWithItsHost(s *fixture) {
	a, b := s.member("a", "box"), s.member("b")
	mkdir := func() rig.Result { return s.Sluice("mkdir", "--json", "--id", s.pool, s.in("box")+":/d") }
	ticket := func() string {
		req, err := http.NewRequestWithContext(s.t.Context(), http.MethodPost, s.URL+"/v1/tickets",
			strings.NewReader(fmt.Sprintf(`{"sandbox": %q, "path": "/f", "direction": "in"}`, s.in("box"))))
		testkit.Must(s.t, err)
		req.Header.Set("Authorization", "Bearer "+s.Config.Key)
		req.Header.Set(wire.HeaderIdempotency, s.pool+"-ticket")
		resp, err := s.HTTP().Do(req)
		testkit.Must(s.t, err)
		defer resp.Body.Close()
		body, err := io.ReadAll(resp.Body)
		if err != nil || resp.StatusCode != http.StatusCreated {
			s.t.Fatalf("got %d, %v: %s", resp.StatusCode, err, body)
		}
		return rig.Decode[client.Ticket](s.t, string(body)).Work
	}
	firstWork, firstTicket := mkdir().OK().Receipt().ID, ticket()
	s.move("box", a, b)
	s.awaitHost(s.in("box"), b.Name)
	rig.Equal(s.t, "the repeated work", mkdir().OK().Receipt().ID, firstWork)
	rig.Equal(s.t, "the repeated ticket", ticket(), firstTicket)

	s.Sluice("provider", "set", a.Name, "--pool", "").OK()
	mkdir().Fails(1, copywork.Conflict, "not in the pool")
	s.isEmpty(b, "box")
}

// A proxy moves the sandbox between the sync's two works.
func aSyncStaysWithItsHost(s *fixture) {
	a, b := s.member("a", "box"), s.member("b")
	target, err := url.Parse(s.URL)
	testkit.Must(s.t, err)
	forward := httputil.NewSingleHostReverseProxy(target)
	forward.Transport = s.HTTP().Transport
	var submitted atomic.Int64
	indexed, moved := make(chan struct{}), make(chan struct{})
	proxy := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost && r.URL.Path == "/v1/work" && submitted.Add(1) == 2 {
			close(indexed)
			select {
			case <-moved:
			case <-s.t.Context().Done():
			}
		}
		forward.ServeHTTP(w, r)
	}))
	s.t.Cleanup(proxy.Close)
	config := s.Config
	config.URL = proxy.URL
	config.CA = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: proxy.Certificate().Raw}))
	proxied := s.Client(config)

	testkit.WriteFile(s.t, s.Path("file"), "text")
	synced := make(chan error, 1)
	go func() {
		_, err := proxied.SyncIn(s.t.Context(), s.Dir, client.Remote{Sandbox: s.in("box"), Path: "/new"}, client.Options{})
		synced <- err
	}()
	select {
	case <-indexed:
	case err := <-synced:
		s.t.Fatalf("the sync has ended before its second work: %v", err)
	}
	s.move("box", a, b)
	close(moved)
	s.wantCode(<-synced, copywork.SandboxNotFound)
	s.isEmpty(b, "box")
}
