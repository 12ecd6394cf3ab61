//go:build containers

package containers

import (
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/test/internal/rig"
)

func TestFollowedLinksObeyTheMountRules(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		data, unlisted := openDir(t), openDir(t)
		treetest.Plant(t, unlisted, "file=unlisted")
		s := serve(t, e.source(true, "/data"))
		b := e.run(t, "-v "+data+":/data -v "+unlisted+":/unlisted")
		b.sh(`mkdir -p /usr/lib; echo ID=busy >/usr/lib/os-release; ln -s ../usr/lib/os-release /etc/os-release
			ln -s /data /volume; ln -s /unlisted /closed; ln -s /proc/self/root /magic; ln -s /proc/1/../../etc /detour
			ln -s /usr/lib /data/out; ln -s /data/file /data/within; echo SECRET >/etc/shadow; chmod 600 /etc/shadow`)

		s.Sluice("cat", b.at("/etc/os-release")).Fails(1, copywork.Symlink)
		rig.Equal(t, "the release", s.Sluice("cat", "-L", b.at("/etc/os-release")).OK().Line(), "ID=busy")
		s.Sluice("cp", "-L", "file", b.at("/volume")).OK()
		rig.Equal(t, "the file in the volume", testkit.ReadFile(t, data+"/file"), "local")
		s.Sluice("cp", "-L", "file", b.at("/data/out")).OK()
		s.holds(b.at("/usr/lib/file"), "local")
		workdir := s.Sluice("exec", "-L", "--workdir", "/volume", b.name, "--", "pwd").OK().Line()
		rig.Equal(t, "the working directory", workdir, "/data")
		for _, path := range []string{"/closed/file", "/magic/etc/passwd", "/detour/passwd"} {
			s.Sluice("cat", "-L", b.at(path)).Fails(1, copywork.MountBoundary)
			s.Sluice("cp", "-L", "file", b.at(path)).Fails(1, copywork.MountBoundary)
		}
		s.Sluice("mv", "-L", b.at("/volume/file"), b.at("/data/out")).Fails(1, copywork.MountBoundary, "different mounts")
		treetest.Holds(t, unlisted, "file=unlisted")

		// The guest's root is not the host's root if the container has a user namespace.
		b.sh("ln -s /etc/shadow /roots")
		e.do(t, "exec", "--user", "app", b.id, "ln", "-s", "/etc", "/data/users")
		rig.Equal(t, "the file behind root's link", s.Sluice("cat", "-L", b.at("/roots")).OK().Line(), "SECRET")
		s.Sluice("cat", "-L", b.at("/data/users/passwd")).OK()
		s.Sluice("cat", "-L", b.at("/data/users/shadow")).Fails(1, copywork.PermissionDenied, "user 1234")
	}, docker, remapped, podman)
}

func TestFollowedLinksInAStoppedContainer(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		data, other := openDir(t), openDir(t)
		treetest.Plant(t, data, "to-volume->/other", "to-image->/srv/from-image/file", "to-image-link->/var/run/made")
		s := serve(t, e.source(false, "/data", "/other"))
		b := e.create(t, "-v "+data+":/data -v "+other+":/other")
		s.Sluice("cp", "-L", "file", b.at("/data/to-volume")).OK()
		treetest.Holds(t, other, "file=local")

		read := s.Sluice("cat", "-L", b.at("/data/to-image"))
		write := s.Sluice("cp", "-L", "file", b.at("/data/to-image-link"))
		if !e.podman {
			read.Fails(1, copywork.NotRunning)
			write.Fails(1, copywork.NotRunning)
			return
		}
		// Podman mounts the root filesystem, in which /var/run is a further link.
		rig.Equal(t, "the image's file", read.OK().Stdout, "from the image")
		write.OK()
		s.holds(b.at("/run/made"), "local")
	}, docker, podman)
}
