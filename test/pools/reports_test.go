package pools

import (
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

func (s *fixture) awaitWarning(host, text string) {
	s.t.Helper()
	testkit.Eventually(s.t, host+" has the warning "+text, func() bool {
		warning := s.provider(host).PoolWarning
		return strings.Contains(warning, text) && (text != "" || warning == "")
	})
}

func hostileReportsAreBounded(s *fixture) {
	hostile := s.fake(true)
	hostile.report("../up\n\x1b[2J\n" + strings.Repeat("x", 256) + "\n")
	s.awaitWarning(hostile.name, "not valid")

	var flood strings.Builder
	for i := range 250_000 {
		fmt.Fprintln(&flood, i)
	}
	hostile.report(flood.String())
	s.awaitWarning(hostile.name, fmt.Sprint("more sandboxes than the ", link.MaxNames))
	last, beyond := fmt.Sprint(link.MaxNames-1), fmt.Sprint(link.MaxNames)
	go func() { _, _ = s.admin.Sandbox(s.t.Context(), s.in(last)) }() // Only the question to the host matters.
	s.stat(s.in(beyond)).Fails(1, copywork.SandboxNotFound, hostile.name, "more sandboxes")
	testkit.Eventually(s.t, "the last hint is tried", func() bool { return hostile.wasAskedFor(last) })
	rig.Equal(s.t, "whether a name beyond the limit is a hint", hostile.wasAskedFor(beyond), false)
}

func anOldAgentIsNamed(s *fixture) {
	old := s.fake(false)
	s.awaitWarning(old.name, "too old")
	rig.Contains(s.t, s.Sluice("provider", "show", old.name).OK().Stdout, "too old")
	s.stat(s.in("box")).Fails(1, copywork.SandboxNotFound, old.name, "too old")
	rig.Equal(s.t, "whether it was asked for names", old.watched.Load(), false)
}

// withEngine gives a host a second source, a mock container engine that passes each listing to list.
func (s *fixture) withEngine(host *rig.Agent, list http.HandlerFunc) {
	socket := filepath.Join(testkit.TempDir(s.t), "e.sock")
	listener, err := net.Listen("unix", socket)
	testkit.Must(s.t, err)
	handle := func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Api-Version", "1.43")
		switch {
		case strings.HasSuffix(r.URL.Path, "/containers/json"):
			list(w, r)
		case strings.Contains(r.URL.Path, "/containers/"):
			http.Error(w, `{"message": "no such container"}`, http.StatusNotFound)
		default:
			fmt.Fprint(w, "{}")
		}
	}
	server := &http.Server{Handler: http.HandlerFunc(handle), ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }()
	s.t.Cleanup(func() { _ = server.Close() })
	source := fmt.Sprintf("[[source]]\ntype = \"docker\"\nsocket = %q\nlabel = \"sluice\"\n", socket)
	testkit.WriteFile(s.t, host.ConfigFile, testkit.ReadFile(s.t, host.ConfigFile)+source)
}

func aHungSourceHoldsUpNoOther(s *fixture) {
	host := s.EnrollWith(s.pool+"-a", s.Token("--pool", s.pool))
	mended := make(chan struct{})
	s.withEngine(host, func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-mended:
			fmt.Fprint(w, "[]")
		case <-r.Context().Done():
		}
	})
	host.Start()
	s.awaitWarning(host.Name, "cannot list one of its sources")
	host.Sandbox("box")
	s.stat(s.in("box")).OK()
	close(mended)
	s.awaitWarning(host.Name, "")
}

// The member's listings are the clock by which the test knows that the other host would have made some too.
func onlyAnAgentInAPoolListsItsHost(s *fixture) {
	start := func(host *rig.Agent) (listings *atomic.Int64) {
		listings = new(atomic.Int64)
		s.withEngine(host, func(w http.ResponseWriter, _ *http.Request) {
			listings.Add(1)
			fmt.Fprint(w, "[]")
		})
		host.Start()
		return listings
	}
	other := s.Enroll(s.pool + "-b")
	others := start(other)
	members := start(s.EnrollWith(s.pool+"-a", s.Token("--pool", s.pool)))
	await := func(what string, listings *atomic.Int64, more int64) {
		want := listings.Load() + more
		testkit.Eventually(s.t, what, func() bool { return listings.Load() >= want })
	}
	await("the member lists", members, 1)
	rig.Equal(s.t, "the listings outside a pool", others.Load(), 0)

	s.Sluice("provider", "set", other.Name, "--pool", s.pool).OK()
	await("the new member lists", others, 1)
	s.Sluice("provider", "set", other.Name, "--pool", "").OK()
	await("the member lists again", members, 1)
	before := others.Load()
	await("the member lists twice more", members, 2)
	rig.Equal(s.t, "the listings after leaving", others.Load(), before)
}
