//go:build containers

package containers

import (
	"os"
	"slices"
	"strings"
	"testing"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/test/internal/rig"
)

func TestOnlyLabeledContainersAreSandboxes(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s, spec := serve(t, e.source(false, "/data")), "-v /data"
		shown, hidden := e.create(t, spec), e.create(t, "--label sluice=off "+spec)
		for _, name := range []string{shown.name, shown.id, shown.id[:12]} {
			s.Sluice("stat", name+":/data").OK()
		}
		for _, name := range []string{hidden.name, hidden.id, shown.id[:11], "a", "absent"} {
			s.Sluice("stat", name+":/data").Fails(1, copywork.SandboxNotFound)
		}
		listed := map[string]client.Sandbox{}
		for found, err := range s.Client(s.Config).Sandboxes(t.Context()) {
			testkit.Must(t, err)
			listed[found.Name] = found
		}
		rig.Equal(t, "the listed sandbox", listed[shown.name],
			client.Sandbox{Name: shown.name, Provider: "host", Source: "docker", Incarnation: shown.id, State: "stopped"})
		rig.Equal(t, "the other", listed[hidden.name], client.Sandbox{})
	}, docker, podman)
}

func TestCreateStageStartExitCollect(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s := serve(t, e.source(false, "/inputs", "/job/outputs"))
		b := e.create(t, "--user 1000:1000 -v /inputs -v /job/outputs -- busy sh /inputs/job.sh")
		testkit.WriteFile(
			t,
			s.Path("job.sh"),
			"set -e; stat -c %u:%g /inputs/file >/job/outputs/sub/owner; cat /inputs/file >/job/outputs/sub/copy; "+
				"ln -s /etc/passwd /job/outputs/sub/link",
		)
		s.Sluice("stage", b.name, "job.sh", "file").OK()
		s.Sluice("mkdir", b.at("/job/outputs/sub")).OK()
		b.do("start", "--attach")
		rig.Equal(t, "the skips", strings.Join(s.skips("collect", b.name, "out", "--dir", "/job/outputs"), " "),
			"sub/link:symlink")
		treetest.Holds(t, s.Path("out"), "sub/owner=1000:1000\n", "sub/copy=local")

		if e.podman && !e.rootless {
			s.Sluice("cp", "file", b.at("/srv/new/")).OK()
			s.holds(b.at("/srv/from-image/file"), "from the image")
			s.holds(b.at("/srv/new/file"), "local")
			testkit.Eventually(
				t,
				"Podman has unmounted it",
				func() bool { return !strings.Contains(e.do(t, "mount", "--no-trunc"), b.id) },
			)
		} else {
			for _, args := range [][]string{{"cat", b.at("/etc/passwd")}, {"ls", b.at("/")}, {"cp", "file", b.at("/job/")},
				{"collect", b.name, "out"}} {
				s.Sluice(args...).Fails(1, copywork.NotRunning, "Start it")
			}
		}
		b.do("rm", "--volumes")
	}, docker, remapped, podman, rootless)
}

func TestAnImageWithoutAShell(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s, b := serve(t, e.source(false)), e.run(t, "--user 1000 -- bare /guest idle")
		treetest.Plant(t, s.Dir, "tree/a=A", "tree/s/b=B")
		s.Sluice("cp", "tree", b.at("/new/tree")).OK()
		s.Sluice("cp", b.at("/new"), "back").OK()
		treetest.Holds(t, s.Path("back"), "tree/a=A", "tree/s/b=B")
	}, docker, podman)
}

func (s fixture) ownerOf(remote string) copywork.Owner {
	entry := rig.Decode[copywork.Entry](s.T, s.Sluice("stat", "--json", remote).OK().Stdout)
	return copywork.Owner{UID: entry.UID, GID: entry.GID}
}

func TestFilesBelongToTheContainersUser(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s := serve(t, e.source(false, "/data"))
		for user, want := range map[string]copywork.Owner{"1234": {UID: 1234, GID: 2345}, "77": {UID: 77},
			"app:staff": {UID: 1234, GID: 50}} {
			b := e.create(t, "-v /data --user "+user)
			s.Sluice("cp", "file", b.at("/data")).OK()
			rig.Equal(t, "the owner for "+user, s.ownerOf(b.at("/data/file")), want)
		}
		s.Sluice("cp", "file", e.create(t, "-v /data --user absent").at("/data")).
			Fails(1, copywork.InvalidRequest, `"absent"`, "--owner")

		// The accounts are the guest's to spoil.
		b := e.run(t, "--user app")
		passwd := b.root() + "/etc/passwd"
		for cause, spoil := range map[string]func() error{
			"symlink": func() error { return os.Symlink("/etc/passwd", passwd) },
			"limit of 10485": func() error {
				return os.WriteFile(passwd, []byte("app:x:1:1::/:\n"+strings.Repeat("#", 1<<20)),
					0o644)
			},
		} {
			testkit.Must(t, os.Remove(passwd))
			testkit.Must(t, spoil())
			s.Sluice("cp", "file", b.at("/srv")).Fails(1, copywork.InvalidRequest, cause)
		}
		s.Sluice("cp", "--owner", "5:6", "file", b.at("/srv")).OK()
		s.holds(b.at("/srv/file"), "local")
	}, docker, podman)
}

