//go:build containers

package containers

import (
	"os"
	"strings"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

func TestSignalsReachTheRightProcesses(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s, b := serveByUnit(t, e.source(true)), e.run(t, "--user app")
		bystander := s.background(b, "exec sleep 960")
		id := s.background(b, `trap 'echo hup' HUP; trap 'echo term' TERM; trap 'echo realtime' 40
			sleep 961 & setsid sleep 962 & echo ready; while :; do wait; done`)
		s.awaitLog(id, "ready")
		leaves := func(want string) {
			testkit.Eventually(
				t,
				"what is left is "+want,
				func() bool { return strings.Join(strings.Fields(b.sleepers()), " ") == want },
			)
		}
		s.Sluice("kill", id, "--signal", "sighup").OK()
		s.awaitLog(id, "hup")
		s.Sluice("kill", id, "-s", "40").OK()
		s.awaitLog(id, "realtime")
		leaves("sleep 960 sleep 961 sleep 962")
		s.Sluice("kill", id).OK()
		s.awaitLog(id, "term")
		leaves("sleep 960 sleep 962")

		for _, unknown := range []string{"NOPE", "0", "65"} {
			s.Sluice("kill", id, "--signal", unknown).Fails(1, copywork.InvalidRequest, "is not a signal")
		}
		s.Sluice("kill", id, "--signal", "KILL").OK()
		rig.Equal(t, "the signal", s.Sluice("work", "wait", "--json", id).Receipt().Exit.Signal, "SIGKILL")
		leaves("sleep 960")
		s.Sluice("kill", id).Fails(1, copywork.NotRunning, "has ended")
		rig.Run(t, systemctl("restart", s.unit)).OK()
		s.Sluice("kill", bystander).OK()
		rig.Equal(t, "the exit code after the unit's restart", s.Sluice("work", "wait", bystander).Exit, 143)

		// An exec takes signals too, and its output can be read while it runs.
		detached := s.Sluice(script(b, "echo begun; exec sleep 963", "--detach")...).OK().Line()
		s.awaitLog(detached, "begun")
		s.Sluice("kill", detached, "--signal", "INT").OK()
		rig.Equal(t, "its exit code", s.Sluice("work", "wait", detached).Exit, 130)
		rig.Equal(t, "its output from an offset", s.Sluice("logs", "--offset", "2", detached).OK().Stdout, "gun\n")
	}, docker, podman)
}

func TestAGraceComesBeforeTheKill(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s, b := serve(t, e.source(true)), e.run(t, "")
		// Its cleanup takes longer than a cancel waits without a grace.
		const tidy = `trap 'sleep 6; echo tidied; exit 5' TERM; echo ready; sleep 971 & wait`
		interrupted := rig.Launch(t, s.Command(script(b, tidy, "--grace", "1m", "--id", "tidy", "--json")...))
		timedOut := rig.Launch(t, s.Command(script(b, tidy, "--grace", "1m", "--timeout", "5s")...))
		deaf := s.background(b, "trap '' TERM; echo ready; sleep 972", "--grace", "1s")
		graceless := s.background(b, tidy)
		awaitOutput(t, interrupted, "ready")
		interrupted.Signal(os.Interrupt)
		for _, id := range []string{deaf, graceless} {
			s.awaitLog(id, "ready")
			s.Sluice("work", "cancel", id).OK()
			rig.Equal(t, "the exit code of a kill", s.Sluice("work", "wait", "--json", id).Receipt().Exit.Code, 137)
			rig.Equal(t, "its output", s.Sluice("logs", id).OK().Stdout, "ready\n")
		}

		r := timedOut.Wait()
		rig.Equal(t, "the exit code after a timeout", r.Exit, 5)
		rig.Contains(t, r.Stdout+r.Stderr, "tidied", "past its timeout", "after SIGTERM")
		_, receipt := lines(t, interrupted.Wait().Stdout)
		rig.Equal(t, "the state after a cancel", receipt.State, copywork.StateCanceled)
		rig.Equal(t, "its exit code", receipt.Exit.Code, 5)
		rig.Contains(t, s.Sluice("logs", receipt.ID).OK().Stdout, "tidied")
		rig.Equal(t, "what is left", b.sleepers(), "")
	}, docker, podman)
}

func TestCommandsBelongToTheirKey(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s, b := serve(t, e.source(true)), e.run(t, "")
		key, other := s.NewKey("exec"), s.NewKey("exec")
		id := s.SluiceAs(key, script(b, "trap '' TERM; echo ready; exec sleep 981", "--background", "-i", "--grace", "1h")...).
			OK().
			Line()
		rig.Equal(t, "another key's list", s.SluiceAs(other, "ps", "--json", b.name).OK().Line(), "[]")
		s.SluiceAs(other, "logs", id).Fails(1, copywork.NotFound)
		s.SluiceAs(other, "kill", id).Fails(1, copywork.NotFound)
		s.SluiceAs(other, "attach", id).Fails(ownFailure, copywork.NotFound)

		var callers []*rig.Process
		for _, args := range [][]string{{"attach", id}, {"logs", "--follow", id}, script(b, "echo ready; exec sleep 982", "-i")} {
			cmd := s.Command(args...)
			cmd.Env = append(cmd.Env, "SLUICE_KEY="+key)
			callers = append(callers, rig.Launch(t, cmd))
			awaitOutput(t, callers[len(callers)-1], "ready")
		}
		s.Sluice("key", "revoke", strings.Split(key, "_")[2]).OK()
		for _, caller := range callers {
			rig.Contains(t, caller.Wait().Stderr, "revoked")
		}
		s.Sluice("work", "wait", id).Fails(1, copywork.Canceled, "key was revoked")
		testkit.Eventually(t, "nothing is left", func() bool { return b.sleepers() == "" })
	}, docker)
}

func TestACommandWhoseCallerIsGoneIsCanceled(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s, b := newFixture(t, rig.Options{HubConfig: "[limits]\nno_progress = \"2s\"\n"}, e.source(true)), e.run(t, "")
		s.Agent.Start()
		background := s.background(b, "exec sleep 983")
		p := s.launchSleeper(b, "-i")
		id := s.commandsIn(b)[1].ID
		p.Kill()
		testkit.Eventually(t, "only the background command is left", func() bool { return b.sleepers() == "sleep 983" })
		s.Sluice("work", "wait", id).Fails(1, copywork.Canceled, "its client was gone")
		rig.Equal(
			t,
			"the other's state",
			s.Sluice("work", "show", "--json", background).Receipt().State,
			copywork.StateRunning,
		)
	}, docker)
}
