//go:build containers

package containers

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/test/internal/rig"
)

// These tests hold that a write either reaches the container or is refused.

// newVolume makes a volume, and returns its name and its directory on the host.
func (e *engine) newVolume(t *testing.T, flags ...string) (name, dir string) {
	t.Helper()
	name = e.do(t, append([]string{"volume", "create"}, flags...)...)
	return name, e.do(t, "volume", "inspect", "--format", "{{.Mountpoint}}", name)
}

// inEveryState runs test before the container's first start, while it runs, and after it has stopped.
func (b *box) inEveryState(test func()) {
	b.inBothStates(test)
	b.do("stop", "--time", "0")
	test()
}

func TestAnOverlayMountIsRefused(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s, bound := serve(t, e.source(false, "/inputs", "/bound", "/data", "/data/inner", "/image")), openDir(t)
		base, baseDir := e.newVolume(t)
		data := openDir(t)
		treetest.Plant(t, data, "inner/")
		b := e.create(t, fmt.Sprintf("-v %s:/inputs:O -v %s:/bound:O -v %s:/data -v %[2]s:/data/inner:O "+
			"--mount type=image,src=bare,dst=/image", base, bound, data))
		b.inEveryState(func() {
			s.Sluice("stage", b.name, "file").Fails(1, copywork.MountBoundary, "option O")
			s.Sluice("cp", "file", b.at("/bound/")).Fails(1, copywork.MountBoundary, "option O")
			s.Sluice("cp", "file", b.at("/data/inner/")).Fails(1, copywork.MountBoundary, "option O")
			s.Sluice("cp", "file", b.at("/image/")).Fails(1, copywork.MountBoundary, "type image")
			treetest.Holds(t, baseDir)
			treetest.Holds(t, bound)
			treetest.Holds(t, data, "inner/")
		})
	}, podman)
}

func TestAVolumeBehindALinkIsReachedByItsRealPath(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s := serve(t, e.source(false, "/var/run/data", "/run/closed"))
		volume, dir := e.newVolume(t)
		b := e.create(t, "-v "+volume+":/var/run/data -v /var/run/closed")
		var want []string
		b.inEveryState(func() {
			name := fmt.Sprint("file", len(want))
			s.Sluice("cp", "file", b.at("/run/data/"+name)).OK()
			want = append(want, name+"=local")
			treetest.Holds(t, dir, want...)
			s.holds(b.at("/run/data/file0"), "local")
			// The config lists a mount by its destination, which a guest cannot change.
			s.Sluice("cp", "file", b.at("/run/closed/")).Fails(1, copywork.MountBoundary, "list /var/run/closed")
		})
		// The destination is a name for the volume as well, until the container runs.
		s.Sluice("cp", "file", b.at("/var/run/data/named")).OK()
		b.do("start")
		rig.Equal(t, "what the container sees", b.sh("echo $(ls /var/run/data)"), "file0 file1 file2 named")
	}, docker, podman, rootless)
}

func TestALinkInOneVolumeLeadsAnotherMount(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s, outer, inner := serve(t, e.source(false, "/data", "/data/link/inner")), openDir(t), openDir(t)
		treetest.Plant(t, outer, "real/inner/", "link->real")
		b := e.create(t, "-v "+outer+":/data -v "+inner+":/data/link/inner")
		b.inBothStates(func() {
			s.Sluice("cp", "file", b.at("/data/real/inner/")).OK()
			treetest.Holds(t, inner, "file=local")
			treetest.Holds(t, outer, "real/inner/", "link->real")
		})
	}, docker, podman)
}

func TestMountsThatLinksLeadOntoEachOtherAreRefused(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s, first, second := serve(t, e.source(false, "/run/data", "/var/run/data")), openDir(t), openDir(t)
		b := e.create(t, "-v "+first+":/run/data -v "+second+":/var/run/data")
		b.inBothStates(func() {
			s.Sluice("cp", "file", b.at("/run/data/")).Fails(1, copywork.MountBoundary, "one may hide the other")
			treetest.Holds(t, first)
		})
	}, docker, podman)
}

