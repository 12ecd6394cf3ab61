package operating

import (
	"bufio"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/proxy"
	"example.com/sluice/test/internal/rig"
)

// awaitOpenWork returns the open work that has a request id, once it satisfies holds.
func awaitOpenWork(r *rig.Rig, requestID, what string, holds func(copywork.Receipt) bool) (found copywork.Receipt) {
	r.T.Helper()
	c := r.Client(r.Config)
	testkit.Eventually(r.T, what, func() bool {
		for w, err := range c.FindWork(r.T.Context(), client.WorkFilter{Open: true, RequestID: requestID}) {
			testkit.Must(r.T, err)
			found = w
			return holds(w)
		}
		return false
	})
	return found
}

func awaitWait(r *rig.Rig, requestID string, want copywork.Wait) copywork.Receipt {
	r.T.Helper()
	return awaitOpenWork(r, requestID, requestID+" waits for "+want.String(), func(w copywork.Receipt) bool {
		return w.WaitingFor != nil && *w.WaitingFor == want
	})
}

func launch(r *rig.Rig, requestID string, args ...string) *rig.Process {
	return rig.Launch(r.T, r.Command(append([]string{"--request-id", requestID}, args...)...))
}

// behindProxy starts the rig's agent with a proxy on its link.
func behindProxy(r *rig.Rig, link *proxy.Proxy) {
	r.SetUpAgent(testkit.TempDir(r.T), testkit.TempDir(r.T))
	r.Agent.Configure(fmt.Sprintf("hub = %q", link.Addr))
	r.Agent.Start()
}

func TestASlowHostShowsInTheBytesOfEachHop(t *testing.T) {
	t.Parallel()
	const size = 24 << 20
	r := rig.Start(t, rig.Options{NoAgent: true})
	behindProxy(r, proxy.StartSlow(t, r.Link, proxy.Line{BytesPerSecond: 512 << 10}))
	testkit.WriteFile(t, r.Path("large"), testkit.NoiseString(1, size))
	screen, tty := rig.Terminal(t)
	cmd := r.Command("--request-id", "slow", "cp", "large", "box:/")
	cmd.Stderr = tty
	rig.Launch(t, cmd)
	testkit.Must(t, tty.Close())

	w := awaitOpenWork(r, "slow", "the hub has all bytes, and the host has some", func(w copywork.Receipt) bool {
		hops := w.Progress
		return hops.ClientBytes != nil && *hops.ClientBytes == size && hops.HostBytes != nil && *hops.HostBytes > 0
	})
	if *w.Progress.HostBytes >= size || w.Progress.TotalBytes != size || w.KeyName != "admin" || w.Key == "" {
		t.Errorf(
			"the host has %d of %d bytes, for the key %q (%s)",
			*w.Progress.HostBytes,
			w.Progress.TotalBytes,
			w.Key,
			w.KeyName,
		)
	}
	rig.Contains(
		t,
		r.Sluice("work", "show", w.ID).OK().Stdout,
		"24 MiB from the caller",
		"to the host, 24 MiB in all",
		"(admin)",
	)
	rig.Contains(t, r.Sluice("work", "ls", "--open").OK().Stdout, w.ID, "24 MiB", "admin")

	// The client has sent everything, so from now on only the host's progress can move the bar.
	testkit.Must(t, screen.SetReadDeadline(time.Now().Add(time.Minute)))
	frames := bufio.NewReader(screen)
	bar := regexp.MustCompile(`(\d+)%`)
	last, rises := 100, 0
	for rises < 3 {
		frame, err := frames.ReadString('\r')
		if err != nil {
			t.Fatalf("the bar has stopped at %d %%: %v", last, err)
		}
		if match := bar.FindStringSubmatch(frame); match != nil {
			percent, _ := strconv.Atoi(match[1])
			if percent < last || percent == 100 {
				rises = 0
			} else if percent > last && strings.Contains(frame, "KiB/s") {
				rises++
			}
			last = percent
		}
	}
}

