//go:build containers

package containers

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

type counter int64

func (c *counter) Write(p []byte) (int, error) {
	*c += counter(len(p))
	return len(p), nil
}

func TestExecCutsAFlood(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		const limit = 64 << 20
		s, b := serve(t, e.source(true)), e.run(t, "")
		var stdout, stderr counter
		cmd := client.Command{
			Args:   []string{"sh", "-c", "dd if=/dev/zero bs=1M count=200 2>/dev/null; printf last >&2"},
			Stdout: &stdout,
			Stderr: &stderr,
		}
		r, err := s.Client(s.Config).Exec(t.Context(), client.Remote{Sandbox: b.name}, cmd, client.Options{})
		testkit.Must(t, err)
		rig.Equal(t, "the exit", *r.Exit, copywork.Exit{StdoutCut: true})
		rig.Equal(t, "the sizes", [2]counter{stdout, stderr}, [2]counter{limit, 4})
		_, peak, _ := strings.Cut(testkit.ReadFile(t, fmt.Sprintf("/proc/%d/status", s.Agent.PID())), "VmHWM:")
		if kib, _ := strconv.Atoi(strings.Fields(peak)[0]); kib == 0 || kib<<10 > limit {
			t.Errorf("the agent took %d KiB", kib)
		}

		s.Agent.Stop()
		testkit.WriteFile(t, s.Agent.ConfigFile, "max_output_bytes = 5\n"+testkit.ReadFile(t, s.Agent.ConfigFile))
		s.Agent.Start()
		cut := s.Sluice(script(b, "printf 12345; printf abcdefg >&2")...).OK()
		rig.Equal(t, "stdout", cut.Stdout, "12345")
		if !strings.HasPrefix(cut.Stderr, "abcde") || !strings.Contains(cut.Stderr, "stderr was cut") ||
			strings.Contains(cut.Stderr, "stdout") {
			t.Errorf("stderr is %q", cut.Stderr)
		}
	}, docker, podman)
}

// stallHub starts a command, and has it write while the hub takes nothing.
func (s fixture) stallHub(b *box, text string, flags ...string) *rig.Process {
	p := rig.Launch(
		s.T,
		s.Command(script(b, "echo begun; until rm /go 2>/dev/null; do sleep 0.1; done; "+text, flags...)...),
	)
	testkit.Eventually(s.T, "it has begun", func() bool { return p.Stdout() != "" })
	s.Hub.Pause()
	testkit.WriteFile(s.T, b.root()+"/go", "")
	return p
}

func TestExecWhileTheHubTakesNothing(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s, b := serve(t, e.source(true)), e.run(t, "")
		p := s.stallHub(b, "sleep 909 & exec cat /dev/zero >&2", "--timeout", "8s")
		testkit.Eventually(
			t,
			"its timeout has ended it",
			func() bool { return b.sh("ps -o args | grep -c '^sleep\\|^cat\\|^sh -c echo' || true") == "0" },
		)
		s.Hub.Signal(syscall.SIGCONT)
		rig.Equal(t, "whether the timeout is named", strings.Contains(p.Wait().Stderr, "past its timeout"), true)

		// The command counts what it has written, and stands still once all buffers are full.
		const block = 32 << 10
		p = s.stallHub(
			b,
			fmt.Sprintf("echo $$ >/pid; while dd if=/dev/zero bs=%d count=8 2>/dev/null; do echo >>/count; done", block),
		)
		written, still := 0, 0
		testkit.Eventually(t, "it stands still", func() bool {
			count, _ := os.ReadFile(b.root() + "/count")
			if still++; len(count) != written || written == 0 {
				written, still = len(count), 0
			}
			return still > 10
		})
		b.sh("kill -9 -$(cat /pid)")
		if !e.podman { // which loses the rest of the output when it removes a container
			b.do("rm", "--force")
		}
		s.Hub.Signal(syscall.SIGCONT)
		if got := len(p.Wait().Stdout); got < written*8*block {
			t.Errorf("%d bytes arrived of more than %d", got, written*8*block)
		}
	}, docker, podman)
}

func TestExecKeepsItsOutputWhenItFails(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s := serve(t, e.source(true))
		for _, size := range []int{5, 3 << 20} {
			b, write := e.run(t, ""), fmt.Sprintf("head -c %d /dev/zero", size)
			check := func(what string, r rig.Result, exit int, code copywork.Code) {
				t.Helper()
				r.Fails(exit, code)
				rig.Equal(t, "the size of the output "+what, len(r.Stdout), size)
			}
			id := s.Sluice(script(b, write+"; sleep 910", "--detach")...).OK().Line()
			follower := rig.Launch(t, s.Command("work", "get", id, "-"))
			testkit.Eventually(t, "it has written", func() bool { return len(follower.Stdout()) == size })
			s.Sluice("work", "cancel", id)
			check("after a cancel", s.Sluice("work", "get", id, "-"), 1, copywork.Canceled)

			s.Arm(t, "exec.drained")
			command := script(b, write, "--id", b.name)
			first := rig.Launch(t, s.Command(command...))
			s.AwaitStep(t, "exec.drained")
			b.do("kill")
			b.do("rm", "--force")
			s.Release("exec.drained")
			check("without an exit code", first.Wait(), ownFailure, copywork.OutcomeUnknown)
			check("for a repeat", s.Sluice(command...), ownFailure, copywork.OutcomeUnknown)
		}
	}, docker, podman)
}
