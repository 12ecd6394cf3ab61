//go:build containers

package containers

import (
	"os"
	"slices"
	"strings"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/testkit/hostile"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/test/internal/rig"
)

// inBothStates runs test before the container's start, and after.
func (b *box) inBothStates(test func()) {
	test()
	b.do("start")
	test()
}

func TestOnlyListedMountsAreEntered(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		host, data, inner := hostile.NewHost(t), openDir(t), openDir(t)
		treetest.Plant(t, data, "own=O", "unlisted/under=U", "inner/under=U", "tmp/under=U")
		treetest.Plant(t, inner, "deep=D")
		s := serve(t, e.source(false, "/data", "/data/inner", "/secret/dir"))
		b := e.create(
			t,
			"--tmpfs /data/tmp -v "+strings.Join(
				[]string{
					data + ":/data",
					inner + ":/data/inner",
					host.Dir + ":/data/unlisted",
					host.Dir + ":/secret",
					inner + ":/secret/dir",
				},
				" -v ",
			),
		)
		b.inBothStates(func() {
			host.Touched() // by the engine
			for _, path := range strings.Fields("/secret/file /secret/dir/deep /data/unlisted/file /data/unlisted/under /data/tmp/under /proc/1/environ /sys/kernel/x /dev/null") {
				s.Sluice("cat", b.at(path)).Fails(1, copywork.MountBoundary)
				s.Sluice("cp", "file", b.at(path)).Fails(1, copywork.MountBoundary)
			}
			out := testkit.TempDir(t)
			rig.Equal(t, "the skips", strings.Join(s.skips("cp", b.at("/data/."), out), " "),
				"tmp:mount_boundary unlisted:mount_boundary")
			treetest.Holds(t, out, "own=O", "inner/deep=D")

			// No change takes a mount point away, or spans two filesystems.
			treetest.Plant(t, out, "first=F", "inner/new=N")
			for _, args := range [][]string{
				{"rm", "-r", b.at("/data/inner")}, {"mv", b.at("/data/inner"), b.at("/data/moved")},
				{"mv", b.at("/data/own"), b.at("/data/inner/")},
				{"cp", "--replace", out + "/.", b.at("/data/inner")}, {"cp", out + "/.", b.at("/data")},
			} {
				s.Sluice(args...).Fails(1, copywork.MountBoundary)
			}
			treetest.Holds(t, data, "own=O", "unlisted/under=U", "inner/under=U", "tmp/under=U")
			treetest.Holds(t, inner, "deep=D")
			host.Untouched(t)
		})
		skips := s.skips("cp", "--exclude", "bin", "--exclude", "guest", b.at("/"), "all")
		for _, name := range []string{"proc", "sys", "dev", "secret"} {
			rig.Equal(t, "whether "+name+" is skipped", slices.Contains(skips, name+":mount_boundary"), true)
		}
	}, docker, podman)
}

func TestARefusedHostSideStaysRefused(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s, keys := serve(t, e.source(false, "/state", "/keys", "/engine", "/disguised")), testkit.TempDir(t)+"/.ssh"
		testkit.WriteFile(t, keys+"/id", "key")
		treetest.Plant(t, e.dir()+"/data", "own/file=engine's")
		volume := e.do(t, "volume", "create", "--opt", "type=none", "--opt", "o=bind", "--opt", "device="+keys)
		b := e.create(
			t,
			"-v "+s.Agent.StateDir+":/state:ro -v "+keys+":/keys -v "+e.dir()+"/data/own:/engine -v "+volume+":/disguised",
		)
		b.inBothStates(func() {
			for path, why := range map[string]string{"/state": "own state", "/keys": "credentials", "/engine": "engine's data",
				"/disguised": "credentials"} {
				s.Sluice("ls", b.at(path)).Fails(1, copywork.MountBoundary, why)
			}
		})
	}, docker, podman)
}

