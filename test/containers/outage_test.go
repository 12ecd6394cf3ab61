//go:build containers

package containers

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/test/internal/rig"
)

// besideAFolder serves an engine of the test's own, which it may stop, and the folder "box".
func besideAFolder(t *testing.T, e *engine, settings string) fixture {
	t.Parallel()
	e.ready(t)
	boxes := testkit.TempDir(t)
	treetest.Plant(t, boxes, "box/")
	return serve(t, fmt.Sprintf("%s\n%s[[source]]\ntype = \"dir\"\npath = %q\n", settings, e.source(true, "/data"), boxes))
}

func (s fixture) folderWorks() {
	s.T.Helper()
	s.Sluice("cp", "file", "box:/").OK()
	s.holds("box:/file", "local")
}

func (s fixture) stateOf(id string) copywork.State {
	return s.Sluice("work", "show", "--json", id).OK().Receipt().State
}

func TestAnEngineThatIsDown(t *testing.T) {
	e, data := &engine{name: "docker-down"}, openDir(t)
	s := besideAFolder(t, e, "slots = 1")
	b := e.create(t, "-v "+data+":/data")
	doctor := func() string {
		return rig.Run(t, s.Daemon("sluice-agent", "doctor", "--config", s.Agent.ConfigFile)).Stdout
	}
	if got := doctor(); !strings.Contains(got, "1 sandbox with the label sluice=on") {
		t.Errorf("the doctor says:\n%s", got)
	}

	// One work has committed to its plan, and two are staged behind it, by name and by id.
	s.Arm(t, "agent.planned")
	var works []string
	for i, name := range []string{b.name, b.id, b.name} {
		testkit.WriteFile(t, s.Path("version"), fmt.Sprint(i))
		works = append(works, s.Sluice("cp", "--detach", "--json", "version", name+":/data/").OK().Receipt().ID)
		s.AwaitStep(t, "agent.planned")
	}
	s.Agent.Kill()
	s.Release("agent.planned")
	e.stop(t)
	s.Agent.Start()

	s.folderWorks()
	s.Sluice("cat", b.at("/data/version")).Fails(75, copywork.Busy, e.socket(), "is down")
	rig.Equal(t, "whether the folder is listed", strings.Contains(s.Sluice("sandbox", "ls").OK().Stdout, "box"), true)
	if got := doctor(); !strings.Contains(got, e.socket()+" is down") {
		t.Errorf("the doctor says:\n%s", got)
	}
	for _, id := range works {
		rig.Equal(t, "the state of a work", s.stateOf(id), copywork.StateStaged)
	}
	s.Agent.Stop().OK()
	s.Agent.Start()

	e.start(t)
	s.holds(b.at("/data/version"), "2")
	for _, id := range works {
		rig.Equal(t, "the state of a work", s.stateOf(id), copywork.StateDone)
	}

	// Staged work also outlasts an engine that goes while it runs.
	s.Arm(t, "agent.staged")
	id := s.Sluice("cp", "--detach", "--json", "file", b.at("/data/")).OK().Receipt().ID
	s.AwaitStep(t, "agent.staged")
	e.stop(t)
	s.Release("agent.staged")
	s.folderWorks() // so it has given up the one slot
	e.start(t)
	s.Sluice("work", "wait", id).OK()
	treetest.Holds(t, data, "version=2", "file=local")
}

