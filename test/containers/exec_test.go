//go:build containers

package containers

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/internal/wire"
	"example.com/sluice/test/internal/rig"
)

// ownFailure is how exec exits when the failure is not the command's.
const ownFailure = 125

func script(b *box, text string, flags ...string) []string {
	return append(append([]string{"exec", b.name}, flags...), "--", "sh", "-c", text)
}

// lines decodes the output of --json or of the route.
func lines(t testing.TB, text string) (stdout string, receipt copywork.Receipt) {
	t.Helper()
	all := strings.Split(strings.TrimSpace(text), "\n")
	for _, line := range all[:len(all)-1] {
		out := rig.Decode[wire.Output](t, line)
		stdout += out.Stdout + string(out.StdoutB64)
	}
	return stdout, rig.Decode[copywork.Receipt](t, all[len(all)-1])
}

func (s fixture) exitOf(b *box, text string, flags ...string) copywork.Exit {
	s.T.Helper()
	r := s.Sluice(script(b, text, append(flags, "--json")...)...)
	_, receipt := lines(s.T, r.Stdout)
	if receipt.Exit == nil || receipt.Exit.Code != r.Exit {
		s.T.Fatalf("%q exited %d:\n%s%s", text, r.Exit, r.Stdout, r.Stderr)
	}
	return *receipt.Exit
}

func TestExecUnderTheUnit(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s, b := serveByUnit(t, e.source(true)), e.run(t, "--user app")
		rig.Equal(t, "who and where it is",
			s.Sluice(script(b, "echo $(id -u) $PWD $A; test ! -t 1", "--workdir", "/srv", "--env", "A=a=b")...).OK().Line(),
			"1234 /srv a=b")
		args := []string{"a b", "$(id)", "", "*", "'\"\n", "--json"}
		rig.Equal(t, "the arguments",
			s.Sluice(append([]string{"exec", b.name, "--", "printf", "[%s]"}, args...)...).OK().Stdout,
			"["+strings.Join(args, "][")+"]")

		out, errs := testkit.NoiseString(1, 1<<20), testkit.NoiseString(2, 300<<10)
		testkit.WriteFile(t, s.Path("streams/out"), out)
		testkit.WriteFile(t, s.Path("streams/err"), errs)
		s.Sluice("cp", "streams", b.at("/")).OK()
		r := s.Sluice(script(b, "cat /streams/out & cat /streams/err >&2; wait; exit 3")...)
		if r.Exit != 3 || r.Stdout != out || r.Stderr != errs {
			t.Errorf("it exited %d, with %d and %d bytes that are not those written", r.Exit, len(r.Stdout), len(r.Stderr))
		}

		// One child is in its session, one has left that, and one has also lost its parent.
		bystander := rig.Launch(t, e.command("exec", b.id, "sh", "-c", "echo up; exec sleep 999"))
		testkit.Eventually(t, "a bystander runs", func() bool { return bystander.Stdout() != "" })
		exit := s.exitOf(
			b,
			"trap '' TERM; (env -i sleep 901 &); setsid env -i sleep 902 & (setsid sleep 903 >/dev/null 2>&1 &); "+
				"exec env -i sleep 904",
			"--timeout",
			"5s",
		)
		rig.Equal(t, "the cause", exit.Cause, copywork.CauseTimeout)
		rig.Equal(t, "what is left", b.sleepers(), "sleep 999")
	}, docker, remapped, podman, rootless)
}

func (b *box) sleepers() string { return b.sh("ps -o args | grep '^sleep' || true") }

