package copy

import (
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/test/internal/rig"
)

func TestALinkToADirectoryIsNotReplacedByMistake(t *testing.T) {
	w := start(t, rig.Options{})
	image := []string{
		"usr/bin/sh=shell", "bin->usr/bin", "absolute->/usr/bin", "chain->../../bin", "var/run->../usr", "top->/",
	}
	for _, link := range []string{"bin", "absolute", "chain", "var/run", "top"} {
		w.run(link, func(s site) {
			treetest.Plant(s, s.local, "tool=T")
			treetest.Plant(s, s.guest, append(image, "mine=M")...)
			s.inward().cp("tool "+link).Fails(1, copywork.Symlink, "/"+link+" is a symlink", "remove it first")
			s.sluice("mv", s.box+":/mine", s.box+":/"+link).Fails(1, copywork.Symlink, "/"+link+" is a symlink")
			treetest.Holds(s, s.guest, append(image, "mine=M")...)
		})
	}
	w.run("the remedy names the real directory", func(s site) {
		treetest.Plant(s, s.local, "tool=T")
		treetest.Plant(s, s.guest, image...)
		s.inward().cp("tool chain").Fails(1, copywork.Symlink, "name /usr/bin.")
	})
	// The host has a directory /etc, and the sandbox has none.
	for _, target := range []string{"/etc", "../../../../../../etc", "missing", "link", "usr/bin/sh", "usr/bin/sh/x"} {
		w.run("a link to "+target+" is replaced", func(s site) {
			treetest.Plant(s, s.local, "tool=T")
			treetest.Plant(s, s.guest, "usr/bin/sh=shell", "link->"+target)
			s.inward().cp("tool link").OK()
			treetest.Holds(s, s.guest, "usr/bin/sh=shell", "link=T")
		})
	}
	w.run("a link that the caller did not name is replaced", func(s site) {
		treetest.Plant(s, s.local, "data=D")
		treetest.Plant(s, s.guest, "real/", "inputs/data->/real", "work/data->/real")
		s.sluice("stage", s.box, "data").OK()
		s.inward().cp("data work").OK()
		treetest.Holds(s, s.guest, "real/", "inputs/data=D", "work/data=D")
	})
}

func TestALinkThatAppearsDuringTheUploadIsNotReplaced(t *testing.T) {
	w := start(t, rig.Options{Crashpoints: true})
	s := w.newSite(t)
	treetest.Plant(s, s.local, "tool=T")
	w.Arm(t, "agent.staged")
	client := rig.Launch(t, s.command("cp", "tool", s.box+":/bin"))
	w.AwaitStep(t, "agent.staged")
	treetest.Plant(s, s.guest, "usr/bin/", "bin->usr/bin")
	w.Release("agent.staged")
	client.Wait().Fails(1, copywork.Symlink, "/bin is a symlink")
	treetest.Holds(s, s.guest, "usr/bin/", "bin->usr/bin")
}
