//go:build kubernetes && manual

package kubernetes

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"testing"
)

// This is for trying things by hand. It keeps the node until it is interrupted.
func TestKeepTheNodeRunning(t *testing.T) {
	interrupted, stop := signal.NotifyContext(t.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	needNode(t)
	fmt.Printf("The node runs. Enter the namespaces of this test's process with nsenter --all, and set:\n"+
		"export KUBECONFIG=%s PATH=%s:$PATH\n", os.Getenv("KUBECONFIG"), programsDir())
	<-interrupted.Done()
}