func TestExecIsRefused(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		folders, b := testkit.TempDir(t), e.create(t, "-v /unlisted")
		treetest.Plant(t, folders, "dir/box/", "single/")
		off := serve(
			t,
			fmt.Sprintf(
				"%s[[source]]\ntype = \"dir\"\npath = \"%[2]s/dir\"\n[[source]]\ntype = "+
					"\"single\"\nname = \"vm\"\npath = \"%[2]s/single\"\n",
				e.source(false),
				folders,
			),
		)
		s, touch := serve(t, e.source(true)), script(b, "touch /ran")
		s.Sluice(touch...).Fails(ownFailure, copywork.NotRunning)
		b.do("start")
		off.Sluice(touch...).Fails(ownFailure, copywork.Unsupported, "exec = true")
		for _, name := range []string{"box", "vm"} {
			off.Sluice("exec", name, "--", "touch", folders+"/ran").Fails(ownFailure, copywork.Unsupported)
		}
		b.sh("ln -s /srv /link")
		for workdir, code := range map[string]copywork.Code{
			"/link": copywork.Symlink, "/srv/..": copywork.InvalidPath,
			"/proc": copywork.MountBoundary, "/proc/self/fd/3": copywork.MountBoundary,
			"/absent": copywork.NotFound, "/guest": copywork.NotADirectory,
		} {
			s.Sluice(script(b, "touch /ran", "--workdir", workdir)...).Fails(ownFailure, code)
		}
		b.sh("mkdir /unlisted/dir; ln -s /unlisted/dir /to-unlisted")
		rig.Equal(
			t,
			"a directory in an unlisted mount",
			s.Sluice(script(b, "pwd", "-w", "/unlisted/dir")...).OK().Line(),
			"/unlisted/dir",
		)
		rig.Equal(
			t,
			"a link to it",
			s.Sluice(script(b, "pwd", "-w", "/to-unlisted", "--follow-links")...).OK().Line(),
			"/unlisted/dir",
		)
		s.Sluice(script(b, "touch /ran", "-u", "app")...).Fails(ownFailure, copywork.Unsupported, "exec_any_user")
		withKey := func(allow string, args ...string) rig.Result {
			return s.SluiceAs(s.NewKey(allow), args...)
		}
		withKey("read,write", touch...).Fails(ownFailure, copywork.Forbidden)
		rig.Equal(t, "the output for a key that has only exec", withKey("exec", script(b, "echo allowed")...).OK().Line(),
			"allowed")
		b.do("pause")
		s.Sluice(touch...).Fails(ownFailure, copywork.NotRunning, "paused")
		s.holds(b.at("/srv/from-image/file"), "from the image")
		b.do("unpause")
		absent(t, b.root()+"/ran")
		absent(t, folders+"/ran")
	}, docker, podman)
}

func TestExecNamesOnlyWhatItSaw(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s, b := serve(t, e.source(true)), e.run(t, "")
		rig.Equal(t, "a plain exit", s.exitOf(b, "exit 7"), copywork.Exit{Code: 7})
		unsure := copywork.Exit{Code: 137, Message: "the engine cannot tell an exit with code 137 from death by SIGKILL"}
		rig.Equal(t, "an exit like a signal", s.exitOf(b, "exit 137"), unsure)
		rig.Equal(t, "a signal", s.exitOf(b, "kill -9 $$"), unsure)
		rig.Equal(t, "an exit after it has closed its output", s.exitOf(b, "exec >&- 2>&-; sleep 1; exit 4").Code, 4)
		if r := s.Sluice("exec", b.name, "--", "absent"); r.Exit != 126 && r.Exit != 127 ||
			!strings.Contains(r.Stderr, "could not start the command") || !strings.Contains(r.Stderr, "not found") {
			t.Errorf("a program that is not there: %+v", r)
		}
		rig.Equal(t, "an exit like that of a missing program", s.exitOf(b, "exit 127"), copywork.Exit{Code: 127})

		// These namespaces have no memory controller, so the test keeps the kernel's count.
		_, cgroup, _ := strings.Cut(testkit.ReadFile(t, fmt.Sprintf("/proc/%d/cgroup", b.pid())), "0::")
		counter, cgroup := testkit.TempDir(t), "/sys/fs/cgroup"+strings.TrimSpace(cgroup)
		testkit.WriteFile(t, counter+"/memory.events", "oom 2\noom_kill 2\n")
		s.Agent.Stop()
		const mount = `mount --bind "$0" "$1" && shift && exec "$@"`
		agent := s.Agent.Command()
		agent.Path = testkit.NeedProgram(t, "unshare")
		agent.Args = append([]string{"unshare", "--mount", "sh", "-c", mount, counter, cgroup}, agent.Args...)
		s.Agent.Launch(agent)
		rig.Equal(t, "a signal, long after the last kill for memory", s.exitOf(b, "kill -9 $$"), unsure)
		s.Arm(t, "exec.drained")
		killed := rig.Launch(t, s.Command(script(b, "kill -9 $$", "--json")...))
		s.AwaitStep(t, "exec.drained")
		testkit.WriteFile(t, counter+"/memory.events", "oom 3\noom_kill 3\n")
		s.Release("exec.drained")
		_, receipt := lines(t, killed.Wait().Stdout)
		rig.Equal(t, "the cause", receipt.Exit.Cause, copywork.CauseMemory)

		exit := s.exitOf(b, "(setsid env -i sleep 905 >/dev/null 2>&1 &); sleep 906", "--timeout", "5s")
		rig.Equal(t, "whether it owns up to a stray", strings.Contains(exit.Message, "left them running"), true)
		rig.Equal(t, "what is left", b.sleepers(), "sleep 905")

		stopped := s.launchSleeper(b)
		b.do("stop", "--time", "0")
		if r := stopped.Wait(); r.Exit == 0 || !strings.Contains(r.Stderr, "container stopped") {
			t.Errorf("a command whose container stopped: %+v", r)
		}
	}, docker, podman)
}