func TestReadOnlyStaysReadOnly(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s, data := serve(t, e.source(false, "/data", "/data/tmp", "/tmp")), openDir(t)
		treetest.Plant(t, data, "d/kept=K", "tmp/")
		b := e.create(t, "--read-only --tmpfs /tmp --tmpfs /data/tmp -v "+data+":/data:ro")
		b.inBothStates(func() {
			for _, args := range [][]string{{"cp", "file", b.at("/data")}, {"cp", data + "/d", b.at("/data")},
				{"rm", b.at("/data/d/kept")}, {"mkdir", b.at("/data/new")}, {"mv", b.at("/data/d"), b.at("/data/e")}} {
				s.Sluice(args...).Fails(1, copywork.ReadOnly)
			}
			s.holds(b.at("/data/d/kept"), "K")
			treetest.Holds(t, data, "d/kept=K", "tmp/")
		})
		s.Sluice("cp", "file", b.at("/srv")).Fails(1, copywork.ReadOnly)
		s.Sluice("cp", "file", b.at("/tmp")).OK()
		b.do("stop", "--time", "0")
		s.Sluice("collect", b.name, "out", "--dir", "/tmp").Fails(1, copywork.NotRunning, "tmpfs")
		rig.Equal(t, "the skips", strings.Join(s.skips("collect", b.name, "out", "--dir", "/data"), " "),
			"tmp:mount_boundary")
	}, docker, podman)
}

// A guest that has one mount's source inside another can put a link in its place.
func TestALinkInPlaceOfAMountsSource(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s, host, work := serve(t, e.source(false, "/outputs")), hostile.NewHost(t), openDir(t)
		treetest.Plant(t, work, "out/file=own")
		b := e.run(t, "-v "+work+":/work -v "+work+"/out:/outputs")
		b.sh("mv /work/out /work/old; ln -s " + host.Dir + " /work/out")
		s.Sluice("cat", b.at("/outputs/file")).Fails(1, copywork.MountBoundary)
		b.do("stop", "--time", "0")
		host.Touched()
		s.Sluice("collect", b.name, "out").Fails(1, copywork.NotRunning, "symlink")
		s.Sluice("cp", "file", b.at("/outputs")).Fails(1, copywork.NotRunning, "symlink")
		host.Untouched(t)
	}, docker, podman)
}

const mayMount = "--cap-add SYS_ADMIN --security-opt apparmor=unconfined --device /dev/fuse "

func TestAGuestsOwnMountsAreNotEntered(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		host, paths := hostile.NewHost(t), strings.Fields("/over /instead /tmp-over /tmp-instead /plain /fuse /fuse-instead")
		s := serve(t, e.source(false, paths...))
		job := testkit.TempDir(t) + "/job"
		testkit.WriteFile(t, job, "umount /fuse-instead && exec /guest fuse /fuse /fuse-instead /srv/from-image")
		b := e.run(
			t,
			"-v "+job+":/job "+mayMount+"-v /over -v /instead --tmpfs /tmp-over --tmpfs /tmp-instead -v /fuse -v /fuse-instead -v "+host.Dir+":/secret -- busy sh /job",
		)
		b.awaitReady()
		b.sh(`mount -o bind /secret /over; umount /instead; mount -o bind /secret /instead; mount -t tmpfs tmpfs /tmp-over
			umount /tmp-instead; mount -o bind /dev /tmp-instead; mkdir /plain; mount -o bind /secret /plain`)
		host.Touched()
		for _, path := range append(paths, "/srv/from-image") {
			s.Sluice("cat", b.at(path+"/file")).Fails(1, copywork.MountBoundary)
			s.Sluice("cp", "file", b.at(path)).Fails(1, copywork.MountBoundary)
		}
		// The FUSE server never answers, so this ends only if it is never asked.
		rig.Equal(t, "the skips", strings.Join(s.skips("cp", b.at("/srv"), "out"), " "), "from-image:mount_boundary")
		host.Untouched(t)
	}, docker, podman)
}

func TestAGuestCannotMakeAMountItsRoot(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s, host := serve(t, e.source(false)), hostile.NewHost(t)
		b := e.run(t, "-v "+host.Dir+":/secret -- busy /guest chroot /secret")
		b.awaitReady()
		_, err := os.Stat(b.root() + "/" + hostile.Secret)
		testkit.Must(t, err)
		host.Touched()
		s.Sluice("cat", b.at("/file")).Fails(1, copywork.Unsupported, "changed its root")
		host.Untouched(t)
	}, docker, podman)
}
