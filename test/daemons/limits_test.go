package daemons

import (
	"fmt"
	"syscall"
	"testing"

	"example.com/sluice/agent"
	"example.com/sluice/test/internal/inject"
	"example.com/sluice/test/internal/rig"
)

func TestDoctorChecksTheLimitOnOpenFiles(t *testing.T) {
	t.Parallel()
	for limit, want := range map[int]struct {
		verdict agent.Verdict
		text    string
	}{
		128:  {agent.Fail, "too few for one slot"},
		512:  {agent.Warn, "only 13 of its 32 slots"},
		1024: {agent.Warn, "very deep trees"},
	} {
		r := rig.Start(t, rig.Options{Descriptors: limit})
		// The doctor's own limit is higher, and must not count.
		doctor := rig.Program(t, "sluice-agent", nil,
			"doctor", "--json", "--config", r.Agent.ConfigFile, "descriptors")
		d := diagnosis{t, rig.Decode[[]agent.Finding](t, rig.Run(t, doctor).Stdout)}
		d.has(
			"descriptors",
			want.verdict,
			want.text,
			fmt.Sprintf("the running agent may have %d files open", limit),
			"LimitNOFILE",
		)
	}
}

func TestDoctorFindsAKernelThatHasOpenat2AndIsStillTooOld(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{Faults: true})
	r.Agent.Stop().OK()
	// Before Linux 5.8, utimensat refuses AT_EMPTY_PATH.
	r.AgentFaults.Set(func(c inject.Call) syscall.Errno {
		if c.Name == "utimensat" {
			return syscall.EINVAL
		}
		return 0
	})
	r.Agent.Launch(r.Daemon("sluice-agent", "doctor", "--json", "--config", r.Agent.ConfigFile, "kernel"))
	d := diagnosis{t, rig.Decode[[]agent.Finding](t, r.Agent.Wait().Stdout)}
	d.has("kernel", agent.Fail, "utimensat", "Linux 5.8")
}