func TestAnEngineThatHangs(t *testing.T) {
	e := &engine{name: "podman-hung", podman: true}
	s := besideAFolder(t, e, "")
	b := e.create(t, "-v /data")
	s.Sluice("cp", "file", b.at("/data")).OK()
	rig.Pause(t, e.daemon.Process)
	waiting := rig.Launch(t, s.Command("cat", b.at("/data/file")))
	var open []copywork.Receipt
	testkit.Eventually(t, "the work waits for the engine", func() bool {
		open = rig.Decode[[]copywork.Receipt](t, s.Sluice("work", "ls", "--open", "--json").OK().Stdout)
		return len(open) == 1 && open[0].WaitingFor != nil && open[0].WaitingFor.Reason == copywork.WaitEngine
	})
	rig.Contains(t, s.Sluice("work", "show", open[0].ID).OK().Stdout, open[0].WaitingFor.String())
	s.folderWorks()
	rig.Equal(t, "whether the folder had to wait for the container's work", waiting.Exited(), false)
	waiting.Wait().Fails(75, copywork.Timeout, "does not answer")
	rig.Equal(t, "whether the folder is listed", strings.Contains(s.Sluice("sandbox", "ls").OK().Stdout, "box"), true)
	s.Agent.Stop().OK()

	s.Agent.Start()
	testkit.Must(t, e.daemon.Process.Signal(syscall.SIGCONT))
	s.holds(b.at("/data/file"), "local")
}

// Here the mount that hangs is the host's, and listed, so the agent does enter it.
func TestAListedMountThatHangs(t *testing.T) {
	t.Parallel()
	e, dir := docker.ready(t), testkit.TempDir(t)
	treetest.Plant(t, dir, "lower/", "upper/", "work/", "mount/")
	server := rig.Launch(t, rig.Command(testkit.NeedProgram(t, "fuse-overlayfs"), nil, "-f", "-o",
		fmt.Sprintf("timeout=0,lowerdir=%[1]s/lower,upperdir=%[1]s/upper,workdir=%[1]s/work", dir), dir+"/mount"))
	testkit.Eventually(
		t,
		"it is mounted",
		func() bool { return strings.Contains(testkit.ReadFile(t, "/proc/self/mounts"), dir+"/mount") },
	)
	t.Cleanup(func() { _ = syscall.Unmount(dir+"/mount", syscall.MNT_DETACH) })
	s := serve(t, "slots = 4\n"+e.source(false, "/data"))
	b, other := e.run(t, "-v "+dir+"/mount:/data"), e.run(t, "")

	s.Arm(t, "agent.staged")
	first := rig.Launch(t, s.Command("cp", "file", b.at("/data")))
	s.AwaitStep(t, "agent.staged")
	server.Pause()
	defer server.Signal(syscall.SIGCONT)
	s.Release("agent.staged")
	const flood, bound = 40, 1 + 4 // the copy, and the openings of one sandbox
	c := s.Client(s.Config)
	for range flood {
		go func() { _, _ = c.Stat(t.Context(), client.Remote{Sandbox: b.name, Path: "/data/file"}) }()
	}
	testkit.Eventually(
		t,
		"all the works are at the hub",
		func() bool { return strings.Count(s.Sluice("work", "ls").OK().Stdout, b.name) > flood },
	)
	s.Sluice("cp", "file", other.at("/")).OK()
	s.holds(other.at("/file"), "local")

	first.Signal(os.Interrupt)
	first.Wait().Fails(1, copywork.Canceled)
	stuck := threadsInFUSE(t, s.Agent.PID())
	if len(stuck) == 0 || len(stuck) > bound {
		t.Errorf("%d threads wait for the mount, want 1 to %d", len(stuck), bound)
	}
	if slices.Contains(stuck, strconv.Itoa(s.Agent.PID())) {
		t.Fatal("the main thread waits for the mount, so the agent would not see SIGTERM")
	}
	// The kernel keeps a thread whose request the server took just before it stopped, and
	// with it what is left of the process.
	s.Agent.Signal(syscall.SIGTERM)
	testkit.Eventually(t, "the agent has exited", func() bool {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.Agent.PID()))
		return err != nil || strings.Contains(string(status), "(zombie)")
	})
	server.Signal(syscall.SIGCONT)
	s.Agent.Wait().OK()
	absent(t, dir+"/upper/file")
}

func threadsInFUSE(t *testing.T, pid int) (ids []string) {
	tasks := fmt.Sprintf("/proc/%d/task/", pid)
	for _, task := range namesIn(t, tasks) {
		wchan, _ := os.ReadFile(tasks + task + "/wchan")
		if strings.Contains(string(wchan), "request_wait") || strings.Contains(string(wchan), "fuse") {
			ids = append(ids, task)
		}
	}
	return ids
}