func TestWhatTheEngineSuppliesIsRefused(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s := serve(t, e.source(false, "/etc"))
		// Docker's root filesystem is out of reach before the start, but it mounts these files over a volume too.
		b := e.create(t, map[bool]string{false: "-v /etc"}[e.podman])
		treetest.Plant(t, s.Dir, "etc/hosts=mine")
		b.inEveryState(func() {
			s.Sluice("cp", "file", b.at("/etc/hosts")).Fails(1, copywork.MountBoundary, "--add-host")
			s.Sluice("cp", "file", b.at("/etc/hostname")).Fails(1, copywork.MountBoundary, "--hostname")
			s.Sluice("cp", "etc/.", b.at("/etc")).Fails(1, copywork.MountBoundary, "hosts")
			s.Sluice("cp", "file", b.at("/etc/other")).OK()
		})
		s.Sluice("cp", "file", b.at("/etc/resolv.conf")).Fails(1, copywork.MountBoundary, "--dns")
	}, docker, podman)
}

func TestWhatPodmanMountsUnaskedIsRefused(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s := serve(t, e.source(false, "/data", "/tmp", "/tmp/out"))
		e.do(t, "secret", "create", "token", s.Path("file"))
		b := e.create(t, "-v /data --systemd always --tz UTC --device /dev/null:/srv/null --secret token,target=/data/token")
		b.inEveryState(func() {
			for _, path := range strings.Fields("/data/token /run/secrets/x /run/x /var/log/journal/x") {
				s.Sluice("cp", "file", b.at(path)).Fails(1, copywork.MountBoundary)
			}
		})
		s.Sluice("cp", "file", b.at("/srv/null")).Fails(1, copywork.MountBoundary)
		s.Sluice("cp", "file", b.at("/tmp/x")).Fails(1, copywork.NotRunning, "tmpfs")

		// The tmpfs of --read-only is entered if it is listed, and is not taken for an empty folder after the stop.
		b = e.run(t, "--read-only")
		s.Sluice("cp", "file", b.at("/tmp/")).OK()
		rig.Equal(t, "the file in the tmpfs", b.sh("cat /tmp/file"), "local")
		b.do("stop", "--time", "0")
		s.Sluice("ls", b.at("/tmp")).Fails(1, copywork.NotRunning, "tmpfs")

		// These mounts leave the ways open that lead elsewhere.
		b = e.create(t, "--systemd always --no-hosts -v /tmp/out")
		s.Sluice("cp", "file", b.at("/tmp/out/")).OK()
		s.Sluice("cp", "file", b.at("/etc/hosts")).OK()
		s.Sluice("cp", "file", b.at("/var/log/mine")).OK()
		b.do("start")
		rig.Equal(t, "what the container sees", b.sh("cat /tmp/out/file /etc/hosts /var/log/mine"), "locallocallocal")
	}, podman)
}

func TestATmpfsThatCoversAVolume(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s, donor := serve(t, e.source(false, "/data")), e.create(t, "-v /data")
		b := e.create(t, "--volumes-from "+donor.name+" --tmpfs /data")
		s.Sluice("cp", "file", b.at("/data/")).Fails(1, copywork.NotRunning, "tmpfs")
		b.do("start")
		s.Sluice("cp", "file", b.at("/data/")).OK()
		rig.Equal(t, "the filesystem and the file", b.sh("echo $(stat -f -c %T /data) $(cat /data/file)"), "tmpfs local")
	}, docker)
}

func TestADirectoryThatHoldsAMountStaysInPlace(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s, outer := serve(t, e.source(false, "/data", "/data/job/out")), openDir(t)
		treetest.Plant(t, outer, "job/out/", "other/job/out/file=hidden")
		treetest.Plant(t, s.Dir, "tree/out/file=hidden")
		b := e.create(t, "-v "+outer+":/data -v /data/job/out")
		b.inBothStates(func() {
			for _, args := range [][]string{
				{"cp", "--replace", "tree/.", b.at("/data/job")}, {"rm", "-r", b.at("/data/job")},
				{"mv", b.at("/data/job"), b.at("/data/moved")}, {"mv", b.at("/data/other/job"), b.at("/data/")},
			} {
				s.Sluice(args...).Fails(1, copywork.MountBoundary, "holds the mount point /data/job/out")
			}
			treetest.Holds(t, outer, "job/out/", "other/job/out/file=hidden")
		})
	}, docker, podman)
}