func TestAWorkWaitsForAnotherOrForASlot(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{Crashpoints: true, AgentConfig: "slots = 1"})
	r.Agent.Sandbox("other")
	testkit.WriteFile(t, r.Path("file"), "content")
	r.Arm(t, "agent.staged")
	first := r.Sluice("cp", "--detach", "file", "box:/").OK().Line()
	r.AwaitStep(t, "agent.staged")

	read := launch(r, "read", "cat", "box:/file")
	change := launch(r, "change", "mkdir", "box:/dir")
	elsewhere := launch(r, "elsewhere", "mkdir", "other:/dir")
	awaitWait(r, "read", copywork.Wait{Reason: copywork.WaitWork, Work: first})
	waiting := awaitWait(r, "change", copywork.Wait{Reason: copywork.WaitWork, Work: first})
	awaitWait(r, "elsewhere", copywork.Wait{Reason: copywork.WaitSlot})
	listed := r.Sluice("work", "ls", "--open", "--kind", "mkdir").OK().Stdout
	rig.Contains(t, listed, " "+first+"  box@host:/dir", " slot ")
	observer := launch(r, "observer", "work", "wait", waiting.ID)
	for _, p := range []*rig.Process{read, change, observer} {
		p.AwaitLog("sluice: waiting for the work " + first + "\n")
	}
	elsewhere.AwaitLog("sluice: waiting for a free slot")

	r.Release("agent.staged")
	rig.Equal(t, "the file", read.Wait().OK().Stdout, "content")
	for _, p := range []*rig.Process{change, elsewhere, observer} {
		rig.Equal(t, "the count of lines about waiting", strings.Count(p.Wait().OK().Stderr, "waiting"), 1)
	}
	ended := r.Sluice("work", "show", "--json", waiting.ID).OK().Receipt()
	if ended.Progress != nil || ended.WaitingFor != nil {
		t.Errorf("a work that has ended has the status %v and %v", ended.Progress, ended.WaitingFor)
	}
}

func TestAWorkWaitsForItsCallerOrForTheLink(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	input, feed, err := os.Pipe()
	testkit.Must(t, err)
	defer input.Close()
	cmd := r.Command("--request-id", "piped", "write", "box:/piped")
	cmd.Stdin = input
	piped := rig.Launch(t, cmd)
	_, err = feed.WriteString(testkit.NoiseString(1, 3<<20))
	testkit.Must(t, err)
	awaitWait(r, "piped", copywork.Wait{Reason: copywork.WaitCaller})
	testkit.Must(t, feed.Close())
	piped.Wait().OK()

	r.Agent.Stop().OK()
	testkit.Eventually(t, "the host is offline", func() bool {
		return strings.Contains(r.Sluice("provider", "ls").OK().Stdout, "offline")
	})
	change := launch(r, "ci-job-7", "mkdir", "box:/dir")
	read := launch(r, "read", "stat", "box:/piped")
	waiting := awaitWait(r, "ci-job-7", copywork.Wait{Reason: copywork.WaitLink})
	rig.Contains(t, r.Sluice("work", "show", waiting.ID).OK().Stdout, "the link to its host")
	for _, p := range []*rig.Process{change, read} {
		p.AwaitLog("sluice: waiting for the link to the host host\n")
	}
	r.Agent.Start()
	change.Wait().OK()
	read.Wait().OK()

	r.Hub.AwaitLog(`"request_id":"ci-job-7"`)
	r.Agent.AwaitLog(`"request_id":"ci-job-7"`)
}

func TestWorkListsHaveFilters(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	r.Agent.Sandbox("other")
	key := r.CreateKey(r.Config.Key, "--allow", "write")
	made := r.Sluice("mkdir", "--json", "box:/dir", "--request-id", `a"b%\c`).OK().Receipt().ID
	failed := r.Sluice("rm", "--json", "box:/missing").Receipt().ID
	keys := r.SluiceAs(key.Secret, "mkdir", "--json", "other:/dir").OK().Receipt().ID
	for filter, want := range map[string][]string{
		"":                                {keys, failed, made},
		"--open":                          nil,
		"--state failed":                  {failed},
		"--state running":                 nil,
		"--kind mkdir":                    {keys, made},
		"--kind mkdir --limit 1":          {keys},
		"--sandbox b?x":                   {failed, made},
		"--sandbox BOX":                   nil,
		"--sandbox *@host --state done":   {keys, made},
		"--sandbox *@elsewhere":           nil,
		"--provider host --key " + key.ID: {keys},
		"--provider elsewhere":            nil,
		`--request a"b%\c`:                {made},
	} {
		var got []string
		listed := r.Sluice(append([]string{"work", "ls", "--json"}, strings.Fields(filter)...)...).OK().Stdout
		for _, receipt := range rig.Decode[[]copywork.Receipt](t, listed) {
			got = append(got, receipt.ID)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%q lists %q, want %q", filter, got, want)
		}
	}
	r.Sluice("work", "ls", "--state", "stuck").Fails(2, copywork.InvalidRequest, "pending")
	r.Sluice("work", "ls", "--kind", "copy").Fails(2, copywork.InvalidRequest, "sync_in")
	r.Sluice("work", "ls", "--key=").Fails(2, copywork.InvalidRequest, "cannot be empty")
	refusal := r.Sluice("work", "ls", "--key", key.Secret).Fails(1, copywork.InvalidRequest)
	if strings.Contains(refusal.Stderr, key.Secret) {
		t.Error("the error quotes the secret")
	}
}
