package live

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/proxy"
	"example.com/sluice/test/internal/rig"
)

// These tests hold the live path itself to its promises, whatever is read on it.

func TestALiveReadWritesNothingOnTheAgentOrToTheSpool(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	w := r.NewWorkspace(t)
	writeSparse(t, w.Guest+"/large", 32<<20, "end")
	queue := filepath.Join(r.Agent.StateDir, "queue.db")
	before := testkit.ReadFile(t, queue)

	stalled := openRoute(w, "GET /file?path=/large") //nolint:bodyclose // openRoute closes it
	w.Sluice("stat", w.Box+":/large").OK()
	w.Sluice("ls", "-R", w.Box+":/").OK()
	w.Sluice("cat", w.Box+":/large", "--bytes", "-3").OK()
	spooled, err := os.ReadDir(filepath.Join(r.HubDir, "spool"))
	w.Must(err)
	rig.Equal(t, "the files in the spool", len(spooled), 0)
	n, err := io.Copy(io.Discard, stalled.Body)
	w.Must(err)
	rig.Equal(t, "the size of the download", n, 32<<20)
	sameBytes(t, "the agent's queue", testkit.ReadFile(t, queue), before)
}

// startWithProxiedLink starts a rig whose agent has these settings, and reaches the hub through the returned proxy.
func startWithProxiedLink(t *testing.T, settings string) (*rig.Rig, *proxy.Proxy) {
	r := rig.Start(t, rig.Options{NoAgent: true})
	r.SetUpAgent(testkit.TempDir(t), testkit.TempDir(t))
	line := proxy.Start(t, r.Link)
	r.Agent.Configure(fmt.Sprintf("hub = %q\n%s", line.Addr, settings))
	r.Agent.Start()
	return r, line
}

func TestASlowReaderHoldsLittleAndBlocksNobody(t *testing.T) {
	t.Parallel()
	r, line := startWithProxiedLink(t, "[live]\nmax_streams = 4")
	w := r.NewWorkspace(t)
	const size = 128 << 20
	writeSparse(t, w.Guest+"/f", size, "old")
	testkit.WriteFile(t, w.Guest+"/medium", testkit.NoiseString(1, 1<<20))
	stalled := openRoute(w, "GET /file?path=/f") //nolint:bodyclose // openRoute closes it

	testkit.WriteFile(t, w.Local+"/f", "new")
	w.Sluice("cp", "f", w.Box+":/f").OK()
	rig.Equal(t, "the new file", w.Sluice("cat", w.Box+":/f").OK().Stdout, "new")
	// The stalled read has the sandbox's one stream. A new route says so, and a released one takes the durable path.
	w.Sluice("cat", w.Box+":/medium", "--tail", "1").Fails(75, copywork.Busy, "max_streams")
	sameBytes(t, "the other file", w.Sluice("cat", w.Box+":/medium").OK().Stdout, testkit.NoiseString(1, 1<<20))
	if sent := line.Bytes(); sent > size/4 {
		t.Errorf("the agent has sent %d bytes, although the caller has read none", sent)
	}

	rest, err := io.ReadAll(stalled.Body)
	w.Must(err)
	if len(rest) != size || !strings.HasSuffix(string(rest[size-10:]), "old") {
		t.Errorf("the slow reader got %d bytes that are not those of the old file", len(rest))
	}
}

func TestAReadWaitsForTheWorkThatWasStagedBeforeIt(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{Crashpoints: true})
	w := r.NewWorkspace(t)
	other := r.NewWorkspace(t)
	testkit.WriteFile(t, w.Guest+"/f", "old")
	testkit.WriteFile(t, w.Local+"/f", "new")
	r.Arm(t, "agent.staged") // The write then waits outside the fence.
	w.Sluice("cp", "--detach", "f", w.Box+":/f").OK()
	r.AwaitStep(t, "agent.staged")

	// The client gives up each attempt long before the write goes on, and must keep asking.
	config := r.Config
	config.Wait = new(client.Duration)
	w.Must(config.NoProgress.UnmarshalText([]byte("300ms")))
	var got strings.Builder
	done := make(chan error, 1)
	go func() {
		_, err := r.Client(config).Read(t.Context(), client.Remote{Sandbox: w.Box, Path: "/f"}, &got, client.ReadOptions{})
		done <- err
	}()
	testkit.Eventually(t, "an attempt has waited in vain, or the read has ended", func() bool {
		return len(done) > 0 || r.Audit().Count(rig.AuditEvent{Kind: "out", Code: "canceled"}) > 0
	})
	other.Sluice("stat", other.Box+":/").OK()
	r.Release("agent.staged")
	w.Must(<-done)
	rig.Equal(t, "the file", got.String(), "new")
}

