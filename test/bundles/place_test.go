package bundles

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/test/internal/manual"
	"example.com/sluice/test/internal/rig"
)

func TestAHostFetchesABundleOnceForAllItsSandboxes(t *testing.T) {
	s := start(t, rig.Options{})
	source := s.plantTree()
	bundle := rig.Decode[client.Bundle](t, s.create("tree", "--name", "repo", "--json"))
	args := []string{"bundle", "place", "--json", "repo"}
	var boxes []string
	for range 20 {
		name, dir := s.NewSandbox()
		args = append(args, name+":/work")
		boxes = append(boxes, dir)
	}
	before := s.link.Bytes()
	receipts := rig.Decode[[]copywork.Receipt](t, s.Sluice(args...).OK().Stdout)
	if moved := s.link.Bytes() - before; moved > int64(len(large))*11/10 {
		t.Errorf("%d bytes crossed the link for a bundle of %d", moved, len(large))
	}
	direct := s.Sluice("cp", "--json", "tree/.", "box:/work").OK().Receipt()
	for i, dir := range boxes {
		s.sameContents(dir+"/work", source)
		r := receipts[i]
		if r.State != copywork.StateDone || r.Sandbox != filepath.Base(dir)+"@host" || r.Files != direct.Files ||
			r.Bytes != direct.Bytes || r.SHA256 != bundle.SHA256 {
			t.Errorf("the receipt of destination %d is %+v, and that of a copy is %+v", i, r, direct)
		}
	}
	rig.Equal(t, "misses", s.uses("miss"), 1)
	rig.Equal(t, "hits", s.uses("hit"), 19)
}

