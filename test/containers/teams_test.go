//go:build containers

package containers

import (
	"syscall"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/test/internal/rig"
)

func TestAReloadDeclaresAMountInWhichPathLimitsHold(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s, data := serve(t, e.source(true)), openDir(t)
		treetest.Plant(t, data, "team/file=ours", "other/file=theirs", "team/beside->../other", "team/outward->/etc")
		b := e.run(t, "-v "+data+":/srv/data")
		b.sh("ln -s /srv/data/team /inward")
		id := s.background(b, "echo before; until test -e /go; do sleep 0.1; done; echo after; exit 7")
		s.awaitLog(id, "before")
		s.Sluice("cat", b.at("/srv/data/team/file")).Fails(1, copywork.MountBoundary)

		s.configure(e.source(true, "/srv/data"))
		s.Agent.Signal(syscall.SIGHUP)
		s.Agent.AwaitLog("reloaded the config")

		// One key's path lies inside the mount, and the other key's path has the mount below it.
		inside := s.Sluice("key", "create", "--allow", "read,write", "--path", "/srv/data/team").OK().Line()
		above := s.Sluice("key", "create", "--allow", "read,write", "--path", "/srv").OK().Line()
		rig.Equal(t, "the file", s.SluiceAs(inside, "cat", "-L", b.at("/inward/file")).OK().Stdout, "ours")
		rig.Equal(t, "the file", s.SluiceAs(above, "cat", "-L", b.at("/srv/data/team/beside/file")).OK().Stdout, "theirs")
		s.SluiceAs(inside, "cp", "file", b.at("/srv/data/team/new")).OK()
		rig.Equal(t, "the new file", testkit.ReadFile(t, data+"/team/new"), "local")
		for key, path := range map[string]string{inside: "/srv/data/team/beside/file", above: "/srv/data/team/outward/passwd"} {
			s.SluiceAs(key, "cat", "-L", b.at(path)).Fails(1, copywork.Forbidden)
			s.SluiceAs(key, "cp", "-L", "file", b.at(path)).Fails(1, copywork.Forbidden)
		}
		s.SluiceAs(inside, "ls", b.at("/srv/data")).Fails(1, copywork.Forbidden)
		treetest.Holds(t, data+"/other", "file=theirs")

		// The command has run through the reload, and none of its output is missing.
		s.Sluice("mkdir", b.at("/go")).OK()
		s.hasExited(id, 7)
		log := s.Sluice("logs", id).OK()
		rig.Equal(t, "the command's log", log.Stdout+log.Stderr, "before\nafter\n")
	}, docker)
}
