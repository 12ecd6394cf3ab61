package sync

import (
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/test/internal/rig"
)

func TestLayouts(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	for _, c := range []struct {
		name, src, dst, flags, want string
		files, deleted              int64
		skips                       []string
	}{
		{name: "extras stay", src: "a=1 d/b=2", dst: "a=0 x=x d/y=y", want: "a=1 d/b=2 x=x d/y=y", files: 2},
		{name: "extras go", src: "a=1 d/b=2", dst: "x=x d/y=y e/f/g=g l->a p|", flags: "--delete", want: "a=1 d/b=2",
			files: 2, deleted: 7},
		{name: "an empty source", dst: "x=x d/", flags: "--delete", deleted: 2},
		{
			name: "types change", src: "a/x=1 b=2 c->b d=4 e/ f=6", dst: "a=0 b/ c=0 d->b e->a f|",
			want: "a/x=1 b=2 c->b d=4 e/ f=6", files: 4,
		},
		{name: "a full directory makes way", src: "d/a=1 d/l->a", dst: "d/a/b/c=0 d/l/x=0", flags: "--delete",
			want: "d/a=1 d/l->a", files: 1, deleted: 3},
		{
			name: "excluded paths are spared", src: "a=1 cache/new=1 b.log=1", dst: "cache/old=0 b.log=0 gone/c.log=0 gone/x=0",
			flags: "--delete --exclude cache --exclude **/*.log", want: "a=1 cache/old=0 b.log=0 gone/c.log=0", files: 1,
			deleted: 1,
		},
		{
			name: "an exception is not", src: "cache/a=1 cache/b.keep=1", dst: "cache/old=0 cache/old.keep=0",
			flags: "--delete --exclude cache --exclude !cache/*.keep", want: "cache/b.keep=1 cache/old=0", files: 1, deleted: 1,
		},
		{
			name: "only what is included is touched", src: "d/a.xml=1 d/b=1 e/c=1", dst: "d/old.xml=0 d/keep=0 f/old.xml=0",
			flags: "--delete --include **/*.xml", want: "d/a.xml=1 d/keep=0 f/", files: 1, deleted: 2,
		},
		{
			name: "a file that is not included keeps its place", src: "d/a.xml=1 e/b=1", dst: "d=0 e=0",
			flags: "--delete --include **/*.xml", want: "d=0 e=0", skips: []string{"d:conflict"},
		},
		{
			name: "skipped paths are spared", src: `p| q| a\..\b=1`, dst: `p=0 q/x=0 a\..\b=0 x=0`, flags: "--delete",
			want:    `p=0 q/x=0 a\..\b=0`,
			deleted: 1, skips: []string{`a\..\b:invalid_path`, "p:not_regular", "q:not_regular"},
		},
		{name: "an empty selection may be allowed", src: "a=1", dst: "b.xml=0 c=0",
			flags: "--delete --include *.xml --allow-empty", want: "c=0", deleted: 1},
	} {
		bothWays(r, c.name, func(t transfer) {
			t.plant(c.src, c.dst)
			before, flags := testkit.Snap(t, t.dst), strings.Fields(c.flags)
			t.counted(t.sync(append(flags, "--dry-run")...), c.files, c.deleted, c.skips...)
			testkit.Same(t, testkit.Snap(t, t.dst), before)
			t.counted(t.sync(flags...), c.files, c.deleted, c.skips...)
			t.holds(c.want)
			if left := t.sync(append(flags, "--dry-run")...).Changes; len(left) > 0 {
				t.Errorf("a second sync would make the changes %v", left)
			}
		})
	}
	for _, c := range []struct {
		name, src, dst, flags string
		code                  copywork.Code
		text                  string
	}{
		{"a full directory needs --delete", "a=1 d=1", "d/x=0", "", copywork.IsADirectory, "--delete"},
		{"and must hold nothing excluded", "a=1 d=1", "d/x=0 d/y.log=0", "--delete --exclude **/*.log", copywork.IsADirectory,
			"excluded"},
		{"an include that matches nothing", "a=1", "b.xml=0", "--delete --include *.xml", copywork.NotFound,
			"nothing matches"},
		{"a skip, if strict", "a=1 p|", "x=0", "--delete --strict", copywork.NotRegular, "p is a FIFO"},
	} {
		bothWays(r, c.name, func(t transfer) {
			t.plant(c.src, c.dst)
			t.refuses(c.code, c.text, strings.Fields(c.flags)...)
		})
	}
}

