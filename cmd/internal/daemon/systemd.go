package daemon

import (
	"context"

	systemd "github.com/coreos/go-systemd/v22/daemon"
)

// Ready tells systemd that the daemon is serving, and tells it that the daemon is stopping when ctx ends. It does
// nothing if systemd did not start this process.
func Ready(ctx context.Context) {
	notify(systemd.SdNotifyReady)
	context.AfterFunc(ctx, func() { notify(systemd.SdNotifyStopping) })
}

// Watchdog returns the function that keeps systemd's watchdog from firing, or nil if
// there is none.
func Watchdog() func() {
	if timeout, _ := systemd.SdWatchdogEnabled(false); timeout == 0 {
		return nil
	}
	return func() { notify(systemd.SdNotifyWatchdog) }
}

// notify ignores errors. If a notification is lost, systemd's own timeouts report the problem.
func notify(state string) { _, _ = systemd.SdNotify(false, state) }