func TestOptionsThatKeepAMountInPlace(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s := serve(t, e.source(false, "/a", "/b", "/c", "/srv/from-image", "/memory"))
		spec := "-v " + openDir(t) + ":/a:z,rprivate --mount type=bind,src=" + openDir(t) + ",dst=/b,bind-nonrecursive"
		plain, _ := e.newVolume(t)
		if e.podman {
			owned, _ := e.newVolume(t, "--opt", "o=uid=5,gid=6")
			spec += " -v " + owned + ":/c:U,nocopy,noexec"
		} else {
			spec += " --mount type=volume,dst=/c,volume-nocopy,volume-label=a=b"
		}
		memory, _ := e.newVolume(t, "--opt", "type=tmpfs", "--opt", "device=tmpfs")
		b := e.create(t, spec+" -v "+plain+":/srv/from-image -v "+memory+":/memory")
		for _, dir := range []string{"/a/", "/b/", "/c/", "/srv/from-image/"} {
			s.Sluice("cp", "file", b.at(dir)).OK()
		}
		s.Sluice("cp", "file", b.at("/memory/")).Fails(1, copywork.NotRunning, "option device")
		b.do("start")
		// The engine's filling of a new volume from the image does not overwrite what was staged.
		rig.Equal(t, "what the container sees", b.sh("cat /a/file /b/file /c/file /srv/from-image/file"),
			strings.Repeat("local", 4))
	}, docker, podman)
}

// createWithSubpath uses Podman's own API, since Podman 4.8 has no flag for a subpath.
func (e *engine) createWithSubpath(t *testing.T, volume, subpath string) *box {
	b := &box{t: t, engine: e, name: fmt.Sprint("box", boxes.Add(1))}
	b.id = b.name
	request := fmt.Sprintf(`{"name": %q, "image": "busy", "command": ["/guest", "idle"], "labels": {"sluice": "on"},
		"r_limits": [{"type": "nofile", "hard": 1024, "soft": 1024}, {"type": "nproc", "hard": 4096, "soft": 4096}],
		"volumes": [{"Name": %q, "Dest": "/data", "SubPath": %q}]}`, b.name, volume, subpath)
	dial := func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", e.socket()) }
	client := http.Client{Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}
	resp, err := client.Post(
		"http://engine/v4.0.0/libpod/containers/create",
		"application/json",
		strings.NewReader(request),
	)
	testkit.Must(t, err)
	defer resp.Body.Close()
	if reply, _ := io.ReadAll(resp.Body); resp.StatusCode != http.StatusCreated {
		t.Fatalf("%s: %s", resp.Status, reply)
	}
	t.Cleanup(func() { _ = e.command("kill", b.id).Run() })
	return b
}

func TestASubpathNeverExposesItsVolume(t *testing.T) {
	const silent = "4.8" // a release that leaves the subpath out of its replies
	each(t, func(t *testing.T, e *engine) {
		s := serve(t, e.source(false, "/data"))
		volume, dir := e.newVolume(t)
		treetest.Plant(t, dir, "mine/file=mine", "file=another's")
		b := e.createWithSubpath(t, volume, "mine")
		b.inEveryState(func() {
			if e.release == silent {
				s.Sluice("cat", b.at("/data/file")).Fails(1, copywork.MountBoundary, "subpath", "5.3")
			} else {
				s.holds(b.at("/data/file"), "mine")
			}
		})
		// A whole volume is served where the command line or the runtime's config shows that it is whole.
		s.holds(e.create(t, "-v "+volume+":/data").at("/data/file"), "another's")
		whole := e.createWithSubpath(t, volume, "")
		whole.do("init")
		s.holds(whole.at("/data/file"), "another's")
	}, &engine{name: "podman-" + silent, podman: true, release: silent}, withLaterPodman([]*engine{podman})[1])
}

func TestAStoppedRootFilesystemUnderTheUnit(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s, b := serveByUnit(t, e.source(false)), e.create(t, "--user app")
		s.Sluice("cp", "file", b.at("/srv/")).OK()
		s.holds(b.at("/srv/from-image/file"), "from the image")
		b.do("start")
		rig.Equal(t, "what the container sees", b.sh("echo $(cat /srv/file) $(stat -c %u /srv/file)"), "local 1234")
	}, podman)
}

// Without CAP_SYS_PTRACE, the agent sees only the mounts that spread to its own namespace.
func TestTheRemedyForAHiddenRootFilesystemWorks(t *testing.T) {
	spreading := &engine{
		name:   "podman-spreading",
		podman: true,
		flags:  []string{"--storage-opt", "overlay.skip_mount_home=true"},
	}
	each(t, func(t *testing.T, e *engine) {
		s := serveByUnit(t, e.source(false), "CapabilityBoundingSet=~CAP_SYS_PTRACE", "AmbientCapabilities=~CAP_SYS_PTRACE")
		cat := rig.Run(t, s.Command("cat", e.create(t, "").at("/srv/from-image/file")))
		if len(e.flags) == 0 {
			cat.Fails(1, copywork.NotRunning, "skip_mount_home")
		} else {
			rig.Equal(t, "the file", cat.OK().Stdout, "from the image")
		}
	}, podman, spreading)
}