func TestAContainersOwnUserNamespace(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s, spec := serve(t, e.source(false, "/data")), "--uidmap 0:700000:2000 --gidmap 0:800000:3000"
		if e.rootless {
			spec = "--userns keep-id"
		}
		b := e.create(t, spec+" --user 1000:1001 -v /data")
		s.Sluice("cp", "file", b.at("/data/before")).OK()
		b.do("start")
		s.Sluice("cp", "file", b.at("/data/after")).OK()
		s.Sluice("cp", "file", b.at("/srv/root")).OK()
		rig.Equal(t, "the owners", b.sh("echo $(stat -c %u:%g /data/before /data/after /srv/root)"),
			"1000:1001 1000:1001 1000:1001")
		s.Sluice("cp", "--owner", "99999:1", "file", b.at("/data/far")).
			Fails(1, copywork.PermissionDenied, "namespace has no such id")
	}, podman, rootless)
}

func TestDirectoriesOfTheImage(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s, b := serve(t, e.source(false)), e.run(t, "")
		treetest.Plant(t, s.Dir, "tree/from-image/new=N")
		s.Sluice("cp", "tree/.", b.at("/srv")).OK()
		treetest.Holds(t, b.root()+"/srv", "from-image/file=from the image", "from-image/new=N")
		// An overlay moves such a directory only with redirect_dir.
		for _, args := range [][]string{{"cp", "--replace", "tree/.", b.at("/srv")}, {"mv", b.at("/bin"), b.at("/moved")}} {
			if r := s.Sluice(args...); r.Exit != 0 {
				r.Fails(1, copywork.Unsupported)
				s.holds(b.at("/srv/from-image/file"), "from the image")
			}
		}
		s.Sluice("rm", b.at("/guest")).OK()
		s.Sluice("rm", "-r", b.at("/srv")).OK()
		absent(t, b.root()+"/srv")
		rig.Equal(t, "whether staging names are left", slices.ContainsFunc(namesIn(t, b.root()), isStaging), false)
	}, docker, podman)
}

func isStaging(name string) bool { return strings.HasPrefix(name, copywork.StagingPrefix) }

func namesIn(t *testing.T, dir string) (names []string) {
	entries, err := os.ReadDir(dir)
	testkit.Must(t, err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

// midCopy runs a copy in, and does something once all of it is staged.
func (s fixture) midCopy(remote string, do func()) rig.Result {
	s.Arm(s.T, "agent.staged")
	cp := rig.Launch(s.T, s.Command("cp", "file", remote))
	s.AwaitStep(s.T, "agent.staged")
	do()
	s.Release("agent.staged")
	return cp.Wait()
}

func TestAChangeInMidCopyRedirectsNothing(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s, b := serve(t, e.source(false, "/data")), e.run(t, "-v /data")
		restart := func() { b.do("restart", "--time", "0") }
		s.midCopy(b.at("/srv/file"), restart).Fails(75, copywork.SourceChanged, "restarted")
		rig.Equal(t, "what /srv has", b.sh("ls -A /srv"), "from-image")
		s.midCopy(b.at("/data/file"), restart).OK()
		rig.Equal(t, "the file in the volume", b.sh("cat /data/file"), "local")
		s.midCopy(b.at("/srv/file"), func() { b.do("stop", "--time", "0") }).Fails(1, copywork.NotRunning, "stopped while")

		// The removal must succeed while the agent holds the root, be it pinned or borrowed.
		for _, running := range []bool{false, true} {
			var next *box
			path := map[bool]string{true: "/srv/file", false: "/data/file"}[running || e.podman]
			s.midCopy(b.at(path), func() {
				_ = e.command("kill", b.id).Run()
				b.do("rm", "--force", "--volumes")
				next = e.run(t, "-v /data")
				e.do(t, "rename", next.id, b.name)
			}).Fails(1, copywork.SandboxNotFound, "removed or replaced")
			rig.Equal(t, "what its successor has", next.sh("echo $(ls -A /data) $(ls -A /srv)"), "from-image")
			next.name = b.name
			b = next
		}
	}, docker, podman)
}