// launchSleeper returns once the command's first output has come, while it runs.
func (s fixture) launchSleeper(b *box, flags ...string) *rig.Process {
	p := rig.Launch(s.T, s.Command(script(b, "sleep 907 & echo begun; sleep 908", flags...)...))
	testkit.Eventually(s.T, "its output comes", func() bool { return p.Stdout() == "begun\n" })
	return p
}

func TestExecEndsWithItsWork(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s, b := serve(t, e.source(true)), e.run(t, "--user app")
		p := s.launchSleeper(b)
		p.Signal(os.Interrupt)
		p.Wait().Fails(ownFailure, copywork.Canceled, "has ended", "a caller canceled the work, with the key")
		rig.Equal(t, "what a cancel leaves", b.sleepers(), "")

		p = s.launchSleeper(b)
		s.Agent.Stop().OK()
		rig.Equal(t, "what the agent's stop leaves", b.sleepers(), "")

		// An agent that may not signal another user's processes says so.
		agent := s.Agent.Command()
		agent.Path = testkit.NeedProgram(t, "setpriv")
		agent.Args = append([]string{"setpriv", "--bounding-set", "-kill"}, agent.Args...)
		s.Agent.Launch(agent)
		p.Wait().Fails(ownFailure, copywork.Canceled, "agent was stopped")
		s.launchSleeper(b, "--timeout", "5s").
			Wait().
			Fails(ownFailure, copywork.OutcomeUnknown, "CAP_KILL", "may still be running")
	}, docker, podman)
}

func TestExecRunsAtMostOnce(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		data := openDir(t)
		s, b := serve(t, e.source(true)), e.run(t, "-v "+data+":/data")
		const done, unknown = copywork.Code(""), copywork.OutcomeUnknown
		for _, c := range []struct {
			step string
			runs int
			code copywork.Code
		}{
			{"agent.offered", 1, done}, {"agent.accepted", 1, done}, {"agent.begun", 1, done}, {"exec.checked", 1, done},
			{"exec.journaled", 0, unknown}, {"exec.created", 0, unknown}, {"exec.drained", 1, unknown},
			{"exec.exited", 1, unknown}, {"exec.ended", 1, unknown},
			{"agent.finished", 1, done}, {"agent.reported", 1, done},
		} {
			count := script(b, "echo >>/data/"+c.step, "--json", "--id", c.step)
			testkit.WriteFile(t, data+"/"+c.step, "")
			s.Arm(t, c.step)
			p := rig.Launch(t, s.Command(count...))
			s.AwaitStep(t, c.step)
			s.Agent.Kill()
			s.Release(c.step)
			s.Agent.Start()
			// The caller's own repeat must not run it either.
			for _, r := range []rig.Result{p.Wait(), s.Sluice(count...)} {
				var code copywork.Code
				if _, receipt := lines(t, r.Stdout); receipt.Error != nil {
					code = receipt.Error.Code
				}
				rig.Equal(t, "the end after a kill at "+c.step, code, c.code)
			}
			rig.Equal(t, "the count after a kill at "+c.step, len(testkit.ReadFile(t, data+"/"+c.step)), c.runs)
		}
	}, docker, podman)
}

