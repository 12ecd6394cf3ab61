//go:build containers

package containers

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/wire"
	"example.com/sluice/test/internal/rig"
)

// background starts a script in the background, and returns its work's id.
func (s fixture) background(b *box, text string, flags ...string) string {
	s.T.Helper()
	return s.Sluice(script(b, text, append(flags, "--background")...)...).OK().Line()
}

func (s fixture) commandsIn(b *box) []copywork.Receipt {
	s.T.Helper()
	return rig.Decode[[]copywork.Receipt](s.T, s.Sluice("ps", "--json", b.name).OK().Stdout)
}

func (s fixture) awaitLog(id, text string) {
	s.T.Helper()
	testkit.Eventually(s.T, fmt.Sprintf("the log has %q", text), func() bool {
		return strings.Contains(s.Sluice("logs", id).OK().Stdout, text)
	})
}

// server logs each request, and exits 7 after SIGTERM.
const server = `trap 'echo stopping; exit 7' TERM; mkdir /www; echo listening; httpd -f -v -p 127.0.0.1:8080 -h /www 2>&1 & wait`

func TestAServerInTheBackground(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s, b := serve(t, e.source(true)), e.run(t, "")
		id := s.background(b, server)
		follower := rig.Launch(t, s.Command("logs", "--follow", id))
		awaitOutput(t, follower, "listening\n")
		serves := func(name string) {
			s.Sluice("cp", "file", b.at("/www/"+name)).OK()
			fetch := "until wget -q -O - http://127.0.0.1:8080/" + name + "; do sleep 0.1; done"
			rig.Equal(t, "what it serves", s.Sluice(script(b, fetch)...).OK().Stdout, "local")
		}
		serves("first")
		awaitOutput(t, follower, "response:200")
		rig.Contains(t, s.Sluice("ps", b.id).OK().Stdout, id+"  running  root", "httpd -f")
		rig.Equal(
			t,
			"the provider's open work",
			rig.Decode[wire.Provider](t, s.Sluice("provider", "show", "--json", "host").OK().Stdout).QueueDepth,
			1,
		)

		s.KillAndRestartHub()
		serves("second")
		testkit.Eventually(
			t,
			"the follower has both",
			func() bool { return strings.Count(follower.Stdout(), "response:200") == 2 },
		)
		before := s.Sluice("logs", id).OK()
		rig.Equal(t, "the gaps after the hub's restart", before.Stderr, "")

		s.Agent.Stop().OK()
		s.Agent.Start()
		serves("third")
		s.Agent.KillAndRestart()
		serves("fourth")
		after := s.Sluice("logs", id).OK()
		rig.Equal(t, "the log after the agent's restarts", after.Stdout, before.Stdout)
		rig.Contains(t, after.Stderr, "the agent was restarted")

		s.Sluice("kill", id).OK()
		s.hasExited(id, 7)
		followed := follower.Wait().OK()
		rig.Equal(t, "what the follower saw", followed.Stdout, before.Stdout)
		rig.Equal(t, "how often it was told of the gap", strings.Count(followed.Stderr, "was restarted"), 1)
		rig.Equal(t, "the log after the end", s.Sluice("logs", id).OK().Stdout, before.Stdout)
		rig.Equal(t, "whether it is listed as ended", s.commandsIn(b)[0].State.Ended(), true)
		audit := s.Audit()
		rig.Equal(t, "the starts in the audit log", audit.Count(rig.AuditEvent{Event: "process started"}), 1)
		rig.Equal(t, "the signals in it", audit.Count(rig.AuditEvent{Kind: "signal", Target: id, Signal: "SIGTERM"}), 1)
	}, docker, podman, rootless)
}

func TestWhatHappensWhileTheAgentIsAway(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s, b, doomed := serve(t, e.source(true)), e.run(t, ""), e.run(t, "")
		ends := s.background(b, "until test -e /go; do sleep 0.1; done; exit 9 # unheard")
		timesOut := s.background(b, "sleep 931 & sleep 932", "--timeout", "8s")
		canceled := s.background(b, "(setsid sleep 933 &); sleep 934")
		lost := s.background(doomed, "sleep 935")
		s.Agent.Kill()
		b.sh("touch /go; while ps | grep -q 'un[h]eard'; do sleep 0.1; done")
		doomed.do("stop", "--time", "0")
		s.Agent.Start()

		rig.Equal(t, "the exit code of one that ended meanwhile", s.Sluice("work", "wait", ends).Exit, 9)
		s.Sluice("work", "wait", lost).Fails(1, copywork.OutcomeUnknown, "has stopped")
		s.Sluice("work", "cancel", canceled).OK()
		s.Sluice("work", "wait", canceled).Fails(1, copywork.Canceled, "has ended")
		rig.Equal(t, "the cause", s.Sluice("work", "wait", "--json", timesOut).Receipt().Exit.Cause, copywork.CauseTimeout)
		rig.Equal(t, "what is left", b.sleepers(), "")
	}, docker, podman)
}

