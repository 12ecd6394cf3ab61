package bundles

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/test/internal/proxy"
	"example.com/sluice/test/internal/rig"
)

const mib = 1 << 20

// large does not compress, and is large enough to go through the spool and to be cloned. It has no ">", which
// would make it a link in a layout.
var large = strings.ReplaceAll(testkit.NoiseString(1, mib+123), ">", "<")

// fixture is a rig whose agent serves metrics, and reaches the hub through a proxy that counts bytes.
type fixture struct {
	*rig.Rig
	t       *testing.T
	link    *proxy.Proxy
	metrics string
}

func start(t *testing.T, opts rig.Options) *fixture {
	t.Parallel()
	return startIn(t, opts, testkit.TempDir(t))
}

// startIn starts a fixture whose sandboxes are in a given directory.
func startIn(t *testing.T, opts rig.Options, sandboxes string) *fixture {
	opts.NoAgent = true
	r := rig.Start(t, opts)
	s := &fixture{Rig: r, t: t, link: proxy.Start(t, r.Link), metrics: "127.0.0.1:" + testkit.FreePort(t)}
	r.SetUpAgent(testkit.TempDir(t), sandboxes)
	s.configure(opts.AgentConfig)
	r.Agent.Start()
	return s
}

func (s *fixture) configure(settings string) {
	s.Agent.Configure(fmt.Sprintf("hub = %q\nmetrics_listen = %q\n%s", s.link.Addr, s.metrics, settings))
}

// plantTree makes the local directory "tree", with every kind of entry that a copy keeps, and returns its path.
func (s *fixture) plantTree() string {
	root := s.Path("tree")
	treetest.Plant(
		s.t,
		root,
		"a=A",
		"large="+large,
		"sub/b=B",
		"sub/empty=",
		"sub/hollow/",
		"link->sub/b",
		"caf\xe9=latin-1",
	)
	testkit.Must(s.t, os.Link(root+"/a", root+"/sub/a-again"))
	testkit.Must(s.t, os.Chmod(root+"/sub/b", 0o751))
	return root
}

// create makes a bundle, and returns its id.
func (s *fixture) create(args ...string) string {
	s.t.Helper()
	return s.Sluice(append([]string{"bundle", "create"}, args...)...).OK().Line()
}

// createFile makes a bundle of one file.
func (s *fixture) createFile(content string, flags ...string) string {
	s.t.Helper()
	testkit.WriteFile(s.t, s.Path("file"), content)
	return s.create(append(flags, "file")...)
}

// placeFile places a bundle of one file in the sandbox "box", and checks what has arrived.
func (s *fixture) placeFile(id, content string) {
	s.t.Helper()
	s.Sluice("bundle", "place", id, "box:/placed").OK()
	s.holds(s.Box+"/placed", content)
	testkit.Must(s.t, os.Remove(s.Box+"/placed"))
}

func (s *fixture) holds(path, content string) {
	s.t.Helper()
	if got := testkit.ReadFile(s.t, path); got != content {
		s.t.Errorf("%s has %d bytes that are not the %d expected", path, len(got), len(content))
	}
}

// sameContents compares what two directories hold.
func (s *fixture) sameContents(got, want string) {
	s.t.Helper()
	testkit.Same(s.t, testkit.Snap(s.t, got).Below(), testkit.Snap(s.t, want).Below())
}

// uses returns how often the cache has served a work in one way since the agent started.
func (s *fixture) uses(outcome string) int {
	_, rest, _ := strings.Cut(rig.Scrape(s.t, s.metrics), `sluice_agent_cache_uses_total{outcome="`+outcome+`"} `)
	line, _, _ := strings.Cut(rest, "\n")
	count, _ := strconv.Atoi(line) // A counter that is absent is zero.
	return count
}

func (s *fixture) cacheDir() string { return filepath.Join(s.Agent.StateDir, "cache") }

// entry returns the cache's directory for a bundle.
func (s *fixture) entry(id string) string { return filepath.Join(s.cacheDir(), "sluice-bundle-"+id) }

func names(t *testing.T, dir string) (names []string) {
	entries, err := os.ReadDir(dir)
	testkit.Must(t, err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func (s *fixture) awaitEmptySpool() {
	s.t.Helper()
	testkit.Eventually(s.t, "the spool is empty", func() bool { return len(names(s.t, s.HubDir+"/spool")) == 0 })
}

// overwrite changes some bytes of a file in place.
func overwrite(t *testing.T, path string, offset int64) {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	testkit.Must(t, err)
	_, err = file.WriteAt([]byte("overwritten"), offset)
	testkit.Must(t, errors.Join(err, file.Close()))
}
