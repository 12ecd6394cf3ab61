package live

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// This file tests what interrupts or ends a watch or a follow.

// follow returns a follow of sub/old that has caught up.
func (c watchCase) follow() follower {
	c.Helper()
	f := followStart(
		c.T,
		c.client,
		client.Remote{Sandbox: c.remote.Sandbox, Path: "/work/sub/old"},
		client.FollowOptions{},
	)
	f.expect("<ready>old")
	return f
}

// awaitRelease waits until the agent has nothing open in the sandbox.
func (c watchCase) awaitRelease() {
	c.Helper()
	testkit.Eventually(c, "the agent has let go of the sandbox", func() bool {
		return !strings.Contains(watchDescriptorInfo(c.T, c.rig), filepath.Dir(c.dir))
	})
}

var watchEndCases = map[string]func(watchCase){
	"revoked": func(c watchCase) {
		key := c.rig.NewKey("read")
		c.client = c.rig.ClientAs(key)
		w := c.watch(client.Filter{})
		f := c.follow()
		c.rig.Sluice("key", "revoke", strings.Split(key, "_")[2]).OK()
		w.failsWith(copywork.Unauthenticated)
		f.failsWith(copywork.Unauthenticated)
		c.awaitRelease()
	},
	"removed": func(c watchCase) {
		w := c.watch(client.Filter{})
		f := c.follow()
		testkit.Must(c, os.Rename(filepath.Dir(c.dir), filepath.Join(testkit.TempDir(c), "gone")))
		w.failsWith(copywork.SandboxNotFound)
		f.failsWith(copywork.SandboxNotFound)
	},
	"max-watches": func(c watchCase) {
		c.sh("mkdir a b c d")
		first := c.watch(client.Filter{})
		second := watchStart(c.T, c.client, c.remote, client.Filter{})
		second.failsWith(copywork.LimitExceeded, "max_watches", "10")
		rig.Equal(c, "the number of events", len(second.seen()), 0)
		c.sh("mkdir e f g h")
		first.expect("created e", "created f", "created g", "created h")
		c.sh("rmdir a; mkdir i")
		first.expect("removed a", "created i")
		c.sh("mkdir j")
		first.failsWith(copywork.LimitExceeded, "max_watches")
		c.sh("rmdir j")
		c.watch(client.Filter{})
	},
	"max-entries": func(c watchCase) {
		c.sh("seq 101 | xargs touch")
		watchStart(c.T, c.client, c.remote, client.Filter{}).failsWith(copywork.LimitExceeded, "max_entries")
	},
	"max-streams": func(c watchCase) {
		streams := []interface{ stop() }{c.watch(client.Filter{}), c.follow(), c.follow(), c.follow()}
		for _, route := range []string{"/watch?path=/work", "/file?path=/work/sub/old&follow=true"} {
			refusal := watchLines[map[string]any](followGet(c.T, c.rig, c.remote.Sandbox+route).Body)(c.T)
			rig.Contains(c, fmt.Sprint(refusal), "busy", "max_streams")
		}
		c.rig.Sluice("stat", c.remote.String()).OK()
		for _, stream := range streams {
			stream.stop()
		}
		c.awaitRelease()
		c.watch(client.Filter{})
	},
}

func TestWatchAndFollowEnd(t *testing.T) {
	t.Parallel()
	r := rig.Start(
		t,
		rig.Options{AgentConfig: "[live]\nmax_watches = 10\nmax_streams = 16\n[limits]\nmax_entries = 100\n"},
	)
	t.Run("case", func(t *testing.T) {
		for name, run := range watchEndCases {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				run(watchNewCase(t, r, name))
			})
		}
	})
	testkit.Eventually(t, "the agent has closed its inotify instances", func() bool {
		return !strings.Contains(watchDescriptorInfo(t, r), "inotify")
	})
}

func TestWatchAndFollowOutliveTheDaemons(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	c := watchNewCase(t, r, "job")
	w := c.watch(client.Filter{})
	f := c.follow()
	overflow := copywork.Event{Type: copywork.EventOverflow}

	r.Agent.Pause()
	c.sh("for i in $(seq 100); do echo >>a; echo >>b; done")
	r.Agent.Signal(syscall.SIGCONT)
	rig.Equal(t, "the coalesced events", fmt.Sprint(w.drain()), "[{created a} {modified a} {created b} {modified b}]")

	r.Agent.Pause()
	watchStorm(t, c.dir, watchQueueLength(t))
	c.sh("mkdir missed")
	r.Agent.Signal(syscall.SIGCONT)
	w.upTo(overflow)
	c.sh(": >missed/f")
	w.expect("created missed/f")

	r.Agent.Kill()
	c.sh("printf er >>sub/old; mv sub/old sub/old.1; printf new >sub/old")
	r.Agent.Start()
	f.expect("<ready>older<rotated>new")
	w.upTo(overflow)

	r.Hub.Kill()
	c.sh("printf est >>sub/old")
	r.StartHub()
	f.expect("<ready>older<rotated>newest")
	w.upTo(overflow)
	c.sh("rm missed/f")
	w.expect("removed missed/f")
}

// The agent runs in a user namespace of its own, whose limits on inotify apply to no other process.
func TestWatchNamesTheLimitsOfTheKernel(t *testing.T) {
	t.Parallel()
	unshare := testkit.NeedProgram(t, "unshare")
	testkit.NeedRoot(t)
	r := rig.Start(t, rig.Options{NoAgent: true})
	r.SetUpAgent(testkit.TempDir(t), testkit.TempDir(t))
	const script = `echo 1 >/proc/sys/user/max_inotify_instances && echo 3 >/proc/sys/user/max_inotify_watches && exec "$@"`
	args := append([]string{"--user", "--map-root-user", "sh", "-c", script, "sh"}, r.Agent.Command().Args...)
	r.Agent.Launch(rig.Command(unshare, nil, args...))
	r.Agent.AwaitLog("linked to the hub")

	c := watchNewCase(t, r, "job")
	w := c.watch(client.Filter{})
	watchStart(t, c.client, c.remote, client.Filter{}).failsWith(copywork.LimitExceeded, "max_user_instances")
	c.sh("mkdir a b")
	w.failsWith(copywork.LimitExceeded, "max_user_watches")
}
