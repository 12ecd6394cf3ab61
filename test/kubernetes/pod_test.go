//go:build kubernetes

package kubernetes

import (
	"cmp"
	"fmt"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// pod is a pod in the namespace of the sandboxes.
type pod struct {
	t    testing.TB
	name string
}

// podSpec describes a pod.
type podSpec struct {
	// name is made up if it is empty.
	name string
	// label is the value of the label "sluice", by which an agent chooses its pods.
	label string
	// annotations has the members of a YAML mapping in flow style.
	annotations string
	// spec has the members of the pod's spec in flow style, such as `containers: [{name: main, image: IMAGE}]`.
	spec string
}

var pods atomic.Int64

// createPod does not wait for the pod. The pod is deleted when the test ends.
func createPod(t testing.TB, s podSpec) *pod {
	t.Helper()
	p := &pod{t: t, name: cmp.Or(s.name, fmt.Sprint("pod", pods.Add(1)))}
	const manifest = `
		apiVersion: v1
		kind: Pod
		metadata: {name: %q, labels: {sluice: %q}, annotations: {%s}}
		spec: {terminationGracePeriodSeconds: 0,
			%s}`
	apply(t, fmt.Sprintf(manifest, p.name, s.label, s.annotations, s.spec))
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(rig.Run(t, rig.Command("kubectl", nil, "describe", "pod", p.name)).Stdout)
		}
		_ = rig.Command("kubectl", nil, "delete", "pod", p.name, "--wait=false").Run()
	})
	return p
}

// await waits until a field of the pod, given as a JSONPath, has a value.
func (p *pod) await(field, value string) *pod {
	p.t.Helper()
	kubectl(p.t, "wait", "--timeout", testkit.Patience.String(), "--for", "jsonpath={"+field+"}="+value, "pod/"+p.name)
	return p
}

// awaitReady waits until all of the pod's containers run.
func (p *pod) awaitReady() *pod {
	p.t.Helper()
	return p.await(`.status.conditions[?(@.type=="Ready")].status`, "True")
}

func (p *pod) get(field string) string {
	p.t.Helper()
	return kubectl(p.t, "get", "pod", p.name, "--output", "jsonpath={"+field+"}")
}

// sandbox returns the name of the pod's default container.
func (p *pod) sandbox() string { return namespace + "_" + p.name }

func (p *pod) at(path string) string { return p.sandbox() + ":" + path }

// command prepares a command in a container, through kubectl.
func (p *pod) command(container string, args ...string) *exec.Cmd {
	return rig.Command("kubectl", nil, append([]string{"exec", p.name, "--container", container, "--"}, args...)...)
}

// sh runs a script in the container "main", through kubectl.
func (p *pod) sh(script string) string {
	p.t.Helper()
	return rig.Run(p.t, p.command("main", "sh", "-ec", script)).OK().Line()
}

// emptyDir returns where the test sees an emptyDir of the pod.
func (p *pod) emptyDir(volume string) string {
	return kubeletDir + "/pods/" + p.get(".metadata.uid") + "/volumes/kubernetes.io~empty-dir/" + volume
}

// root returns where the test sees the files of a running container.
func (p *pod) root(container string) string {
	p.t.Helper()
	id := p.get(fmt.Sprintf(`.status.containerStatuses[?(@.name==%q)].containerID`, container))
	pid := testkit.ReadFile(p.t, "/run/containerd/io.containerd.runtime.v2.task/k8s.io/"+
		strings.TrimPrefix(id, "containerd://")+"/init.pid")
	return "/proc/" + pid + "/root"
}