func TestComparison(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	bothWays(r, "only what differs is sent", func(t transfer) {
		t.plant("same=1 size=1 mode=1 time=1 sly=1 d/same=1 link->same", "")
		t.counted(t.sync(), 6, 0)
		kept := t.Stat(t.dst + "/d/same").Ino
		rewrite := func(name, content string, later time.Duration) {
			was := t.Stat(t.src + "/" + name).Mtim
			testkit.WriteFile(t, t.src+"/"+name, content)
			rig.SetTime(t, t.src+"/"+name, time.Unix(was.Unix()).Add(later))
		}
		rewrite("size", "22", 0)
		rewrite("time", "1", time.Nanosecond)
		t.Must(os.Chmod(t.src+"/mode", 0o755))
		t.Must(os.Chmod(t.src+"/d", 0o700))
		t.counted(t.sync(), 3, 0)
		t.matches()

		rewrite("sly", "2", 0)
		t.counted(t.sync(), 0, 0)
		rewrite("time", "1", time.Hour)
		t.counted(t.sync("--checksum"), 1, 0)
		if testkit.ReadFile(t, t.dst+"/sly") != "2" || t.Stat(t.dst+"/d/same").Ino != kept {
			t.Error("--checksum missed a change, or an unchanged file was written again")
		}
	})
	bothWays(r, "a sync with nothing to do touches nothing", func(t transfer) {
		t.plant("d/a=1", "")
		t.sync()
		before := testkit.Snap(t, t.dst)
		t.counted(t.sync("--delete"), 0, 0)
		testkit.Same(t, testkit.Snap(t, t.dst), before)
	})
	bothWays(r, "a missing destination is made", func(t transfer) {
		t.sync("--dry-run")
		if _, err := os.Lstat(t.dst); err == nil {
			t.Error("a dry run made it")
		}
		t.sync("--delete")
		testkit.Same(t, testkit.Snap(t, t.dst), testkit.Snap(t, t.src))
	})
	bothWays(r, "a missing source is not an empty one", func(t transfer) {
		t.plant("", "x=0")
		t.Must(os.Remove(t.src))
		t.refuses(copywork.NotFound, "dir", "--delete")
		testkit.WriteFile(t, t.src, "")
		t.refuses(copywork.NotADirectory, "Use cp", "--delete")
	})
	bothWays(r, "a file is no destination", func(t transfer) {
		testkit.WriteFile(t, t.dst, "")
		t.refuses(copywork.NotADirectory, "is a file")
	})
	bothWays(r, "hard links that travel together stay so", func(t transfer) {
		t.plant("a=1 d/b=>a", "")
		t.sync()
		if t.Stat(t.dst+"/a").Ino != t.Stat(t.dst+"/d/b").Ino {
			t.Error("they were parted")
		}
	})
	bothWays(r, "more than rides with a work", func(t transfer) {
		t.plant("a=1", "x=0")
		testkit.WriteFile(t, t.src+"/large", testkit.NoiseString(1, 3<<20))
		t.counted(t.sync("--delete", "--compress", "never", "--no-fsync"), 2, 1)
		t.matches()
	})
}

