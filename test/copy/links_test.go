package copy

import (
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/test/internal/rig"
)

func TestALinkToADirectoryIsNotReplacedByMistake(t *testing.T) {
	r := start(t, rig.Options{})
	image := []string{
		"usr/bin/sh=shell", "bin->usr/bin", "absolute->/usr/bin", "chain->../../bin", "var/run->../usr", "top->/",
	}
	for _, link := range []string{"bin", "absolute", "chain", "var/run", "top"} {
		inWorkspace(r, link, func(s workspace) {
			treetest.Plant(s, s.Local, "tool=T")
			treetest.Plant(s, s.Guest, append(image, "mine=M")...)
			s.inward().cp("tool "+link).Fails(1, copywork.Symlink, "/"+link+" is a symlink", "remove it first")
			s.Sluice("mv", s.Box+":/mine", s.Box+":/"+link).Fails(1, copywork.Symlink, "/"+link+" is a symlink")
			treetest.Holds(s, s.Guest, append(image, "mine=M")...)
		})
	}
	inWorkspace(r, "the remedy names the real directory", func(s workspace) {
		treetest.Plant(s, s.Local, "tool=T")
		treetest.Plant(s, s.Guest, image...)
		s.inward().cp("tool chain").Fails(1, copywork.Symlink, "name /usr/bin.")
	})
	// The host has a directory /etc, and the sandbox has none.
	for _, target := range []string{"/etc", "../../../../../../etc", "missing", "link", "usr/bin/sh", "usr/bin/sh/x"} {
		inWorkspace(r, "a link to "+target+" is replaced", func(s workspace) {
			treetest.Plant(s, s.Local, "tool=T")
			treetest.Plant(s, s.Guest, "usr/bin/sh=shell", "link->"+target)
			s.inward().cp("tool link").OK()
			treetest.Holds(s, s.Guest, "usr/bin/sh=shell", "link=T")
		})
	}
	inWorkspace(r, "a link that the caller did not name is replaced", func(s workspace) {
		treetest.Plant(s, s.Local, "data=D")
		treetest.Plant(s, s.Guest, "real/", "inputs/data->/real", "work/data->/real")
		s.Sluice("stage", s.Box, "data").OK()
		s.inward().cp("data work").OK()
		treetest.Holds(s, s.Guest, "real/", "inputs/data=D", "work/data=D")
	})
}

func TestALinkThatAppearsDuringTheUploadIsNotReplaced(t *testing.T) {
	r := start(t, rig.Options{Crashpoints: true})
	s := newWorkspace(t, r)
	treetest.Plant(s, s.Local, "tool=T")
	r.Arm(t, "agent.staged")
	client := rig.Launch(t, s.Command("cp", "tool", s.Box+":/bin"))
	r.AwaitStep(t, "agent.staged")
	treetest.Plant(s, s.Guest, "usr/bin/", "bin->usr/bin")
	r.Release("agent.staged")
	client.Wait().Fails(1, copywork.Symlink, "/bin is a symlink")
	treetest.Holds(s, s.Guest, "usr/bin/", "bin->usr/bin")
}
