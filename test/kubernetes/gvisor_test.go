//go:build kubernetes

package kubernetes

import (
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/conformance"
	"example.com/sluice/test/internal/rig"
)

func TestAPodUnderGVisor(t *testing.T) {
	t.Parallel()
	testkit.NeedProgram(t, "runsc")
	f := serve(t, "/inputs", "/outputs", "/part")
	apply(t, "apiVersion: node.k8s.io/v1\nkind: RuntimeClass\nmetadata: {name: gvisor}\nhandler: gvisor")
	p := f.createPod(podSpec{
		annotations: `dev.gvisor.spec.mount.outputs.type: bind, dev.gvisor.spec.mount.outputs.share: container,
			dev.gvisor.spec.mount.outputs.source: /nowhere, dev.gvisor.empty-dir.outputs.force-shared: "true"`,
		spec: `runtimeClassName: gvisor, ` + jobVolumes + `, containers: [{name: main, image: IMAGE,
			volumeMounts: [{name: inputs, mountPath: /inputs}, {name: inputs, mountPath: /part, subPath: part},
				{name: outputs, mountPath: /outputs}]}]`,
	}).awaitReady()

	rig.Contains(t, f.sh(p.sandbox(), "dmesg").OK().Stdout, "gVisor")
	f.write(p.at("/part/file"), "from outside").OK()
	rig.Equal(
		t,
		"what the guest sees",
		f.sh(p.sandbox(), "cat /part/file; echo inside >/inputs/reply").OK().Line(),
		"from outside",
	)
	rig.Equal(t, "what the guest wrote", f.read(p.at("/inputs/reply")), "inside\n")
	f.write(p.at("/tmp/file"), "").Fails(1, copywork.Unsupported, "gVisor", "volume or bind mount")
	// This release of gVisor does not know force-shared.
	f.write(p.at("/outputs/file"), "").Fails(1, copywork.Unsupported, "dev.gvisor.spec.mount.outputs")

	conformance.Commands{Rig: f.Rig, Sandbox: p.sandbox()}.Run(t)
}
