package daemon

import (
	"runtime"

	"github.com/spf13/cobra"

	"example.com/sluice/cmd/internal/cli"
)

// The kernel prefers the main thread when it delivers a signal. If that thread is waiting for a filesystem that hangs,
// the signal stays pending, and the daemon ignores SIGTERM. So the main thread is kept from running any other goroutine.
func init() { runtime.LockOSThread() }

// Main runs a daemon's command and exits, like [cli.Main]. It leaves the main thread idle.
func Main(root *cobra.Command) {
	go cli.Main(root)
	select {}
}
