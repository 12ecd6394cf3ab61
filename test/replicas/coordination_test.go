//go:build cluster

package replicas

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/config"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

func (s *fixture) ticket(req client.TicketRequest) client.Ticket {
	s.t.Helper()
	req.Sandbox = "box"
	ticket, err := s.client.CreateTicket(s.t.Context(), req)
	testkit.Must(s.t, err)
	return ticket
}

// submit makes a copy in that has no bytes yet, and returns its id.
func (s *fixture) submit(name string) string {
	s.t.Helper()
	body := `{"sandbox": "box", "request": {"kind": "in", "path": "/` + name + `", "shape": {"format": "file", "mode": 420}}}`
	return rig.Decode[copywork.Receipt](s.t,
		s.want(s.do("POST "+s.URL+"/v1/work", strings.NewReader(body), "Content-Type: application/json"), 201).body).ID
}

// awaitOffset waits until a claimant's upload has come so far, as one replica sees it.
func (s *fixture) awaitOffset(link, claim string, offset int) {
	s.t.Helper()
	testkit.Eventually(s.t, "the bytes have arrived", func() bool {
		return s.do("HEAD "+link, nil, claim).header.Get("Upload-Offset") == fmt.Sprint(offset)
	})
}

func (w backends) aHoldKeepsOutOtherReplicas(t *testing.T) {
	s, content := start(t, w.engines(), ""), testkit.NoiseString(1, 2*mib)
	work := s.submit("held")
	at := func(replica int) string { return s.Replicas[replica].URL + "/v1/work/" + work + "/content" }
	const mine = "Sluice-Claim: mine"
	source := halting(t, content)
	first := begin(func() reply { return s.do("PUT "+at(1), source, mine) })
	s.awaitOffset(at(2), mine, mib)
	for replica := range s.Replicas {
		s.want(s.do("PUT "+at(replica), strings.NewReader("a rival's"), "Sluice-Claim: theirs"), 423, "busy")
	}
	// Its own next connection evicts the first, which then can add nothing.
	s.want(s.do("PATCH "+at(2), strings.NewReader("the rest"), mine, fmt.Sprint("Upload-Offset: ", mib)), 200)
	source.release()
	if r := first(); r.status == 200 {
		t.Errorf("the evicted writer succeeded: %s", r.body)
	}
	s.has("held", content[:mib]+"the rest")
	testkit.Eventually(t, "the bucket is empty", func() bool { return w.s3.Keys(t, s.Prefix) == nil })
}

// Each replica sweeps all work, and sees only its own callers by itself.
func (w backends) callersOnOtherReplicasCount(t *testing.T) {
	s := start(t, w.engines(), "[limits]\nno_progress = \"8s\"\n")
	attended := s.submit("attended")
	go s.do("GET "+s.Replicas[1].URL+"/v1/work/"+attended+"?wait=2m", nil)
	// Two in a row show that there was time for the first to be given up too.
	for range 2 {
		forsaken := s.submit("forsaken")
		testkit.Eventually(
			t,
			"work without a caller is canceled",
			func() bool { return w.rows(s, `SELECT FROM work WHERE open = 0 AND id = '`+forsaken+`'`) == 1 },
		)
	}
	s.want(s.do("GET "+s.URL+"/v1/work/"+attended, nil), 200, `"pending"`)
}

func (w backends) aDownloadOutlastsItsTicket(t *testing.T) {
	s, content := start(t, w.engines(), ""), testkit.NoiseString(2, 40*mib) // more than sockets and a reader hold
	testkit.WriteFile(t, filepath.Join(s.Box, "large"), content)
	testkit.WriteFile(t, filepath.Join(s.Box, "small"), "small")
	brief := func(path string) client.Ticket {
		return s.ticket(
			client.TicketRequest{
				Direction: copywork.KindOut,
				Path:      path,
				TTL:       config.Duration(12 * time.Second),
				Reusable:  true,
			},
		)
	}
	// Whichever replica sweeps first, most of these are another's.
	var downloads []io.Reader
	for replica := range s.Replicas {
		download, err := s.http.Get(s.linkAt(replica, brief("/large")))
		testkit.Must(t, err)
		defer download.Body.Close()
		downloads = append(downloads, download.Body)
	}
	unused := brief("/small")
	testkit.Eventually(t, "the bytes of a later ticket are dropped", func() bool {
		return w.rows(s, `SELECT FROM work WHERE id = '`+unused.Work+`' AND open = 0 AND record NOT LIKE '%"blob"%'`) == 1
	})
	for replica, download := range downloads {
		if got, err := io.ReadAll(download); err != nil || string(got) != content {
			t.Errorf("replica %d gave %d bytes: %v", replica, len(got), err)
		}
	}
}

