//go:build containers

package containers

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/test/internal/conformance"
	"example.com/sluice/test/internal/rig"
)

// runscFlags are those without which gVisor does not start here.
const runscFlags = "--ignore-cgroups --network=none"

// dockerRuntimes returns the part of daemon.json that has gVisor under several names and flags.
func dockerRuntimes() string {
	runsc := func(more string) string {
		args := strings.Join(strings.Fields(fmt.Sprintf("%q", strings.Fields(runscFlags+" "+more))), ", ")
		return `{"path": "runsc", "runtimeArgs": ` + args + `}`
	}
	return `{"runtimes": {"runsc": ` + runsc("") + `, "overlaid": ` + runsc("--overlay2 all:memory") +
		`, "cached": ` + runsc("--file-access-mounts=exclusive") + `, "kata": {"path": "false"},` +
		`"sandboxed": {"path": "/run/sandboxed"}}}`
}

// wrapRunsc writes a script that starts runsc with further flags.
func wrapRunsc(t *testing.T, path, flags string) {
	script := fmt.Sprintf("#!/bin/sh\nexec %s %s %s \"$@\"", testkit.NeedProgram(t, "runsc"), runscFlags, flags)
	testkit.WriteInChild(t, script, 0o755, path)
}

// runUnderGVisor starts a container, on an engine that calls gVisor's runtime by a path or by the name "runsc".
func (e *engine) runUnderGVisor(t *testing.T, spec string) *box {
	testkit.NeedProgram(t, "runsc")
	runtime := "runsc"
	if e.podman {
		runtime = testkit.TempDir(t) + "/runsc"
		wrapRunsc(t, runtime, "")
	}
	return e.run(t, "--runtime "+runtime+" "+spec)
}

func TestGVisorsSharedMountsAreServed(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		bound := openDir(t)
		b := e.runUnderGVisor(t, "--user app --tmpfs /scratch --tmpfs /data/inner -v /var/run/volume -v "+bound+":/data")
		s := serveByUnit(t, e.source(true, "/data", "/scratch", "/var/run/volume"))
		rig.Contains(t, s.Sluice(script(b, "dmesg")...).OK().Stdout, "gVisor")

		s.Sluice("cp", "file", b.at("/data/")).OK()
		s.Sluice("cp", "file", b.at("/var/run/volume/")).OK()
		seen := s.Sluice(script(b, "stat -c %u:%g /data/file; cat /run/volume/file; echo reply >/data/file")...).OK()
		rig.Equal(t, "what the guest sees", seen.Stdout, "1234:2345\nlocal")
		s.holds(b.at("/data/file"), "reply\n")
		for _, args := range [][]string{{"ls", b.at("/")}, {"cp", "file", b.at("/tmp/")}, {"cat", "-L", b.at("/etc/passwd")}} {
			s.Sluice(args...).Fails(1, copywork.Unsupported, "gVisor", "volume or bind mount")
		}
		s.Sluice("cp", "file", b.at("/scratch/")).Fails(1, copywork.Unsupported, "a tmpfs inside gVisor")
		s.Sluice("cp", "file", b.at("/data/inner/")).Fails(1, copywork.MountBoundary)

		// The agent is not root here, and must still reach gVisor to end a command.
		rig.Equal(t, "the cause", s.exitOf(b, "sleep 600 & wait", "--timeout", "1s").Cause, copywork.CauseTimeout)
		rig.Equal(t, "whether its child is left", strings.Contains(b.sh("ps -o args"), "sleep 600"), false)

		// Once the host has another folder at the path, the guest does not see it.
		testkit.Must(t, os.Rename(bound, bound+"-moved"))
		t.Cleanup(func() { _ = os.RemoveAll(bound + "-moved") })
		testkit.Must(t, os.Mkdir(bound, 0o777))
		s.Sluice("cp", "file", b.at("/data/")).Fails(1, copywork.MountBoundary)
	}, docker, podman)
}

func TestGVisorKeepsThePromises(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		bound := openDir(t)
		b := e.runUnderGVisor(t, "-v "+bound+":/data:rslave")
		s := serve(t, e.source(true, "/data")+"exec_any_user = true\n")
		// The race's swapper runs on the host, where it is many times faster than a guest of gVisor's can be.
		guest := guestProgram(t)
		conformance.Subject{
			Client:  s.Client(s.Config),
			Sandbox: b.name,
			Path:    "/data",
			Dir:     bound,
			Inside:  bound,
			Guest:   func(args ...string) *exec.Cmd { return rig.Command(guest, nil, args...) },
		}.Run(t)
		conformance.Commands{Rig: s.Rig, Sandbox: b.name}.Run(t)
	}, docker)
}

func TestAMountThatMayBePrivateIsRefused(t *testing.T) {
	t.Parallel()
	e := docker.ready(t)
	wrapRunsc(t, "/run/sandboxed", "--overlay2=all:memory")
	s := serve(t, e.source(true, "/outputs"))
	for runtime, flag := range map[string]string{"overlaid": "--overlay2", "cached": "--file-access-mounts"} {
		b := e.create(t, "--runtime "+runtime+" -v /outputs")
		s.Sluice("cp", "file", b.at("/outputs/")).Fails(1, copywork.Unsupported, flag)
	}
	// Neither this runtime's name nor Docker tells that it is gVisor, or which flags it has.
	b := e.run(t, "--runtime sandboxed -v /outputs")
	b.sh("echo private >/outputs/file")
	s.Sluice("cp", b.at("/outputs"), "out").Fails(1, copywork.Unsupported, "--overlay2=all:memory")
	s.Sluice("collect", b.name, "out").Fails(1, copywork.Unsupported, "--overlay2=all:memory")
	s.Sluice("ls", e.create(t, "--runtime kata -v /outputs").at("/outputs")).
		Fails(1, copywork.Unsupported, `type "single"`)
}

func TestAJobIsStagedBeforeGVisorStarts(t *testing.T) {
	t.Parallel()
	e := docker.ready(t)
	testkit.NeedProgram(t, "runsc")
	s := serve(t, e.source(false, "/inputs", "/outputs"))
	b := e.create(t, "--runtime runsc -v /inputs -v /outputs -- busy cp /inputs/file /outputs/copy")
	s.Sluice("stage", b.name, "file").OK()
	s.Sluice("ls", b.at("/etc")).Fails(1, copywork.Unsupported, "gVisor")
	b.do("start", "--attach")
	s.Sluice("collect", b.name, "results").OK()
	treetest.Holds(t, s.Path("results"), "copy=local")

	// Podman does not say which flags gVisor will get.
	p := podman.ready(t)
	runtime := testkit.TempDir(t) + "/runsc"
	wrapRunsc(t, runtime, "")
	s = serve(t, p.source(false, "/inputs"))
	s.Sluice("stage", p.create(t, "--runtime "+runtime+" -v /inputs").name, "file").Fails(1, copywork.NotRunning, "gVisor")
}

func TestAGuestCannotPassForGVisor(t *testing.T) {
	t.Parallel()
	e := docker.ready(t)
	s := serve(t, e.source(true))
	b := e.run(t, "-- busy /guest as runsc-sandbox idle")
	b.awaitReady()
	// This process has a gofer's name and flag, and the engine's monitor as its parent. If the agent believed it, the guest
	// would answer for gVisor, and so could keep its commands from being ended.
	gofer := rig.Launch(t, e.command("exec", b.id, "/guest", "as", "runsc-gofer", "idle", "--bundle", b.id))
	testkit.Eventually(t, "the false gofer runs", func() bool { return gofer.Stdout() != "" })
	s.Sluice("cp", "file", b.at("/")).OK()
}