func TestBundles(t *testing.T) {
	s := start(t, rig.Options{})
	s.InWorkspace("a file takes the path, or goes inside a directory", func(w rig.Workspace) {
		compressible := strings.Repeat(testkit.NoiseString(2, 100<<10)+strings.Repeat(" ", 100<<10), 3)
		for _, content := range []string{"", "small", large, compressible} {
			testkit.WriteFile(w, w.Local+"/tool", content)
			w.Must(os.Chmod(w.Local+"/tool", 0o750))
			id := w.Sluice("bundle", "create", "tool").OK().Line()
			placed := w.Sluice("bundle", "place", "--json", id, w.Box+":/bin/", w.Box+":/renamed").OK()
			w.Sluice("bundle", "get", id, "back/").OK()
			for _, path := range []string{w.Guest + "/bin/tool", w.Guest + "/renamed", w.Local + "/back/tool"} {
				testkit.Same(w, testkit.Snap(w, path), testkit.Snap(w, w.Local+"/tool"))
			}
			receipt := rig.Decode[[]copywork.Receipt](w, placed.Stdout)[0]
			rig.Equal(w, "the receipt's digest", receipt.SHA256, testkit.Digest(w, w.Local+"/tool"))
			rig.Equal(w, "stdout is the file", w.Sluice("bundle", "get", id, "-").OK().Stdout == content, true)
		}
	})
	s.InWorkspace("a bundle from a sandbox outlives it", func(w rig.Workspace) {
		treetest.Plant(w, w.Guest, "out/keep="+large, "out/drop.tmp=x", "out/fifo|")
		made := w.Sluice("bundle", "create", "--json", "--exclude", "*.tmp", w.Box+":/out").OK()
		rig.Contains(w, made.Stderr, "skipped", "fifo")
		bundle := rig.Decode[client.Bundle](w, made.Stdout)
		rig.Equal(w, "the source", bundle.Source, w.Box+"@host:/out")
		w.Must(os.RemoveAll(w.Guest))
		w.Sluice("bundle", "place", bundle.ID, "box:/from-sandbox").OK()
		treetest.Holds(w, s.Box+"/from-sandbox", "keep="+large)
		rig.Contains(w, w.Sluice("bundle", "get", bundle.ID, "back").OK().Stderr, "Copied 1 file")
		treetest.Holds(w, w.Local+"/back", "keep="+large)
	})
	s.InWorkspace("a tree merges, or replaces", func(w rig.Workspace) {
		treetest.Plant(w, w.Local, "tree/new="+large, "tree/.gitignore=*.o", "tree/main.o=object")
		treetest.Plant(w, w.Guest, "merged/old=old", "replaced/old=old")
		id := w.Sluice("bundle", "create", "tree", "--gitignore").OK().Line()
		w.Sluice("bundle", "place", id, w.Box+":/merged").OK()
		w.Sluice("bundle", "place", id, w.Box+":/replaced", "--replace").OK()
		treetest.Holds(w, w.Guest, "merged/old=old", "merged/new="+large, "merged/.gitignore=*.o",
			"replaced/new="+large, "replaced/.gitignore=*.o")
	})
	s.InWorkspace("files go to the owner that is asked for", func(w rig.Workspace) {
		testkit.NeedRoot(w)
		treetest.Plant(w, w.Local, "tree/new="+large)
		id := w.Sluice("bundle", "create", "tree").OK().Line()
		w.Sluice("bundle", "place", id, w.Box+":/work", "--owner", "7:8").OK()
		rig.Equal(w, "the owner", w.Stat(w.Guest, "work/new").Uid, 7)
	})
	s.InWorkspace("one failure does not stop the others", func(w rig.Workspace) {
		treetest.Plant(w, w.Local, "tree/f="+large)
		treetest.Plant(w, w.Guest, "trap->/etc")
		id := w.Sluice("bundle", "create", "tree").OK().Line()
		args := []string{"bundle", "place", id, "nosuch:/a", w.Box + ":/trap/a", w.Box + ":/a/../b", w.Box + ":/good"}
		w.Sluice(args...).Fails(1, copywork.Partial, "3 of 4", "[sandbox_not_found]", "[symlink]", "Placed 1 file")
		treetest.Holds(w, w.Guest, "trap->/etc", "good/f="+large)
		var outcomes []string
		for _, r := range rig.Decode[[]copywork.Receipt](w, w.Sluice(append(args, "--json")...).Stdout) {
			outcomes = append(outcomes, string(r.State))
		}
		rig.Equal(w, "the states", strings.Join(outcomes, " "), "failed failed failed done")
		w.Sluice("bundle", "place", id, "nosuch:/a", "nosuch:/b").Fails(1, copywork.SandboxNotFound, "2 of 2")
	})
	s.InWorkspace("a repeat with an id takes effect once, even after the bundle is gone", func(w rig.Workspace) {
		testkit.WriteFile(w, w.Local+"/f", large)
		id := w.Sluice("bundle", "create", "f", "--id", "made", "--name", "once").OK().Line()
		rig.Equal(
			w,
			"the repeat's bundle",
			w.Sluice("bundle", "create", "f", "--id", "made", "--name", "once").OK().Line(),
			id,
		)
		first := w.Sluice("bundle", "place", "--json", "--id", "placed", "once", w.Box+":/f").OK().Stdout
		w.Must(os.Remove(w.Guest + "/f"))
		w.Sluice("bundle", "rm", id).OK()
		for _, reference := range []string{id, "once"} {
			repeat := w.Sluice("bundle", "place", "--json", "--id", "placed", reference, w.Box+":/f")
			rig.Equal(w, "the receipts", repeat.OK().Stdout, first)
		}
		w.Sluice("bundle", "place", "--id", "placed", "another", w.Box+":/f").Fails(1, copywork.NotFound)
		w.Sluice("bundle", "create", "f", "--id", "made", "--name", "once").Fails(1, copywork.NotFound, "a new --id")
		treetest.Holds(w, w.Guest)
	})
	s.InWorkspace("a name stands for one bundle until that is removed", func(w rig.Workspace) {
		treetest.Plant(w, w.Local, "one=1", "two=2")
		first := w.Sluice("bundle", "create", "one", "--name", "latest").OK().Line()
		w.Sluice("bundle", "create", "two", "--name", "latest").Fails(1, copywork.NameTaken, first)
		rig.Contains(w, w.Sluice("bundle", "ls").OK().Stdout, first+"  latest")
		rig.Contains(w, w.Sluice("bundle", "show", "latest").OK().Stdout, first, "filename  one")
		w.Sluice("bundle", "rm", "latest").OK()
		w.Sluice("bundle", "show", first).Fails(1, copywork.NotFound, "has been removed")
		w.Sluice("bundle", "create", "two", "--name", "latest").OK()
		rig.Equal(w, "the content", w.Sluice("bundle", "get", "latest", "-").OK().Stdout, "2")
	})
	s.InWorkspace("mistakes are named", func(w rig.Workspace) {
		testkit.WriteFile(w, w.Local+"/f", "f")
		w.Sluice("bundle", "place", "nosuch", w.Box+":/a", w.Box+":/b").Fails(1, copywork.NotFound, "no bundle nosuch")
		w.Sluice("bundle", "get", "../work", "x").Fails(1, copywork.InvalidRequest, "bundle id or name")
		w.Sluice("bundle", "create", "absent").Fails(1, copywork.NotFound, "absent")
		w.Sluice("bundle", "create", w.Box+":/absent", "--name", "free").Fails(1, copywork.NotFound, "absent")
		w.Sluice("bundle", "create", "f", "--name", "free").OK()
		w.Sluice("bundle", "create", "f", "--name", "two words").Fails(1, copywork.InvalidRequest, "bundle name")
		w.Sluice("bundle", "create", "f", "--ttl", "91d").Fails(1, copywork.LimitExceeded, "max_bundle_ttl")
		w.Sluice("bundle", "create", "f", "--name", "").Fails(2, copywork.InvalidRequest, "--name")
		w.Sluice("bundle", "create", "-", "--exclude", "a").Fails(1, copywork.InvalidRequest, "as it is")
		w.Sluice("bundle", "create", "f", "-L").Fails(1, copywork.InvalidRequest, "only in a sandbox")
		w.Sluice("bundle", "place", "free", "local").Fails(2, copywork.InvalidRequest, "SANDBOX:PATH")
		copied := w.Sluice("cp", "--detach", w.Box+":/").OK().Line()
		w.Sluice("bundle", "show", copied).Fails(1, copywork.NotFound, "no bundle")
	})
	s.InWorkspace("a hostile tar is judged as in a copy, cached or not", func(w rig.Workspace) {
		padding := "padding=" + large
		for code, archive := range map[copywork.Code][]byte{
			copywork.InvalidPath: treetest.Tar(w, nil, padding, "../escape=x"),
			copywork.Symlink:     treetest.Tar(w, nil, padding, "link->"+w.Local, "link/escape=x"),
			copywork.BadArchive:  treetest.Tar(w, nil, padding)[:mib],
		} {
			create := w.Command("bundle", "create", "-")
			create.Stdin = bytes.NewReader(archive)
			id := rig.Run(w, create).OK().Line()
			for range 2 {
				w.Sluice("bundle", "place", id, w.Box+":/dst").Fails(1, code)
			}
		}
		treetest.Holds(w, w.Local)
		testkit.Eventually(w, "nothing is left in the sandbox", func() bool { return len(names(w.T, w.Guest)) == 0 })
	})
}

func TestTheGuideRuns(t *testing.T) {
	s := start(t, rig.Options{})
	treetest.Plant(t, s.Dir, "repo/main.go=package main")
	treetest.Plant(t, s.Agent.Sandbox("builder"), "work/node_modules/left-pad=js", "work/dist/app=app")
	jobs := []string{s.Agent.Sandbox("job-7"), s.Agent.Sandbox("job-8"), s.Agent.Sandbox("job-9")}
	rig.Run(t, s.Script(manual.Block(t, "docs/guides/bundles.md", "sluice bundle create ./repo"))).OK()
	treetest.Holds(t, jobs[2], "work/main.go=package main")
	rig.Run(t, s.Script(manual.Block(t, "docs/guides/bundles.md", "sluice bundle ls"))).OK()
	treetest.Holds(t, s.Path("node_modules"), "left-pad=js")
	rig.Run(t, s.Script(manual.Block(t, "docs/guides/bundles.md", "sluice cp builder:"))).OK()
	treetest.Holds(t, jobs[0]+"/inputs", "dist/app=app")
}