func TestOutput(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	bothWays(r, "a dry run", func(t transfer) {
		t.plant("a=12 new/\x1b\xff=1", "a=0 old/x=0")
		got := t.run("--delete", "--dry-run").OK()
		want := "update a\nadd    new/\nadd    " + copywork.Printable("new/\x1b\xff") + "\ndelete old/x\ndelete old/\n"
		if got.Stdout != want || !strings.Contains(got.Stderr, "Would copy 2 files (3 B)") ||
			!strings.Contains(got.Stderr, "delete 2 entries") {
			t.Errorf("it printed %q and %q", got.Stdout, got.Stderr)
		}
		if got, want := t.sync("--dry-run").Changes, []copywork.Change{
			{Action: copywork.ActionUpdate, Path: "a", Type: copywork.TypeFile, Size: 2},
			{Action: copywork.ActionAdd, Path: "new", Type: copywork.TypeDir},
			{Action: copywork.ActionAdd, Path: "new/\x1b\xff", Type: copywork.TypeFile, Size: 1},
		}; !reflect.DeepEqual(got, want) {
			t.Errorf("its JSON has %v, want %v", got, want)
		}
		if got := t.run("--delete").
			OK(); got.Stdout != "" || !strings.Contains(got.Stderr, "Copied 2 files (3 B)") ||
			!strings.Contains(got.Stderr, "deleted 2 entries") {
			t.Errorf("the sync printed %q and %q", got.Stdout, got.Stderr)
		}
	})
	for _, args := range []string{"a b", "box:/a box:/b", "- box:/a", "a b box:/c", "box:/a b --detach", "box:/a b --id k",
		"a box:/b --replace", "a box:/b -n --detach"} {
		if got := r.Sluice(append([]string{"sync"}, strings.Fields(args)...)...); got.Exit != 2 {
			t.Errorf("sync %s exited %d: %s", args, got.Exit, got.Stderr)
		}
	}
}

func TestRepeatsAndDetaching(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	p := newTransfer(r.NewWorkspace(t), true)
	testkit.WriteFile(t, p.src+"/a", "1")
	first := p.sync("--id", "k")
	if again := p.sync("--id", "k"); again.ID != first.ID || again.Files != 1 {
		t.Errorf("a repeat gave %+v after %+v", again, first)
	}
	p.refuses(copywork.Conflict, "", "--id", "k", "--delete")

	p.plant("b=2", "x=0")
	p.counted(r.Sluice("work", "wait", "--json", p.run("--delete", "--detach").OK().Line()).OK().Receipt(), 2, 1)
	p.matches()
}

func TestKeys(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	keys := map[string]string{}
	for _, allow := range []string{"read", "write", "read,write"} {
		keys[allow] = r.NewKey(allow)
	}
	bothWays(r, "an index takes read, and a change write", func(t transfer) {
		as := func(allow string, flags ...string) rig.Result {
			cmd := t.command(append(flags, "--delete")...)
			cmd.Env = append(cmd.Env, "SLUICE_KEY="+keys[allow])
			return rig.Run(t, cmd)
		}
		t.plant("a=1", "x=0")
		as("write", "--dry-run").Fails(1, copywork.Forbidden, "read")
		as("read", "--dry-run").OK()
		enough := "read"
		if t.in {
			as("read").Fails(1, copywork.Forbidden, "write")
			enough = "read,write"
		}
		t.holds("x=0")
		as(enough).OK()
		t.matches()
	})
}

func TestASyncChangesOnlyWhatItLists(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	bothWays(r, "a directory that the patterns leave out keeps its mode", func(t transfer) {
		treetest.Plant(t, t.src, "x/")
		treetest.Plant(t, t.dst, "x/a.o=", "x/junk=")
		t.Must(os.Chmod(t.src+"/x", 0o777))
		t.Must(os.Chmod(t.dst+"/x", 0o700))
		t.sync("--include", "**/*.o", "--allow-empty", "--delete")
		treetest.Holds(t, t.dst, "x/junk=")
		if info, err := os.Stat(t.dst + "/x"); err != nil || info.Mode().Perm() != 0o700 {
			t.Errorf("it is now %v, %v", info.Mode(), err)
		}
	})
	bothWays(r, "a link arrives in a directory that was a file", func(t transfer) {
		treetest.Plant(t, t.src, "x/link->later")
		treetest.Plant(t, t.dst, "x=file")
		t.sync("--strict")
		treetest.Holds(t, t.dst, "x/link->later")
	})
}