// cutByRevocations revokes a key and a provider on the second replica, while they stream through the others.
func (w backends) cutByRevocations(s *fixture) {
	t, content := s.t, testkit.NoiseString(3, 2*mib)
	key, err := s.client.CreateKey(t.Context(), client.KeyRequest{Allow: []client.Permission{"write"}})
	testkit.Must(t, err)
	// The request has no work that could be canceled, so only the end of its key can end it.
	s.Agent.Pause()
	waiting := begin(func() reply {
		return s.do(
			"POST "+s.Replicas[2].URL+"/v1/tickets",
			strings.NewReader(`{"sandbox": "box", "path": "/f", "direction": "in"}`),
			"Authorization: Bearer "+key.Secret,
		)
	})
	testkit.Eventually(
		t,
		"the agent is asked",
		func() bool { return w.rows(s, `SELECT FROM questions WHERE answer IS NULL`) > 0 },
	)
	_, err = s.on(1).RevokeKey(t.Context(), key.ID)
	testkit.Must(t, err)
	s.want(waiting(), 401, "revoked")
	s.Agent.Signal(syscall.SIGCONT)

	finish := s.upload(s.on(2), "cut", content)
	testkit.Eventually(t, "the upload flows", func() bool { return w.rows(s, `SELECT FROM segments`) > 0 })
	before := strings.Count(s.Replicas[0].Log(), "provider offline")
	_, err = s.on(1).RevokeProvider(t.Context(), "host")
	testkit.Must(t, err)
	testkit.Eventually(
		t,
		"the first replica has cut the link",
		func() bool { return strings.Count(s.Replicas[0].Log(), "provider offline") > before },
	)
	s.Replicas[0].AwaitLog("was revoked")
	if err := finish(); !errors.Is(err, copywork.Forbidden) {
		t.Errorf("the copy ended with %v", err)
	}
	if _, err := os.Stat(filepath.Join(s.Box, "cut")); err == nil {
		t.Error("the file arrived")
	}
}

func (w backends) revocationReachesEveryReplica(t *testing.T) {
	w.cutByRevocations(start(t, w.engines(), ""))
}

func (w backends) aCloneOnAnotherReplicaIsCaught(t *testing.T) {
	s := start(t, w.engines(), "")
	clone := *s.Agent
	clone.StateDir = filepath.Join(testkit.TempDir(t), "state")
	clone.ConfigFile = filepath.Join(testkit.TempDir(t), "agent.toml")
	rig.Run(t, rig.Command("cp", nil, "-a", s.Agent.StateDir, clone.StateDir)).OK()
	clone.Configure("")
	s.Cluster.Link.Prefer(1)
	clone.Launch(clone.Command())
	clone.AwaitLog("is a clone")
	if strings.Contains(s.Replicas[0].Log(), "provider offline") {
		t.Error("the original lost its link")
	}
	// A host whose old link is merely dead is let in.
	clone.Kill()
	s.Agent.Pause()
	clone.Start()
	s.Replicas[0].AwaitLog("a newer one has taken its place")
	s.awaitService()
}

// shadowing returns the statements by which a database gets its own version of some of
// PostgreSQL's functions.
func shadowing(functions ...string) []string {
	statements := []string{
		`DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET search_path = public, pg_catalog', current_database()); END $$`,
	}
	for _, function := range functions {
		statements = append(statements, "CREATE FUNCTION public."+function+" LANGUAGE sql")
	}
	return statements
}

func (w backends) allWorksWithoutNotifications(t *testing.T) {
	s := start(t, w.engines(), "", shadowing(`pg_notify(text, text) RETURNS int AS 'SELECT 1'`)...)
	content := testkit.NoiseString(4, 2*mib)
	finish := s.upload(s.on(1), "f", content)
	s.Sluice("sandbox", "ls").OK()
	testkit.Must(t, finish())
	if got := s.want(s.do("GET "+s.routeAt(2, "archive?path=/"), nil), 200).body; !strings.Contains(got, content) {
		t.Errorf("%d other bytes came back", len(got))
	}
	// The agent must hear of a cancel, though the work's place in the order is the same.
	ticket := s.ticket(client.TicketRequest{Direction: copywork.KindIn, Path: "/canceled"})
	s.want(s.do("PUT "+s.linkAt(1, ticket), strings.NewReader(""), "Sluice-Claim: mine", "Upload-Complete: ?0"), 204)
	testkit.Eventually(t, "the agent has it", func() bool {
		return w.rows(s, `SELECT FROM work WHERE id = '`+ticket.Work+`' AND record LIKE '%"accepted":true%'`) == 1
	})
	s.want(s.do("DELETE "+s.Replicas[2].URL+"/v1/work/"+ticket.Work+"?wait=1m", nil), 200, `"canceled"`)
	testkit.Eventually(t, "the blobs are gone", func() bool { return w.rows(s, `SELECT FROM segments`) == 0 })
	w.cutByRevocations(s)
}

func (w backends) replicasGoByTheDatabasesClock(t *testing.T) {
	const ahead = 3 * time.Hour
	s := start(t, w.engines(), "", shadowing(
		`now() RETURNS timestamptz AS $$ SELECT pg_catalog.now() + interval '3 hours' $$`,
		`clock_timestamp() RETURNS timestamptz AS $$ SELECT pg_catalog.clock_timestamp() + interval '3 hours' $$`)...)
	ticket := s.ticket(client.TicketRequest{Direction: copywork.KindIn, Path: "/f"})
	if left := time.Until(ticket.ExpiresAt); left < ahead || left > ahead+6*time.Minute {
		t.Errorf("a ticket of 5 minutes expires in %s by this machine's clock", left)
	}
	s.want(s.do("PUT "+s.linkAt(0, ticket), strings.NewReader(testkit.NoiseString(5, mib))), 200)
	expired := s.ticket(client.TicketRequest{Direction: copywork.KindIn, Path: "/f", TTL: 1})
	testkit.Eventually(t, "a ticket has expired everywhere", func() bool {
		return s.do("HEAD "+s.linkAt(0, expired), nil).status == 404 && s.do("HEAD "+s.linkAt(2, expired), nil).status == 404
	})
}
