//go:build containers

package containers

import (
	"errors"
	"os"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

func TestExecEndsWhenItsOutputHasNowhereToGo(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s, b := serve(t, e.source(true)), e.run(t, "")
		into := func(stdout *os.File, err error) rig.Result {
			testkit.Must(t, err)
			defer stdout.Close()
			cmd := s.Command(script(b, "echo more; sleep 911")...)
			cmd.Stdout = stdout
			r := rig.Run(t, cmd)
			rig.Equal(t, "what is left", b.sleepers(), "")
			return r
		}
		into(os.OpenFile("/dev/full", os.O_WRONLY, 0)).Fails(ownFailure, copywork.Partial, "no space left")
		from, to, err := os.Pipe()
		if r := into(to, errors.Join(err, from.Close())); r.Exit != 141 || r.Stderr != "" {
			t.Errorf("with a closed pipe it exits %d: %s", r.Exit, r.Stderr)
		}
	}, docker)
}

func TestExecIsNotTimedOutOnceItHasEnded(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s, b := serve(t, e.source(true)), e.run(t, "")
		// The step stands for output that is still on its way when the time is up.
		s.Arm(t, "exec.drained")
		p := rig.Launch(
			t,
			s.Command(
				script(
					b,
					"sleep 912 >/dev/null 2>&1 & (sleep 6; touch /late) >/dev/null 2>&1 & exit 3",
					"--timeout",
					"5s",
					"--json",
				)...),
		)
		s.AwaitStep(t, "exec.drained")
		late := b.root() + "/late"
		testkit.Eventually(t, "the time is up", func() bool { _, err := os.Stat(late); return err == nil })
		s.Release("exec.drained")
		_, receipt := lines(t, p.Wait().Stdout)
		rig.Equal(t, "the exit", *receipt.Exit, copywork.Exit{Code: 3})
		rig.Equal(t, "what it started", b.sleepers(), "sleep 912")
	}, docker, podman)
}

func TestExecSaysWhyItCouldNotStart(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s := serve(t, e.source(true))
		for _, step := range []string{"exec.journaled", "exec.created"} {
			b := e.run(t, "")
			s.Arm(t, step)
			p := rig.Launch(t, s.Command(script(b, "true")...))
			s.AwaitStep(t, step)
			b.do("stop", "--time", "0")
			s.Release(step)
			p.Wait().Fails(ownFailure, copywork.NotRunning)
		}
	}, docker, podman)
}

func TestExecOutlastsAPodmanThatHasLostTrackOfIt(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s, b := serve(t, e.source(true)), e.run(t, "")
		s.Arm(t, "exec.drained")
		p := rig.Launch(t, s.Command(script(b, "echo begun; until test -e /go; do sleep 0.1; done")...))
		testkit.Eventually(t, "it has begun", func() bool { return p.Stdout() != "" })
		e.stop(t)
		s.AwaitStep(t, "exec.drained")
		e.start(t)
		s.Arm(t, "exec.cut")
		s.Release("exec.drained")
		s.AwaitStep(t, "exec.cut")
		s.Release("exec.cut")
		b.sh("touch /go")
		// Podman 4.3 says for ever that the command runs. Podman 5.8 has its exit code, but not the rest of its output.
		p.Wait().Fails(ownFailure, copywork.OutcomeUnknown, "output", "may be lost")
	}, &engine{name: "podman-restarted", podman: true})
}
