package lifecycle

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/proxy"
	"example.com/sluice/test/internal/rig"
)

func TestMain(m *testing.M) {
	// These tests mostly wait for restarts and timeouts.
	rig.DefaultParallel(6)
	m.Run()
}

// fixture is a rig with crash points, and with a proxy on each hop.
type fixture struct {
	*rig.Rig
	api, link *proxy.Proxy
	client    *client.Client
}

type settings struct {
	// noProgress, if set, is that of the hub, the agent and the client.
	noProgress time.Duration
	agent      string
	// faults lets the test fail the daemons' system calls.
	faults bool
}

func start(t *testing.T, with settings) *fixture {
	t.Helper()
	var stall string
	if with.noProgress > 0 {
		stall = fmt.Sprintf("no_progress = %q\n", with.noProgress)
	}
	r := rig.Start(
		t,
		rig.Options{Crashpoints: true, Faults: with.faults, NoAgent: true, HubConfig: "\n[limits]\n" + stall},
	)
	s := &fixture{Rig: r, api: proxy.Start(t, r.APIAddress()), link: proxy.Start(t, r.Link)}
	r.SetUpAgent(testkit.TempDir(t), testkit.TempDir(t))
	r.Agent.Configure(fmt.Sprintf("hub = %q\n%s%s", s.link.Addr, stall, with.agent))
	r.Agent.Start()
	cfg := r.Config
	cfg.URL, cfg.NoProgress = "https://"+s.api.Addr, client.Duration(with.noProgress)
	s.client = r.Client(cfg)
	return s
}

// command prepares a command of sluice that goes through the proxy.
func (s *fixture) command(args ...string) *exec.Cmd {
	cmd := s.Command(args...)
	cmd.Env = append(cmd.Env, "SLUICE_URL=https://"+s.api.Addr)
	return cmd
}

// box is a sandbox, by its name and on the host's disk.
type box struct {
	name, dir string
	// mount is the guest's path of dir in a container. It is empty for a folder.
	mount string
}

func (s *fixture) newBox() box {
	name, dir := s.NewSandbox()
	return box{name: name, dir: dir}
}

func (b box) at(path string) client.Remote {
	return client.Remote{Sandbox: b.name, Path: b.mount + path}
}

// call is a call of the client that runs in the background.
type call struct {
	done    chan struct{}
	receipt copywork.Receipt
	err     error
}

func begin(do func() (copywork.Receipt, error)) *call {
	c := &call{done: make(chan struct{})}
	go func() {
		defer close(c.done)
		c.receipt, c.err = do()
	}()
	return c
}

func (c *call) ended() bool {
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}

func (c *call) wait(t *testing.T) (copywork.Receipt, error) {
	t.Helper()
	testkit.Eventually(t, "the call returns", c.ended)
	return c.receipt, c.err
}

func (c *call) succeeds(t *testing.T) copywork.Receipt {
	t.Helper()
	r, err := c.wait(t)
	testkit.Must(t, err)
	return r
}

// files maps the paths of regular files to their contents. A staging name is there
// too, whatever its type, so that litter makes two trees differ.
type files map[string]string

const stagingEntry = "(litter)"

func readFiles(t *testing.T, root string) files {
	t.Helper()
	found := files{}
	testkit.Must(t, filepath.WalkDir(root, func(path string, d fs.DirEntry, err error) error {
		var data []byte
		switch rel, _ := filepath.Rel(root, path); {
		case err != nil:
		case strings.HasPrefix(d.Name(), copywork.StagingPrefix):
			if found[rel] = stagingEntry; d.IsDir() {
				return fs.SkipDir
			}
		case !d.IsDir():
			data, err = os.ReadFile(path)
			found[rel] = string(data)
		}
		if errors.Is(err, fs.ErrNotExist) { // the agent may be tidying up
			return nil
		}
		return err
	}))
	return found
}

func (f files) write(t *testing.T, root string) string {
	t.Helper()
	for path, content := range f {
		testkit.WriteFile(t, filepath.Join(root, path), content)
	}
	return root
}

// visible leaves out the staging names.
func (f files) visible() files {
	shown := maps.Clone(f)
	maps.DeleteFunc(shown, func(_, content string) bool { return content == stagingEntry })
	return shown
}

// under returns the same files inside dir.
func (f files) under(dir string) files {
	moved := files{}
	for path, content := range f {
		moved[filepath.Join(dir, path)] = content
	}
	return moved
}

// with returns the files after a merge of others.
func (f files) with(others files) files {
	merged := files{}
	maps.Copy(merged, f)
	maps.Copy(merged, others)
	return merged
}

func (f files) String() string {
	var text strings.Builder
	for _, path := range slices.Sorted(maps.Keys(f)) {
		fmt.Fprintf(&text, "\n\t%s: %d bytes, %.24q", path, len(f[path]), f[path])
	}
	return text.String()
}

func requireFiles(t *testing.T, root string, want files) {
	t.Helper()
	if got := readFiles(t, root); !maps.Equal(got, want) {
		t.Fatalf("the disk has%v\nwant%v", got, want)
	}
}