// An engine that cannot deliver a command's output takes the command for ended: Docker at once, if the command has a
// terminal but no input, and Podman after five seconds.
func TestACommandThatKeepsWritingOutlivesTheAgent(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s, b := serve(t, e.source(true)), e.run(t, "")
		const chatter = "trap 'exit 7' TERM; for i in $(seq 70); do echo x; sleep 0.1; done; touch /$0; while :; do echo x; sleep 0.1; done"
		ids := map[string]string{}
		for name, terminal := range map[string]*copywork.TerminalSize{"piped": nil, "terminal": {Rows: 24, Columns: 80}} {
			command := client.Command{Args: []string{"sh", "-c", chatter, name}, Terminal: terminal}
			r, err := s.Client(s.Config).Start(t.Context(), client.Remote{Sandbox: b.name}, command, client.StartOptions{})
			testkit.Must(t, err)
			ids[name] = r.ID
		}
		s.Agent.KillAndRestart()
		root := b.root()
		testkit.Eventually(
			t,
			"they have written for a while",
			func() bool { return rig.Exists(root+"/piped") && rig.Exists(root+"/terminal") },
		)
		s.Agent.KillAndRestart()
		for _, id := range ids {
			s.Sluice("kill", id).OK()
		}
		for _, id := range ids {
			s.hasExited(id, 7)
		}
	}, docker, podman)
}

// hasExited checks the exit code of a command that has written output since the agent's restart. Before Linux 6.15, only
// the engine knows that code, and may have lost it.
func (s fixture) hasExited(id string, code int) {
	s.T.Helper()
	var major, minor int
	_, err := fmt.Sscanf(testkit.ReadFile(s.T, "/proc/sys/kernel/osrelease"), "%d.%d", &major, &minor)
	testkit.Must(s.T, err)
	mayBeLost := major < 6 || major == 6 && minor < 15
	if r := s.Sluice("work", "wait", id); !mayBeLost || !strings.Contains(r.Stderr, "exit code is lost") {
		rig.Equal(s.T, "the exit code", r.Exit, code)
	}
}

func TestABackgroundCommandStartsAtMostOnce(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		data := openDir(t)
		s, b := serve(t, e.source(true)), e.run(t, "-v "+data+":/data")
		ids := map[string]string{}
		runs := map[string]int{
			"agent.accepted": 1,
			"exec.created":   1,
			"exec.journaled": 0,
			"exec.started":   1,
			"exec.exited":    1,
		}
		for step := range runs {
			testkit.WriteFile(t, data+"/"+step, "")
			count := script(b, "echo >>/data/"+step+"; sleep 1; exit 3", "--background", "--id", step, "--json")
			s.Arm(t, step)
			p := rig.Launch(t, s.Command(count...))
			s.AwaitStep(t, step)
			s.Agent.Kill()
			s.Release(step)
			s.Agent.Start()
			ids[step] = p.Wait().Receipt().ID
			rig.Equal(t, "the work of a repeat", s.Sluice(count...).Receipt().ID, ids[step])
			if runs[step] == 1 {
				rig.Equal(t, "the exit code after a kill at "+step, s.Sluice("work", "wait", ids[step]).Exit, 3)
			}
		}
		s.Sluice("work", "wait", ids["exec.journaled"]).Fails(1, copywork.OutcomeUnknown)
		for step, want := range runs {
			rig.Equal(t, "the count after a kill at "+step, len(testkit.ReadFile(t, data+"/"+step)), want)
		}
	}, docker, podman)
}

func TestABackgroundCommandOutlivesTheHubsTimeouts(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s := newFixture(
			t,
			rig.Options{
				HubConfig: "[limits]\nwork_timeout = \"4s\"\nkeep = \"4s\"\nticket_ttl = \"4s\"\nmax_ticket_ttl = \"4s\"\n",
			},
			e.source(true),
		)
		s.Agent.Start()
		b := e.run(t, "")
		id := s.background(b, "exec sleep 936")
		rig.Equal(t, "whether a later exec runs out of time", s.Sluice(script(b, "exec sleep 937")...).Exit, ownFailure)
		s.Agent.KillAndRestart()
		s.Sluice("kill", id).OK()
		rig.Equal(t, "the exit", *s.Sluice("work", "wait", "--json", id).Receipt().Exit, copywork.Exit{
			Code:    143,
			Cause:   copywork.CauseSignal,
			Signal:  "SIGTERM",
			Message: "the command was ended by SIGTERM, which a caller sent",
		})
	}, docker)
}

