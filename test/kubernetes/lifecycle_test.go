//go:build kubernetes

package kubernetes

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/test/internal/rig"
)

const (
	jobMounts  = `volumeMounts: [{name: inputs, mountPath: /inputs}, {name: outputs, mountPath: /outputs}]`
	jobVolumes = `volumes: [{name: inputs, emptyDir: {}}, {name: outputs, emptyDir: {}}]`
)

// until returns the command of a container that runs until a file exists, and then runs a script.
func until(file, script string) string {
	return `command: [sh, -c, "until [ -e ` + file + ` ]; do sleep 0.05; done; ` + script + `"]`
}

func (f fixture) awaitSandbox(name string) {
	f.T.Helper()
	testkit.Eventually(f.T, name+" is listed", func() bool {
		return strings.Contains(f.Sluice("sandbox", "ls").OK().Stdout, name)
	})
}

func TestVolumesLastFromTheInitContainerToThePodsEnd(t *testing.T) {
	t.Parallel()
	f := serve(t, "/inputs", "/outputs")
	p := f.createPod(podSpec{
		annotations: `kubectl.kubernetes.io/default-container: main`,
		spec: `restartPolicy: OnFailure, ` + jobVolumes + `,
			initContainers: [{name: wait, image: IMAGE, ` + until("/inputs/words", "") + `, ` + jobMounts + `}],
			containers: [
				{name: main, image: IMAGE, ` + jobMounts + `,
					` + until("/inputs/exit", "sort /inputs/words >>/outputs/sorted; c=$(cat /inputs/exit); rm /inputs/exit; exit $c") + `},
				{name: keeper, image: IMAGE, ` + until("/inputs/end", "") + `, ` + jobMounts + `}]`,
	})
	f.awaitSandbox(p.sandbox() + "_wait")

	// The pod's name reaches the volumes before its default container exists, but nothing else of the init container.
	f.write(p.at("/tmp/file"), "").Fails(1, copywork.NotRunning)
	f.sh(p.sandbox(), "true").Fails(125, copywork.NotRunning)
	f.Sluice("ls", p.sandbox()+"_main:/").Fails(1, copywork.SandboxNotFound, p.sandbox()+"_wait")
	f.write(p.at("/inputs/words"), "b\na\n").OK()
	p.awaitReady()

	// An upload to a volume goes on across a restart of the container. One to its root filesystem changes nothing.
	toVolume, toRoot := f.startUpload(p, "/inputs/large"), f.startUpload(p, "/srv/large")
	f.write(p.at("/inputs/exit"), "1").OK()
	const main = `.status.containerStatuses[?(@.name=="main")]`
	p.await(main+".restartCount", "1")
	testkit.Must(t, toVolume())
	if err := toRoot(); !errors.Is(err, copywork.SourceChanged) && !errors.Is(err, copywork.NotRunning) {
		t.Errorf("the upload to the old root filesystem gave %v", err)
	}

	f.write(p.at("/inputs/exit"), "0").OK()
	p.await(main+".state.terminated.reason", "Completed")
	f.Sluice("collect", p.sandbox(), "results").OK()
	treetest.Holds(t, f.Path("results"), "sorted=a\nb\na\nb\n")

	// Once the last container has ended, the kubelet removes the volumes, and an empty result would be a lie.
	outputs := p.emptyDir("outputs")
	testkit.WriteFile(t, p.emptyDir("inputs")+"/end", "")
	testkit.Eventually(t, "the volume is removed", func() bool { return !rig.Exists(outputs) })
	f.Sluice("collect", p.sandbox(), "late").Fails(1, copywork.NotRunning, "the kubelet has removed")
}

// startUpload returns once the agent has written a part of a file. finish sends the rest, and returns the result.
func (f fixture) startUpload(p *pod, path string) (finish func() error) {
	content, writer := io.Pipe()
	result := make(chan error, 1)
	c := f.Client(f.Config)
	go func() {
		_, err := c.WriteFile(f.T.Context(), client.Remote{Sandbox: p.sandbox(), Path: path}, content, client.Options{})
		result <- err
	}()
	_, err := io.CopyN(writer, testkit.Noise(1), 4<<20)
	testkit.Must(f.T, err)
	dir, err := os.Stat(p.root("main") + filepath.Dir(path))
	testkit.Must(f.T, err)
	testkit.Eventually(f.T, "the agent has the directory open", func() bool {
		open, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", f.Agent.PID()))
		return slices.ContainsFunc(open, func(fd string) bool {
			info, err := os.Stat(fd)
			return err == nil && os.SameFile(info, dir)
		})
	})
	return func() error {
		_ = writer.Close()
		return <-result
	}
}

func TestARecreatedPodIsAnotherSandbox(t *testing.T) {
	t.Parallel()
	f := serve(t, "/inputs")
	spec := podSpec{name: "again", spec: `containers: [{name: main, image: IMAGE, ` + jobMounts + `}], ` + jobVolumes}
	p := f.createPod(spec).awaitReady()
	link := f.Sluice("ticket", "put", p.at("/inputs/file")).OK().Line()
	kubectl(t, "delete", "pod", p.name)
	testkit.Eventually(t, "the deleted pod is not listed", func() bool {
		return !strings.Contains(f.Sluice("sandbox", "ls").OK().Stdout, p.sandbox())
	})
	f.createPod(spec).awaitReady()

	answer := rig.Run(t, exec.Command("curl", "-sS", "--cacert", f.CAFile(), "-X", "PUT", "-d", "text", link)).OK()
	rig.Contains(t, answer.Stdout, "sandbox_not_found")
	f.write(p.at("/inputs/other"), "text").OK()
	treetest.Holds(t, p.emptyDir("inputs"), "other=text")
}

func TestWhichPodsAreServedAndUnderWhichNames(t *testing.T) {
	t.Parallel()
	f := serve(t)
	const two = `containers: [{name: first, image: IMAGE, env: [{name: I, value: first}]},
		{name: second, image: IMAGE, env: [{name: I, value: second}]}]`
	ambiguous := f.createPod(podSpec{spec: two})
	afterInit := f.createPod(podSpec{spec: `initContainers: [{name: init, image: IMAGE, command: ["true"]}],
		containers: [{name: main, image: IMAGE, env: [{name: I, value: main}]}]`})
	unlabelled := createPod(t, podSpec{label: "other", spec: `containers: [{name: main, image: ` + busyImage + `}]`})
	for _, p := range []*pod{ambiguous, afterInit, unlabelled} {
		p.awaitReady()
	}
	name := ambiguous.sandbox()
	f.Sluice("ls", name+":/").Fails(1, copywork.SandboxAmbiguous, name+"_first", name+"_second")
	rig.Equal(t, "the container", f.sh(name+"_second", "echo $I").OK().Line(), "second")
	rig.Equal(t, "the default container", f.sh(afterInit.sandbox(), "echo $I").OK().Line(), "main")
	f.Sluice("ls", unlabelled.at("/")).Fails(1, copywork.SandboxNotFound)
	listing := f.Sluice("sandbox", "ls").OK().Stdout
	rig.Contains(t, listing, name+"_first", afterInit.sandbox()+"_init")
	rig.Equal(t, "whether the other pod is listed", strings.Contains(listing, unlabelled.sandbox()+"_"), false)

	f.configure(`namespaces = ["elsewhere"]`)
	f.Agent.KillAndRestart()
	f.Sluice("ls", afterInit.at("/")).Fails(1, copywork.SandboxNotFound)
	rig.Equal(t, "whether a pod is listed", strings.Contains(f.Sluice("sandbox", "ls").OK().Stdout, namespace+"_"), false)
}
