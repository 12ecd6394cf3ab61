package storage

import (
	"database/sql"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	bolt "go.etcd.io/bbolt"
	_ "modernc.org/sqlite"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// flip changes one byte of a file, at a share of its length.
func flip(t *testing.T, path string, share float64) {
	data := []byte(testkit.ReadFile(t, path))
	at := int64(share * float64(len(data)-1))
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	testkit.Must(t, err)
	defer f.Close()
	_, err = f.WriteAt([]byte{^data[at]}, at)
	testkit.Must(t, err)
}

func TestAFlippedByteInTheSpoolIsNeverDelivered(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{Crashpoints: true})
	content := testkit.NoiseString(1, 1<<20)
	testkit.WriteFile(t, filepath.Join(r.Box, "file"), content)
	testkit.WriteFile(t, r.Path("kept"), "old")
	spooled := func(id string) string { return filepath.Join(r.HubDir, "spool", id) }
	for _, share := range []float64{0.001, 0.5, 1} {
		id := r.Sluice("cp", "--detach", "box:/file").OK().Line()
		flip(t, spooled(id), share)
		r.Sluice("work", "get", id, "kept").Fails(1, copywork.DigestMismatch, "spool")

		// A plain HTTP caller checks no digest, so the hub must.
		ticket := rig.Decode[client.Ticket](t, r.Sluice("ticket", "get", "--json", "box:/file").OK().Stdout)
		r.Sluice("work", "wait", ticket.Work).OK()
		flip(t, spooled(ticket.Work), share)
		resp, err := r.HTTP().Get(ticket.Link)
		testkit.Must(t, err)
		got, err := io.ReadAll(resp.Body)
		if testkit.Must(t, resp.Body.Close()); resp.StatusCode == http.StatusOK &&
			(err == nil || !strings.HasPrefix(content, string(got))) {
			t.Errorf("a damaged download gave %d bytes and %v", len(got), err)
		}

		// Nor need it send one.
		r.Arm(t, "agent.begun")
		req, err := http.NewRequest(
			http.MethodPut,
			r.URL+"/v1/sandboxes/box/file?path=/file&detach=true",
			strings.NewReader(testkit.NoiseString(2, 1<<20)),
		)
		testkit.Must(t, err)
		req.Header.Set("Authorization", "Bearer "+r.Config.Key)
		resp, err = r.HTTP().Do(req)
		testkit.Must(t, err)
		testkit.Must(t, resp.Body.Close())
		r.AwaitStep(t, "agent.begun")
		id = resp.Header.Get("Sluice-Work")
		flip(t, spooled(id), share)
		r.Release("agent.begun")
		r.Sluice("work", "wait", id).Fails(1, copywork.DigestMismatch, "spool")
	}
	if testkit.ReadFile(t, r.Path("kept")) != "old" || testkit.ReadFile(t, filepath.Join(r.Box, "file")) != content {
		t.Error("a destination was changed")
	}
}

// publishUnreported has a staged copy take effect, kills the agent before it can say
// so, and removes the file, so that a replay would show.
func publishUnreported(t *testing.T, r *rig.Rig, meanwhile func()) (id, path string) {
	testkit.WriteFile(t, r.Path("once"), "once")
	r.Arm(t, "agent.finished")
	id, path = r.Sluice("cp", "--detach", "once", "box:/").OK().Line(), filepath.Join(r.Box, "once")
	r.AwaitStep(t, "agent.finished")
	meanwhile()
	r.Agent.Kill()
	r.Release("agent.finished")
	testkit.Must(t, os.Remove(path))
	return id, path
}

func TestALostQueueReplaysNothing(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{Crashpoints: true})
	queue := filepath.Join(r.Agent.StateDir, "queue.db")
	for _, damaged := range []bool{false, true} {
		id, path := publishUnreported(t, r, func() {})
		if damaged {
			testkit.WriteFile(t, queue, testkit.NoiseString(1, 64<<10))
		} else {
			testkit.Must(t, os.Remove(queue))
		}
		r.Agent.Start()
		r.Sluice("work", "wait", id).Fails(1, copywork.OutcomeUnknown, "new queue")
		if r.Sluice("mkdir", "box:/serving").OK(); rig.Exists(path) {
			t.Error("the work ran again")
		}
		aside, _ := filepath.Glob(queue + ".damaged-*")
		if reported := len(aside) == 1 && strings.Contains(r.Agent.Log(), aside[0]); reported != damaged {
			t.Errorf("set aside: %q; the log:\n%s", aside, r.Agent.Log())
		}
	}
}

func TestWorkThatKeepsCrashingTheAgentIsFailed(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{Crashpoints: true})
	testkit.WriteFile(t, r.Path("poison/file"), "x")
	r.Arm(t, "agent.staged")
	id := r.Sluice("cp", "--detach", "poison", "box:/").OK().Line()
	for range 5 {
		r.AwaitStep(t, "agent.staged")
		r.Agent.Kill()
		r.Release("agent.staged")
		r.Arm(t, "agent.staged")
		r.Agent.Start()
	}
	r.Sluice("work", "wait", id).Fails(1, copywork.Internal, "crashed 5 times")
	testkit.Same(t, contents(t, r.Box), nil)
	r.Sluice("mkdir", "box:/serving").OK()
}

func TestFilesOfANewerVersionAreRefusedUntouched(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	r.Agent.Stop().OK()
	r.Hub.Stop().OK()
	refused := func(path string, run func() rig.Result) {
		before := testkit.Digest(t, path)
		if run().Fails(78, copywork.Unsupported, path, "version 99"); testkit.Digest(t, path) != before {
			t.Errorf("%s was changed", path)
		}
	}
	runAgent := func() rig.Result { return rig.Run(t, r.Agent.Command()) }

	store := filepath.Join(r.HubDir, "hub.db")
	db, err := sql.Open("sqlite", store)
	testkit.Must(t, err)
	_, err = db.Exec(`INSERT INTO goose_db_version (version_id, is_applied) VALUES (99, 1)`)
	testkit.Must(t, err)
	testkit.Must(t, db.Close())
	refused(store, func() rig.Result { return rig.Run(t, r.Daemon("sluice-hub", "serve", "--state-dir", r.HubDir)) })

	queue := filepath.Join(r.Agent.StateDir, "queue.db")
	file, err := bolt.Open(queue, 0o600, nil)
	testkit.Must(t, err)
	testkit.Must(t,
		file.Update(func(tx *bolt.Tx) error { return tx.Bucket([]byte("meta")).Put([]byte("version"), []byte("99")) }))
	testkit.Must(t, file.Close())
	refused(queue, runAgent)

	identity := filepath.Join(r.Agent.StateDir, "identity.json")
	testkit.WriteFile(t, identity, strings.Replace(testkit.ReadFile(t, identity), `"version": 1`, `"version": 99`, 1))
	refused(identity, runAgent)
}