func TestAFloodKeepsOnlyItsEnd(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s, b := serve(t, "[commands]\nbuffer_bytes = \"128KiB\"\n"+e.source(true)), e.run(t, "")
		const size = 20_000_003
		id := s.background(b, "until test -e /go; do sleep 0.1; done; head -c 20000000 /dev/zero; printf end; exec sleep 938")
		// A caller that reads nothing does not hold the command up.
		_, unread := pipe(t)
		stalled := s.Command("attach", id)
		stalled.Stdout = unread
		rig.Launch(t, stalled)
		testkit.Eventually(
			t,
			"it is attached",
			func() bool { return s.Audit().Count(rig.AuditEvent{Event: "stream opened", Target: id}) > 0 },
		)
		b.sh("touch /go")
		s.awaitLog(id, "end")

		check := func(when string) {
			var kept bytes.Buffer
			var dropped int64
			opts := client.LogOptions{Stdout: &kept, OnGap: func(gap copywork.Gap) { dropped += gap.Bytes }}
			_, err := s.Client(s.Config).Logs(t.Context(), id, opts)
			if err != nil || kept.Len() < 96<<10 || kept.Len() > 128<<10 || dropped+int64(kept.Len()) != size {
				t.Errorf("%s, %d bytes are kept and %d dropped: %v", when, kept.Len(), dropped, err)
			}
			rig.Contains(t, s.Sluice("logs", id).OK().Stderr, "no longer kept")
			last := s.Sluice("logs", id, "--offset", strconv.Itoa(size-2)).OK()
			rig.Equal(t, when+", the last bytes", last.Stdout+last.Stderr, "nd")
			s.Sluice("logs", id, "--offset", strconv.Itoa(size+1)).Fails(1, copywork.InvalidRequest, "past the 20000003 bytes")
		}
		check("while it runs")
		s.Sluice("kill", id).OK()
		s.Sluice("work", "wait", id)
		check("after its end")
	}, docker)
}

func TestLimitsOnCommands(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s := serve(t, "slots = 1\n[commands]\nmax_running = 3\nmax_running_per_sandbox = 2\n"+e.source(true))
		b, other := e.run(t, ""), e.run(t, "")
		first := s.background(b, "exec sleep 941")
		s.background(b, "exec sleep 942")
		for _, flag := range []string{"--background", "-i", "-t"} {
			s.Sluice(script(b, "touch /ran", flag)...).Fails(ownFailure, copywork.Busy, "2 commands", "max_running_per_sandbox")
		}
		s.background(other, "exec sleep 943")
		s.Sluice(script(other, "touch /ran", "-i")...).Fails(ownFailure, copywork.Busy, "3 commands", "(max_running)")

		waiting := rig.Launch(t, s.Command(script(b, "echo ran")...))
		testkit.Eventually(t, "the exec is listed", func() bool {
			return slices.ContainsFunc(s.commandsIn(b), func(r copywork.Receipt) bool { return r.Kind == copywork.KindExec })
		})
		s.Sluice("cp", "file", b.at("/")).OK()
		rig.Equal(t, "whether the exec has run", waiting.Exited(), false)
		s.Sluice("kill", first).OK()
		s.Sluice("work", "wait", first)
		rig.Contains(t, s.Sluice("ps", b.name).OK().Stdout, "exited(143)")
		rig.Equal(t, "its output", waiting.Wait().OK().Stdout, "ran\n")
		absent(t, b.root()+"/ran")
	}, docker)
}

func TestUsersAndArguments(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s, b := serve(t, e.source(true)+"exec_any_user = true\n"), e.run(t, "--user app")
		for user, want := range map[string]string{"root": "0:0", "app:staff": "1234:50", "777:888": "777:888"} {
			rig.Equal(t, "the ids of "+user, s.Sluice(script(b, "echo $(id -u):$(id -g)", "-u", user)...).OK().Line(), want)
		}
		s.Sluice(script(b, "id", "-u", "nobody-here")...).Fails(ownFailure, copywork.InvalidRequest, `user "nobody-here"`)
		s.Sluice(script(b, "id", "-u", "app:none", "--background")...).
			Fails(ownFailure, copywork.InvalidRequest, `group "none"`)
		s.Sluice("exec", b.name, "--background", "--", "absent").
			Fails(ownFailure, copywork.InvalidRequest, "could not start", "not found")
		own, root := s.background(b, "sleep 951"), s.background(b, "sleep 952", "-u", "root")
		rig.Contains(
			t,
			strings.Join(strings.Fields(s.Sluice("ps", b.name).OK().Stdout), " "),
			own+" running app",
			root+" running root",
		)

		// Half of these characters take six bytes in JSON. Docker itself refuses more than 4 MiB of that.
		args := append(script(b, `printf %s "$@" | wc -c`), "sh")
		args = append(args, slices.Repeat([]string{strings.Repeat("<a", 50_000)}, 10)...)
		rig.Equal(t, "the size of the arguments", s.Sluice(args...).OK().Line(), "1000000")
		s.Sluice(append(args, args[len(args)-1])...).Fails(ownFailure, copywork.LimitExceeded, "1048576")

		stopped, paused := e.create(t, ""), e.run(t, "")
		paused.do("pause")
		defer paused.do("unpause")
		states := map[string]wire.SandboxState{}
		for _, sandbox := range rig.Decode[[]wire.Sandbox](t, s.Sluice("sandbox", "ls", "--json").OK().Stdout) {
			states[sandbox.Name] = sandbox.State
		}
		rig.Equal(t, "the states", states[b.name]+" "+states[stopped.name]+" "+states[paused.name], "running stopped paused")
	}, docker, podman)
}
