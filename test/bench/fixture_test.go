package bench

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"example.com/sluice/client"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/proxy"
	"example.com/sluice/test/internal/rig"
)

// way is the direction of a copy, and side one of its ends.
type (
	way  string
	side bool
)

const (
	in, out      way  = "in", "out"
	local, guest side = false, true
)

func (w way) from() side { return w == out }
func (w way) to() side   { return w == in }

// ends marks the one of two paths that is remote.
func (w way) ends(src, dst string, remote func(string) string) []string {
	if w == in {
		return []string{src, remote(dst)}
	}
	return []string{remote(src), dst}
}

func bothWays(b *testing.B, run func(*testing.B, way)) {
	for _, w := range []way{in, out} {
		b.Run(string(w), func(b *testing.B) { run(b, w) })
	}
}

// fixture is a hub and an agent, and the client's way to them.
type fixture struct{ *rig.Rig }

func newFixture(b *testing.B) *fixture { return &fixture{rig.Start(b, rig.Options{})} }

// newSlowFixture puts line between client and hub, and another between hub and agent.
func newSlowFixture(b *testing.B, line proxy.Line) *fixture {
	r := rig.Start(b, rig.Options{NoAgent: true})
	r.SetUpAgent(testkit.TempDir(b), testkit.TempDir(b))
	r.Agent.Configure(fmt.Sprintf("hub = %q", proxy.StartSlow(b, r.Link, line).Addr))
	r.Agent.Start()
	r.Config.URL = "https://" + proxy.StartSlow(b, r.APIAddress(), line).Addr
	return &fixture{r}
}

// scratch makes a directory on one side.
func (s *fixture) scratch(b *testing.B, at side) string {
	dir, err := os.MkdirTemp(map[side]string{local: s.Dir, guest: s.Box}[at], "")
	testkit.Must(b, err)
	return dir
}

// remote names a path of this machine as the sandbox that it is in sees it.
func (s *fixture) remote(path string) client.Remote {
	sandbox, rest, _ := strings.Cut(strings.TrimPrefix(path, s.Agent.Sandboxes+"/"), "/")
	return client.Remote{Sandbox: sandbox, Path: "/" + rest}
}

func (s *fixture) command(verb string, w way, src, dst string) *exec.Cmd {
	ends := w.ends(src, dst, func(path string) string { return s.remote(path).String() })
	cmd := s.Command(append([]string{verb}, ends...)...)
	cmd.Env = append(cmd.Env, "SLUICE_URL="+s.Config.URL)
	return cmd
}

// sluice is the command, from its start to its exit.
func (s *fixture) sluice(verb string, w way) contender {
	return contender{
		name:  "sluice " + verb,
		exact: true,
		copy:  func(src, dst string) { rig.Run(s.T, s.command(verb, w, src, dst)).OK() },
	}
}

// cpu is the processor time of each party.
type cpu struct{ client, hub, agent time.Duration }

func (c cpu) String() string {
	if c == (cpu{}) {
		return ""
	}
	return number(c.client.Seconds()) + ", " + number(c.hub.Seconds()) + ", " + number(c.agent.Seconds())
}

func (c cpu) seconds() [3]float64 {
	return [3]float64{c.client.Seconds(), c.hub.Seconds(), c.agent.Seconds()}
}

type cost struct {
	wall time.Duration
	cpu
}

// measure counts as the client the commands that ended during do or, if there were
// none, this process.
func (s *fixture) measure(do func()) cost {
	daemon := func(p *rig.Process) time.Duration {
		const scheduled = 2 // CPUCLOCK_SCHED
		var ts unix.Timespec
		testkit.Must(s.T, unix.ClockGettime(int32(^p.PID()<<3|scheduled), &ts))
		return time.Duration(ts.Nano())
	}
	usage := func(who int) time.Duration {
		var u syscall.Rusage
		testkit.Must(s.T, syscall.Getrusage(who, &u))
		return time.Duration(u.Utime.Nano() + u.Stime.Nano())
	}
	hub := daemon(s.Hub)
	agent := daemon(s.Agent.Process)
	self := usage(syscall.RUSAGE_SELF)
	children := usage(syscall.RUSAGE_CHILDREN)
	began := time.Now()
	do()
	c := cost{
		time.Since(began),
		cpu{usage(syscall.RUSAGE_CHILDREN) - children, daemon(s.Hub) - hub, daemon(s.Agent.Process) - agent},
	}
	if c.client == 0 {
		c.client = usage(syscall.RUSAGE_SELF) - self
	}
	return c
}

// memory returns a field of a process's status in MiB, or 0 if it has just ended.
func memory(p *rig.Process, field string) float64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))
	found := regexp.MustCompile(field + `:\s*(\d+) kB`).FindSubmatch(status)
	if found == nil {
		return 0
	}
	kib, _ := strconv.ParseFloat(string(found[1]), 64)
	return kib / 1024
}

const residentNow, residentPeak = "VmRSS", "VmHWM"

func (s *fixture) randomFile(b *testing.B, at side, size int64) string {
	f, err := os.Create(filepath.Join(s.scratch(b, at), "source"))
	testkit.Must(b, err)
	_, err = io.CopyN(f, testkit.Noise(1), size)
	testkit.Must(b, err)
	testkit.Must(b, f.Close())
	return f.Name()
}

// goTree copies the source of Go's standard library to one side.
func (s *fixture) goTree(b *testing.B, at side) string {
	root := rig.Run(b, rig.Command("go", nil, "env", "GOROOT")).OK().Line()
	tree := filepath.Join(s.scratch(b, at), "source")
	rig.Run(b, rig.Command("cp", nil, "-a", root+"/src/.", tree)).OK()
	return tree
}

const entriesPerDir = 1000

// growTree makes directories of files, of which every tenth has 1 KiB and the rest nothing.
func growTree(b *testing.B, root string, entries int) {
	content := []byte(testkit.NoiseString(1, 1<<10))
	for i := range entries {
		dir := filepath.Join(root, fmt.Sprintf("dir-%04d", i/entriesPerDir))
		switch file := filepath.Join(dir, fmt.Sprintf("file-%07d.txt", i)); {
		case i%entriesPerDir == 0:
			testkit.Must(b, os.MkdirAll(dir, 0o755))
		case i%10 == 1:
			testkit.Must(b, os.WriteFile(file, content, 0o644))
		default:
			testkit.Must(b, os.WriteFile(file, nil, 0o644))
		}
	}
}
