package confinement

import (
	"archive/tar"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/testkit/hostile"
	"example.com/sluice/test/internal/rig"
)

// onTheirDirectory has the commands that meet a tree at /top/dir while they act on /top.
var onTheirDirectory = []command{
	cli("cp BOX:PATH OUT", answers{leased: copywork.Busy}),
	cli("collect BOX OUT --dir PATH", asSkip),
	route("GET archive?path=PATH", answers{leased: copywork.Busy}),
	route("GET list?recursive=true&path=PATH", asSkip),
	route("GET search?pattern=.&path=PATH", asSkip),
	route("PUT archive?path=PATH", asDir),
	route("PUT archive?replace=true&path=PATH", asItself),
	route("DELETE file?recursive=true&path=PATH", asItself),
}

// takesPathAway matches the commands that remove or move their path.
var takesPathAway = regexp.MustCompile(`^(rm |mv BOX:PATH|DELETE |POST move.*path=PATH)`)

func TestHostileGuest(t *testing.T) {
	t.Parallel()
	s := start(t)
	s.badPaths() // alone, since it stops the agent
	s.meetAll(hostile.Ordinary())
	s.run("a link as any parent, or before a slash", (*fixture).linkAnywhere)
	s.run("the error names the link and its target", (*fixture).linkIsNamed)
	s.run("hostile tars", (*fixture).hostileTars)
	s.run("a link is no sandbox", (*fixture).linkIsNoSandbox)
}

func TestHostileGuestWithMountsAndDevices(t *testing.T) {
	t.Parallel()
	testkit.InMountNamespace(t, func() { start(t).meetAll(hostile.Privileged()) })
}

// run starts a parallel subtest on the same rig, with canaries of its own.
func (s *fixture) run(name string, test func(*fixture)) {
	own := *s
	s.t.Run(name, func(t *testing.T) {
		t.Parallel()
		own.t, own.host = t, hostile.NewHost(t)
		test(&own)
	})
}

var sandboxes atomic.Int64

// sandbox makes a new sandbox, and returns its name and directory.
func (s *fixture) sandbox() (name, root string) {
	name = fmt.Sprint("box", sandboxes.Add(1))
	root = filepath.Join(s.Agent.Sandboxes, name)
	testkit.WriteFile(s.t, root+"/other", "other")
	return name, root
}

// meet plants tree in a new sandbox, and runs c on path.
func (s *fixture) meet(c command, tree hostile.Tree, planted, path string, want copywork.Code) outcome {
	s.t.Helper()
	box, root := s.sandbox()
	tree.Plant(s.t, s.host, root+planted)
	got := c.run(s, box, path)
	if seen := s.host.Touched(); got.code != want || len(seen) > 0 || strings.Contains(got.output, hostile.Secret) {
		s.t.Errorf("%s on %s, with a %s at %s: got %q, want %q; touched %q\n%s", c.name, path, tree.Name, planted, got.code,
			want, seen, got.output)
	}
	return got
}

func (s *fixture) meetAll(trees []hostile.Tree) {
	plain := s.plainAnswers()
	for _, tree := range trees {
		s.run(tree.Name+", following links", func(s *fixture) { s.meetFollowing(tree, plain) })
		s.run(tree.Name, func(s *fixture) { s.meetEverywhere(tree) })
	}
}

func (s *fixture) meetEverywhere(tree hostile.Tree) {
	for _, c := range slices.Concat(programs, routes) {
		s.meet(c, tree, "/top/dir", "/top/dir", c.want.on(tree))
	}
	// The routes make every kind of work, and cost no process each.
	for _, c := range routes {
		s.meet(c, tree, "/top/dir", "/top/dir/file", asDir.on(tree))
	}
	for _, c := range onTheirDirectory {
		s.meet(c, tree, "/top/dir", "/top", c.want.on(tree))
	}
	s.meet(cli("stage BOX file", asDir), tree, "/inputs", "", asDir.on(tree))
	if got := s.meet(cli("collect BOX OUT", asSkip), tree, "/outputs", "", ""); !strings.Contains(got.output, "skipped") {
		s.t.Errorf("as /outputs it was passed over in silence:\n%s", got.output)
	}
	if tree.Kind == hostile.Special {
		s.localSpecial(tree)
	}
}

func (s *fixture) linkAnywhere() {
	for _, c := range slices.Concat(programs, routes) {
		want := copywork.Symlink
		if c.want == asSkip {
			want = ""
		}
		for _, planted := range []string{"/dir", "/dir/dir"} {
			s.meet(c, hostile.LinkToDir, planted, "/dir/dir/file", want)
		}
		if c.name == "ticket put BOX:PATH" {
			want = copywork.IsADirectory // the hub sees that no file can have such a path
		}
		// To the kernel, either ending is a reason to follow the link.
		s.meet(c, hostile.LinkToDir, "/dir", "/dir/", want)
		if takesPathAway.MatchString(c.name) {
			want = copywork.InvalidPath // these take no contents
		}
		s.meet(c, hostile.LinkToDir, "/dir", "/dir/.", want)
	}
}