func TestAReadResumesAfterACut(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	const size = 24 << 20
	content := testkit.NoiseString(1, size)
	for name, c := range map[string]struct {
		span copywork.Span
		// meanwhile is what the guest does as the connection is cut.
		meanwhile func(path string) error
		want      string
		fails     error
	}{
		"unchanged": {want: content},
		"a span":    {span: copywork.Span{Unit: copywork.UnitBytes, Skip: 5, Count: size - 9}, want: content[5 : size-4]},
		"appended to": {want: content + "more", meanwhile: func(path string) error {
			return os.WriteFile(path, []byte(content+"more"), 0o644)
		}},
		"rewritten": {fails: copywork.SourceChanged, meanwhile: func(path string) error {
			return os.WriteFile(path, []byte("other"+content), 0o644)
		}},
	} {
		r.InWorkspace(name, func(w rig.Workspace) {
			testkit.WriteFile(w, w.Guest+"/f", content)
			api := proxy.Start(w, r.APIAddress())
			api.After(size/2, func() {
				defer api.Cut()
				if c.meanwhile == nil {
					return
				}
				if err := errors.Join(c.meanwhile(w.Guest+"/new"), os.Rename(w.Guest+"/new", w.Guest+"/f")); err != nil {
					w.Error(err)
				}
			})
			config := r.Config
			config.URL = "https://" + api.Addr
			var got strings.Builder
			file := client.Remote{Sandbox: w.Box, Path: "/f"}
			_, err := r.Client(config).Read(w.Context(), file, &got, client.ReadOptions{Span: c.span})
			if !errors.Is(err, c.fails) {
				w.Fatalf("the read ended with %v, want %v", err, c.fails)
			}
			if err == nil {
				sameBytes(w, "the file", got.String(), c.want)
			}
			if name == "unchanged" && api.Bytes() > size*5/4 {
				w.Errorf("%d bytes were sent, so the read started over", api.Bytes())
			}
		})
	}
}

func TestAReadOutlivesARestartOfEitherDaemon(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	w := r.NewWorkspace(t)
	content := testkit.NoiseString(1, 48<<20)
	testkit.WriteFile(t, w.Guest+"/f", content)
	from, to := io.Pipe()
	go func() {
		_, err := r.Client(r.Config).Read(t.Context(), client.Remote{Sandbox: w.Box, Path: "/f"}, to, client.ReadOptions{})
		_ = to.CloseWithError(err)
	}()
	var got strings.Builder
	for _, restart := range []func(){r.Agent.KillAndRestart, r.KillAndRestartHub} {
		_, err := io.CopyN(&got, from, 16<<20)
		w.Must(err)
		restart()
	}
	_, err := io.Copy(&got, from)
	w.Must(err)
	sameBytes(t, "the file", got.String(), content)
}

func TestReceiptsOfLiveReads(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{HubConfig: "[limits]\nmax_live_receipts = 20\n"})
	w := r.NewWorkspace(t)
	admin := r.Client(r.Config)
	root := client.Remote{Sandbox: w.Box}
	stat := func() string { return ask(w, 200, "GET /stat?path=/").header.Get("Sluice-Work") }

	first, err := admin.Work(t.Context(), stat())
	w.Must(err)
	rig.Equal(t, "the receipt", fmt.Sprint(first.Kind, " ", first.State, " ", first.Sandbox), "stat done "+w.Box+"@host")
	rig.Equal(t, "the audit records", r.Audit().Count(rig.AuditEvent{Event: "work ended", Kind: "stat"}), 1)
	reader := r.ClientAs(r.NewKey("read"))
	if _, err := reader.Work(t.Context(), first.ID); !errors.Is(err, copywork.NotFound) {
		t.Errorf("another key finds the receipt: %v", err)
	}

	last := stat()
	r.RestartHub()
	_, err = admin.Work(t.Context(), last)
	w.Must(err)

	// One key's flood pushes out only its own oldest receipts of live reads.
	durable, err := reader.ReadArchive(t.Context(), root, io.Discard, client.Options{})
	w.Must(err)
	for range 60 {
		_, err := reader.Stat(t.Context(), root)
		w.Must(err)
	}
	testkit.Eventually(t, "the oldest receipts are gone", func() bool {
		kept := countWorks(t.Context(), t, reader)
		return kept > 20 && kept <= 23
	})
	for _, id := range []string{first.ID, durable.ID} {
		_, err = admin.Work(t.Context(), id)
		w.Must(err)
	}
}

func countWorks(ctx context.Context, t *testing.T, c *client.Client) (n int) {
	for _, err := range c.Works(ctx) {
		testkit.Must(t, err)
		n++
	}
	return n
}

func TestAnOpenReadCanBeSeenAndCanceled(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	w := r.NewWorkspace(t)
	writeSparse(t, w.Guest+"/f", 256<<20, "end")
	resp := openRoute(w, "GET /file?path=/f") //nolint:bodyclose // openRoute closes it
	rig.Equal(t, "the status", resp.StatusCode, http.StatusOK)
	id := resp.Header.Get("Sluice-Work")
	testkit.Eventually(t, "the hub waits for the caller, so that the agent sends no more", func() bool {
		open := w.Sluice("work", "show", id, "--json").OK().Receipt()
		rig.Equal(t, "the state", open.State, copywork.StateRunning)
		rig.Equal(t, "the total", open.Progress.TotalBytes, 256<<20)
		return *open.Progress.ClientBytes > 1<<20 && open.WaitingFor != nil && open.WaitingFor.Reason == copywork.WaitCaller
	})
	canceled, err := r.Client(r.Config).Cancel(t.Context(), id)
	w.Must(err)
	rig.Equal(t, "the state after the cancel", canceled.State, copywork.StateCanceled)
	if n, err := io.Copy(io.Discard, resp.Body); err == nil {
		t.Errorf("the canceled read ended like a whole one, after %d bytes", n)
	}
}
