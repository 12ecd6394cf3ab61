package cli

import (
	"errors"
	"os"
	"os/signal"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

func TestAClosedTerminalLeavesNothingStaged(t *testing.T) {
	t.Parallel()
	// Under nohup, the client would ignore the signal as this process does.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP)
	r := rig.Start(t, rig.Options{Crashpoints: true})
	testkit.WriteFile(t, r.Box+"/d/big", testkit.NoiseString(1, 3<<20))
	r.Arm(t, "agent.read")
	p := rig.Launch(t, r.Command("cp", "box:/d", "got"))
	testkit.Eventually(
		t,
		"the client has staged a part",
		func() bool { names, _ := os.ReadDir(r.Dir); return len(names) > 0 },
	)
	p.Signal(syscall.SIGHUP)
	testkit.Eventually(t, "that is gone", func() bool { names, _ := os.ReadDir(r.Dir); return len(names) == 0 })
	r.Release("agent.read")
	p.Wait().Fails(1, copywork.Canceled)
}

func TestASignalEndsACommandThatNobodyReads(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	testkit.WriteFile(t, r.Box+"/f", testkit.NoiseString(1, 1<<20))
	for _, args := range [][]string{{"cat", "box:/f"}, {"cp", "box:/f", "-"}} {
		from, to, err := os.Pipe()
		testkit.Must(t, err)
		cmd := r.Command(args...)
		cmd.Stdout = to
		p := rig.Launch(t, cmd)
		testkit.Eventually(t, "the pipe is full", func() bool {
			ready, err := unix.Poll([]unix.PollFd{{Fd: int32(to.Fd()), Events: unix.POLLOUT}}, 0)
			return err == nil && ready == 0
		})
		p.Signal(syscall.SIGTERM)
		p.Wait().Fails(1, copywork.Canceled)
		testkit.Must(t, errors.Join(from.Close(), to.Close()))
	}
}