func (s *fixture) linkIsNamed() {
	got := s.meet(cli("cat BOX:PATH", asFile), hostile.LinkToDir, "/outputs", "/outputs/file", copywork.Symlink)
	if want := fmt.Sprintf("/outputs is a symlink to %q", s.host.Dir); !strings.Contains(got.output, want) {
		s.t.Errorf("%q lacks %q", got.output, want)
	}
}

func (s *fixture) badPaths() {
	box, root := s.sandbox()
	refused := func(name, path string, got outcome) {
		if got.code != copywork.InvalidPath {
			s.t.Errorf("%s on %q: %+v", name, path, got)
		}
		s.host.Untouched(s.t, got.output)
	}
	paths := s.host.BadPaths(root)
	for _, c := range programs {
		for _, path := range []string{paths[1], `dir\..\..\file`} {
			refused(c.name, path, c.run(s, box, path))
		}
	}
	// The hub does not count on the client to have checked. With the agent gone, a
	// refusal can be only the hub's own.
	s.Agent.Stop()
	defer s.Agent.Start()
	for _, path := range paths {
		for _, c := range routes {
			refused(c.name, path, c.run(s, box, path))
		}
		quoted, _ := json.Marshal(path)
		for _, post := range [][2]string{
			{"tickets", `"direction": "out", "path": %s`},
			{"work", `"request": {"kind": "out", "path": %s}`},
			{"work", `"request": {"kind": "move", "path": "/other", "to": %s}`},
			{"work", `"request": {"kind": "in", "path": "/", "shape": {"format": "file"}, "placement": {"name": %s}}`},
		} {
			body := fmt.Sprintf(`{"sandbox": %q, `+post[1]+`}`, box, quoted)
			refused(body, path, s.request(http.MethodPost, s.URL+"/v1/"+post[0], s.Config.Key, []byte(body)))
		}
	}
}

// escapingTars returns tars that would reach the host if they were unpacked
// carelessly in the directory root.
func escapingTars(t *testing.T, host *hostile.Host, root string) map[string][]byte {
	up, err := filepath.Rel(root, host.Dir)
	testkit.Must(t, err)
	tars := map[string][]byte{}
	for name, headers := range map[string][]tar.Header{
		"..":                             {file(up + "/file")},
		"../ for each level of staging":  {file("../" + up + "/file")},
		`..\`:                            {file(`..\file`)},
		"absolute name":                  {file(host.Dir + "/file")},
		"below its own link":             {symlink("link", host.Dir), file("link/file")},
		"below its own relative link":    {symlink("link", "../"+up), file("link/file")},
		"below a chain of its own links": {symlink("here", "."), symlink("link", "here/../../"+up), file("link/file")},
		"over its own link":              {symlink("link", host.Dir+"/file"), file("link")},
		"a directory over its own link":  {symlink("link", host.Dir), dir("link"), file("link/file")},
		"a link over its own directory":  {dir("link"), symlink("link", host.Dir), file("link/file")},
		"absolute hard link":             {hardLink("link", host.Dir+"/file"), file("link")},
		"relative hard link":             {hardLink("link", "../"+up+"/file"), file("link")},
		"hard link through its own link": {symlink("link", host.Dir), hardLink("hard", "link/file")},
		"hard link to its own link":      {symlink("link", host.Dir+"/file"), hardLink("hard", "link"), file("hard")},
	} {
		tars[name] = tarOf(t, headers...)
	}
	return tars
}

func (s *fixture) hostileTars() {
	for name, archive := range escapingTars(s.t, s.host, s.Box) {
		box, _ := s.sandbox()
		s.archive = archive
		got := route("PUT archive?path=PATH", asDir).run(s, box, "/")
		if seen := s.host.Touched(); len(seen) > 0 || got.code == copywork.Internal {
			s.t.Errorf("%s: %+v; touched %q", name, got, seen)
		}
	}
}

func (s *fixture) linkIsNoSandbox() {
	hostile.LinkToDir.Plant(s.t, s.host, s.Agent.Sandboxes+"/linked")
	for _, c := range routes {
		if got := c.run(s, "linked", "/file"); got.code != copywork.SandboxNotFound {
			s.t.Errorf("%s: %+v", c.name, got)
		}
	}
	s.host.Untouched(s.t)
}

func (s *fixture) localSpecial(tree hostile.Tree) {
	local := testkit.TempDir(s.t)
	tree.Plant(s.t, s.host, local+"/special")
	testkit.Must(s.t, os.Symlink("special", local+"/link"))
	box, _ := s.sandbox()
	rig.Run(s.t, s.Command("cp", local+"/special", box+":/")).Fails(1, copywork.NotRegular)
	rig.Run(s.t, s.Command("stage", box, local+"/link")).Fails(1, copywork.NotRegular)
	skips := skipsOf(rig.Run(s.t, s.Command("cp", "--json", local+"/.", box+":/")))
	if skips["special"] != copywork.NotRegular {
		s.t.Errorf("inside a local tree, the skips are %v", skips)
	}
	s.host.Untouched(s.t)
}
