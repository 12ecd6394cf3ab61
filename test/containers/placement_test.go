//go:build containers

package containers

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/test/internal/rig"
)

// fails stands for an error that leaves the destination as it was.
const fails = "fails"

// placements is the table of docs/guides/copying.md. A row with a docker result is one of the
// differences that docs/operating/containers.md lists, and applies to both ways unless only is set.
var placements = []struct{ paths, before, sluice, docker, only string }{
	{paths: "f g", sluice: "g=F"},
	{paths: "f g", before: "g=old", sluice: "g=F"},
	{paths: "f g", before: "g=old twin=>g", sluice: "g=F twin=old"},
	{paths: "f x", before: "x/k=K", sluice: "x/f=F x/k=K"},
	{paths: "f x/", before: "x/", sluice: "x/f=F"},
	{paths: "f g/", before: "g=old", sluice: fails},
	{paths: "f x", before: "x/f/", sluice: fails},
	{paths: "f/ g", sluice: fails},
	{paths: "absent g", sluice: fails},
	{paths: "d x", sluice: "x/a=A x/s/b=B"},
	{paths: "d/ x/", sluice: "x/a=A x/s/b=B"},
	{paths: "d x", before: "x/", sluice: "x/d/a=A x/d/s/b=B"},
	{paths: "d x", before: "x/d/a=old x/d/s/k=K", sluice: "x/d/a=A x/d/s/b=B x/d/s/k=K"},
	{paths: "d/. x", sluice: "x/a=A x/s/b=B"},
	{paths: "d/. x", before: "x/a->k x/k=K", sluice: "x/a=A x/k=K x/s/b=B"},
	{paths: "d g", before: "g=old", sluice: fails},
	{paths: "d/. g", before: "g=old", sluice: fails},
	{paths: "links x", sluice: "x/in->a"},
	{paths: "f g", before: "g|", sluice: "g=F"},

	{paths: "f x/y/g", sluice: "x/y/g=F", docker: fails},
	{paths: "d x/y", sluice: "x/y/a=A x/y/s/b=B", docker: fails},
	{paths: "f x/", sluice: "x/f=F", docker: fails},
	{paths: "d/. x", before: "x/a=old x/s=S", sluice: fails, docker: "x/a=A x/s=S"},
	{paths: "f g", before: "g->k k=K", sluice: "g=F k=K", docker: "g->k k=F", only: "in"},
	{paths: "f via/g", before: "via->x x/", sluice: fails, docker: "via->x x/g=F", only: "in"},
	{paths: "link g", sluice: "g=F", docker: "g->f", only: "in"},
	{paths: "link g", sluice: fails, docker: "g->f", only: "out"},
	{paths: "via/a g", sluice: fails, docker: "g=A", only: "out"},
	{paths: "outward x", sluice: "x/", docker: "x/out->/etc/passwd", only: "out"},
	{paths: "special x", sluice: "x/", docker: "x/fifo|"},
}

func TestPlacementBesideDockerCp(t *testing.T) {
	t.Parallel()
	e := docker.ready(t)
	s, b := serve(t, e.source(false)), e.run(t, "--user app")
	root := b.root()
	for i, row := range placements {
		for _, way := range strings.Fields(cmp.Or(row.only, "in out")) {
			for tool, want := range map[string]string{"sluice": row.sluice, "docker": cmp.Or(row.docker, row.sluice)} {
				t.Run(fmt.Sprint(tool, " ", way, " ", row.paths, " on ", row.before), func(t *testing.T) {
					guest, local := fmt.Sprintf("/srv/%d-%s-%s/", i, way, tool), testkit.TempDir(t)+"/"
					testkit.Must(t, os.Mkdir(root+guest, 0o755))
					src, dst, _ := strings.Cut(row.paths, " ")
					from, to, args := local, root+guest, []string{"cp", local + src, b.at(guest + dst)}
					if way == "out" {
						from, to, args = to, from, []string{"cp", b.at(guest + src), local + dst}
					}
					treetest.Plant(
						t,
						from,
						"f=F",
						"d/a=A",
						"d/s/b=B",
						"link->f",
						"via->d",
						"links/in->a",
						"outward/out->/etc/passwd",
						"special/fifo|",
					)
					treetest.Plant(t, to, strings.Fields(row.before)...)
					before, cmd := testkit.Snap(t, to).Below(), s.Command(args...)
					if tool == "docker" {
						cmd = e.command(args...)
					}
					r := rig.Run(t, cmd)
					if want != fails {
						treetest.Holds(t, to[:len(to)-1], strings.Fields(want)...)
						return
					}
					after := testkit.Snap(t, to).Below()
					delete(before, "x") // staging in it moves its time
					delete(after, "x")
					testkit.Same(t, after, before)
					rig.Equal(t, "whether it failed", r.Exit != 0, true)
				})
			}
		}
	}

	// What a copy keeps differs too.
	testkit.Must(t, errors.Join(os.Chown(s.Path("file"), 55, 66), syscall.Chmod(s.Path("file"), 0o4755)))
	s.Sluice("cp", "file", b.at("/srv/sluice")).OK()
	e.do(t, "cp", s.Path("file"), b.at("/srv/docker"))
	rig.Equal(t, "the owners and modes", b.sh("echo $(stat -c %u:%g:%a /srv/sluice /srv/docker)"),
		"1234:2345:755 55:66:4755")
}
