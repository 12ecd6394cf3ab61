package agent

import (
	"syscall"

	"go.uber.org/zap"

	"example.com/sluice/agent/internal/sched"
)

// fitToFileLimit lowers the settings slots, max_streams and max_running to what the limit on open files allows.
func (a *agent) fitToFileLimit() {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		a.log.Warn("cannot read the limit on open files", zap.Error(err))
		return
	}
	files := int(min(limit.Cur, 1<<30))
	lower := func(setting *int, name, what string, fit int) {
		if fit = max(fit, 1); fit < *setting {
			a.log.Warn("the limit on open files allows fewer "+what+" than are configured; raise it to use them all",
				zap.Uint64("limit", limit.Cur), zap.Int("configured", *setting), zap.Int(name, fit))
			*setting = fit
		}
	}
	lower(&a.cfg.Slots, "slots", "slots", sched.SlotsThatFit(files))
	// A stream, and the brief call that goes with it, hold about four descriptors each, and get a quarter of the limit.
	lower(&a.cfg.Live.MaxStreams, "max_streams", "streams", files/32)
	// Each slot has room for one command. Further commands, with about eight descriptors each, get a quarter too.
	lower(&a.cfg.Commands.MaxRunning, "max_running", "commands", max(a.cfg.Slots, files/32))
}