func TestExecFollowsStagedWork(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s, b := serve(t, e.source(true)), e.run(t, "")
		s.Arm(t, "agent.staged")
		s.Sluice("stage", "--detach", b.id, "file").OK()
		s.AwaitStep(t, "agent.staged")
		id := s.Sluice(script(b, "cat /inputs/file; exit 5", "--detach")...).OK().Line()
		s.Release("agent.staged")
		r := s.Sluice("work", "get", id, "-")
		rig.Equal(t, "its output", r.Stdout, "local")
		rig.Equal(t, "its exit code", r.Exit, 5)

		req, err := http.NewRequest(
			http.MethodPost,
			s.URL+"/v1/sandboxes/"+b.name+"/exec",
			strings.NewReader(`{"args": ["sh", "-c", "printf $A'\\377'"], "env": ["A=a"]}`),
		)
		testkit.Must(t, err)
		req.Header.Set("Authorization", "Bearer "+s.Config.Key)
		resp, err := s.HTTP().Do(req)
		testkit.Must(t, err)
		defer resp.Body.Close()
		body, err := io.ReadAll(resp.Body)
		testkit.Must(t, err)
		stdout, receipt := lines(t, string(body))
		rig.Equal(t, "the route's output", stdout, "a\xff")
		rig.Equal(t, "the route's state", receipt.State, copywork.StateDone)
	}, docker, podman)
}

func TestExecKeepsItsEnvironmentSecret(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s, b, secret := serve(t, e.source(true)), e.run(t, ""), "hush-hush-on-"+e.name
		testkit.WriteFile(t, s.Path("env"), "\ufeff# saved on Windows\r\nTOKEN="+secret+"\r\n")
		p := rig.Launch(
			t,
			s.Command(
				script(
					b,
					`echo "$TOKEN" >/got; echo begun; until test -e /go; do sleep 0.1; done`,
					"--env-file",
					"env",
					"--id",
					"once",
				)...),
		)
		testkit.Eventually(t, "it has begun", func() bool { return p.Stdout() != "" })
		rig.Equal(t, "the value in the guest", b.sh("cat /got"), secret)
		search := func() {
			places, _ := filepath.Glob("/proc/[0-9]*/cmdline")
			for _, dir := range []string{s.HubDir, s.Agent.StateDir} {
				_ = filepath.WalkDir(
					dir,
					func(path string, _ fs.DirEntry, _ error) error { places = append(places, path); return nil },
				)
			}
			for _, path := range places {
				if data, _ := os.ReadFile(path); bytes.Contains(data, []byte(secret)) {
					t.Errorf("the value is in %s", path)
				}
			}
		}
		search()
		b.sh("touch /go")
		p.Wait().OK()
		search()
		for _, text := range []string{s.Hub.Log(), s.Agent.Log(), p.Log(), s.Sluice("work", "ls", "--json").OK().Stdout} {
			rig.Equal(t, "whether a log or receipt has the value", strings.Contains(text, secret), false)
		}
	}, docker, podman)
}

func TestTheExample(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s, b := serve(t, e.source(true, "/inputs", "/outputs")), e.run(t, "-v /inputs -v /outputs")
		rig.Run(t, rig.Command("go", []string{"CGO_ENABLED=0"}, "build", "-trimpath", "-o", s.Path("job"),
			"example.com/sluice/examples/job")).
			OK()
		testkit.WriteFile(t, s.Path("words.txt"), "pear\napple\n")
		job := s.Command(b.name, "words.txt", "results", "sh", "-c",
			"sort /inputs/words.txt >/outputs/sorted.txt; echo sorted")
		job.Path = s.Path("job")
		rig.Equal(t, "what it prints", rig.Run(t, job).OK().Stdout, "sorted\nexit code 0; files collected: 1\n")
		treetest.Holds(t, s.Path("results"), "sorted.txt=apple\npear\n")
	}, docker, podman)
}
