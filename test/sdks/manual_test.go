//go:build sdks && manual

package sdks

import (
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"testing"

	"example.com/sluice/internal/testkit"
)

var envFile = flag.String("env-file", "lab.env", "where TestKeepALabRunning writes the lab's variables")

// This is for work on an SDK. It writes a file for a shell to source, and keeps the lab until it is interrupted.
func TestKeepALabRunning(t *testing.T) {
	interrupted, stop := signal.NotifyContext(t.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	var script strings.Builder
	for _, variable := range startLab(t).env() {
		fmt.Fprintf(&script, "export %q\n", variable)
	}
	testkit.WriteFile(t, *envFile, script.String())
	<-interrupted.Done()
}
