//go:build kubernetes

package kubernetes

import (
	"io"
	"path/filepath"
	"strings"
	"testing"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/conformance"
	"example.com/sluice/test/internal/rig"
)

func TestCommandsWorkAsOnDocker(t *testing.T) {
	t.Parallel()
	f := serve(t)
	p := f.createPod(podSpec{spec: `containers: [{name: main, image: IMAGE}]`}).awaitReady()
	conformance.Commands{Rig: f.Rig, Sandbox: p.sandbox()}.Run(t)
}

func TestACommandHasNoMoreRightsThanItsContainer(t *testing.T) {
	t.Parallel()
	f := serve(t)
	p := f.createPod(podSpec{spec: `securityContext: {fsGroup: 77, seccompProfile: {type: RuntimeDefault}},
		containers: [{name: main, image: IMAGE,
			securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL], add: [KILL]}}}]`}).awaitReady()
	const rights = `grep -E '^(Cap|NoNewPrivs|Seccomp:|Groups|Uid|Gid)' /proc/`
	rig.Equal(t, "the command's rights", f.sh(p.sandbox(), rights+"self/status").OK().Line(), p.sh(rights+"1/status"))
	rig.Equal(t, "another user's groups", f.sh(p.sandbox(), "id -G", "--user", "app:staff").OK().Line(), "50 77")
	f.sh(p.sandbox(), "true", "--user", "nobody").Fails(125, copywork.InvalidRequest, "nobody")

	// The variable is in no process's arguments, on the node or in the pod.
	id := f.sh(p.sandbox(), "sleep 600", "--background", "--env", "TOKEN=only-in-the-environment").OK().Line()
	all := rig.Run(t, rig.Command("sh", nil, "-c", "cat /proc/[0-9]*/cmdline")).Stdout
	rig.Equal(t, "whether arguments have the variable", strings.Contains(all, "only-in-the-environment"), false)
	rig.Contains(t, f.Sluice("ps", p.sandbox()).OK().Stdout, id, "0:0")

	kubectl(t, "delete", "pod", p.name)
	testkit.Eventually(t, "the command has ended", func() bool {
		receipt, err := f.Client(f.Config).Work(t.Context(), id)
		return err == nil && receipt.State.Ended()
	})
}

// gatedWriter takes nothing until its gate is closed.
type gatedWriter struct {
	gate <-chan struct{}
	to   io.Writer
}

func (w gatedWriter) Write(p []byte) (int, error) {
	<-w.gate
	return w.to.Write(p)
}

func TestOutputEndsWithTheCommandAndNothingIsLeft(t *testing.T) {
	t.Parallel()
	f := serve(t)
	p := f.createPod(podSpec{spec: `containers: [{name: main, image: IMAGE}]`}).awaitReady()

	// The reader begins only after the command has ended, and after a second command has outlasted the time for which
	// containerd would keep the first one's output. That second command's child keeps its own output open for good.
	gate := make(chan struct{})
	var output strings.Builder
	done := make(chan error, 1)
	go func() {
		cmd := client.Command{
			Args:        []string{"sh", "-c", "head -c 1100000 /dev/zero; touch /tmp/written"},
			Interactive: true,
			Stdout:      gatedWriter{gate, &output},
		}
		_, err := f.Client(f.Config).Exec(t.Context(), client.Remote{Sandbox: p.sandbox()}, cmd, client.Options{})
		done <- err
	}()
	const script = "until [ -e /tmp/written ]; do sleep 0.05; done; sleep 0.5; sleep 600 & echo parent"
	rig.Equal(t, "the output", f.sh(p.sandbox(), script).OK().Line(), "parent")
	close(gate)
	testkit.Must(t, <-done)
	rig.Equal(t, "the size of the output", output.Len(), 1100000)

	testkit.Eventually(t, "no FIFO is left", func() bool {
		left, _ := filepath.Glob(f.Agent.StateDir + "/commands/*/*")
		return len(left) == 0
	})
}
