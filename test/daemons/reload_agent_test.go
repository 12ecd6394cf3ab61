package daemons

import (
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// reloadAgent gives an agent a new config, sends SIGHUP, and waits until the agent has logged text once more.
func reloadAgent(t *testing.T, a *rig.Agent, settings, text string) {
	t.Helper()
	before := strings.Count(a.Log(), text)
	a.Configure(settings)
	a.Signal(syscall.SIGHUP)
	testkit.Eventually(
		t,
		"the agent logs "+text,
		func() bool { return a.Exited() || strings.Count(a.Log(), text) > before },
	)
	if a.Exited() {
		t.Fatal("the agent has stopped")
	}
}

func singleSource(name, path string) string {
	return fmt.Sprintf("[[source]]\ntype = \"single\"\nname = %q\npath = %q\n", name, path)
}

func TestTheAgentReloadsItsSourcesWhileWorkGoesOn(t *testing.T) {
	t.Parallel()
	const reloaded = `"msg":"reloaded the config","changed":["source"]`
	r := rig.Start(t, rig.Options{NoAgent: true})
	a := r.EnrollWith("host", r.Token("--pool", "ci"))
	box, extra := a.Sandbox("box"), testkit.TempDir(t)
	a.Start()
	testkit.WriteFile(t, box+"/log", "first\n")
	follow := rig.Launch(t, r.Command("cat", "--follow", "box:/log"))
	testkit.Eventually(t, "the follow has begun", func() bool { return follow.Stdout() != "" })

	reloadAgent(t, a, singleSource("added", extra), reloaded)
	r.Sluice("mkdir", "added@ci:/dir").OK()

	write := r.Command("write", "added@ci:/dir/file")
	input, err := write.StdinPipe()
	testkit.Must(t, err)
	writing := rig.Launch(t, write)
	half := testkit.NoiseString(1, 4<<20)
	_, err = io.WriteString(input, half)
	testkit.Must(t, err)
	testkit.Eventually(t, "the write is running", func() bool {
		open, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", a.PID()))
		return hasLinkTo(open, extra+"/dir")
	})
	reloadAgent(t, a, singleSource("renamed", extra), reloaded)
	r.Sluice("stat", "renamed@ci:/dir").OK()
	r.Sluice("stat", "added@host:/dir").Fails(1, copywork.SandboxNotFound)
	reloadAgent(t, a, "", reloaded)
	r.Sluice("stat", "renamed@host:/dir").Fails(1, copywork.SandboxNotFound)

	_, err = io.WriteString(input, half)
	testkit.Must(t, err)
	testkit.Must(t, input.Close())
	writing.Wait().OK()
	if testkit.ReadFile(t, extra+"/dir/file") != half+half {
		t.Error("the file is not what was written")
	}
	testkit.WriteFile(t, box+"/log", "second\n")
	testkit.Eventually(t, "the follow goes on", func() bool { return strings.Contains(follow.Stdout(), "second") })
	if links := strings.Count(a.Log(), "linked to the hub"); links != 1 {
		t.Errorf("the agent has linked %d times", links)
	}
	a.Stop().OK()
}

// hasLinkTo reports whether one of the symlinks leads to target.
func hasLinkTo(links []string, target string) bool {
	for _, link := range links {
		if resolved, _ := filepath.EvalSymlinks(link); resolved == target {
			return true
		}
	}
	return false
}

func TestTheAgentReloadsLimitsAndKeepsTheOldConfigIfTheNewIsBad(t *testing.T) {
	t.Parallel()
	const (
		limited      = "slots = 5\n[limits]\nmax_bytes = 4\n"
		needsRestart = `"msg":"some changed settings need a restart","settings":["slots"]`
		refused      = "cannot reload the config; keeping the old one"
	)
	r := rig.Start(t, rig.Options{})
	a := r.Agent
	check := func() rig.Result { return rig.Run(t, r.Daemon("sluice-agent", "check", "--config", a.ConfigFile)) }
	testkit.WriteFile(t, r.Box+"/file", "more than four bytes")
	reloadAgent(t, a, limited, needsRestart)
	check().OK()
	rig.Contains(t, a.Log(), `"changed":["limits.max_bytes"]`)
	r.Sluice("cp", "box:/file", "copy").Fails(1, copywork.LimitExceeded, "max_bytes")
	reloadAgent(t, a, limited, needsRestart)
	rig.Contains(t, a.Log(), `"changed":[]`)

	for _, bad := range []string{"slots = ", `metrics_listen = "nowhere"`, singleSource("state", a.StateDir)} {
		reloadAgent(t, a, bad, refused)
		if result := check(); result.Exit != 78 {
			t.Errorf("the check of %q exited %d", bad, result.Exit)
		}
	}
	// This config is good by itself, but would serve the state directory that the agent is still using.
	inUse := a.StateDir
	a.StateDir = testkit.TempDir(t)
	reloadAgent(t, a, singleSource("state", inUse), refused)
	a.StateDir = inUse
	r.Sluice("cp", "box:/file", "copy").Fails(1, copywork.LimitExceeded, "max_bytes")

	reloadAgent(t, a, "", `"changed":["limits.max_bytes"]`)
	r.Sluice("cp", "box:/file", "copy").OK()
	if warnings := strings.Count(a.Log(), needsRestart); warnings != 2 {
		t.Errorf("the agent has asked for a restart %d times", warnings)
	}
}
