package sync

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/test/internal/rig"
)

// inRepository makes the directory above dir the top of a repository that has these rules.
func (t transfer) inRepository(dir, rules string) {
	treetest.Plant(t, filepath.Dir(dir), ".git/HEAD=", ".gitignore="+rules)
}

// copy runs cp on the contents of the source.
func (t transfer) copy(flags ...string) rig.Result {
	ends := []string{t.Box + ":/dir/.", t.dst}
	if t.in {
		ends = []string{t.src + "/.", t.Box + ":/dir"}
	}
	return t.Sluice(append(append([]string{"cp"}, ends...), flags...)...)
}

func TestGitIgnore(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	const rules = "\uFEFF*.log\r\nbuild/\r\n/top\r\n"
	for name, run := range map[string]func(transfer){
		"sync": func(t transfer) { t.sync("--gitignore") },
		"cp":   func(t transfer) { t.copy("--gitignore").OK() },
	} {
		bothWays(r, name+" applies nested rules, and those above the source", func(t transfer) {
			t.plant("a=1 a.log=1 top=1 build/x=1 secret=1 d/top=1 d/build=1 d/keep.log=1 d/b.log=1 d/.gitignore=!keep.log "+
				"sub/.git/HEAD=1 sub/.git/info/exclude=mine sub/mine=1 sub/c.log=1", "")
			testkit.WriteFile(t, t.src+"/.gitignore", rules)
			t.inRepository(t.src, "/dir/secret")
			run(t)
			treetest.Holds(t, t.dst, ".gitignore="+rules, "a=1", "d/top=1", "d/build=1", "d/keep.log=1",
				"d/.gitignore=!keep.log", "sub/c.log=1")
		})
	}
	bothWays(r, "what the rules of either side ignore is not deleted", func(t transfer) {
		t.plant(".gitignore=*.log d/.gitignore=!gone.log sub/.git/HEAD=1",
			"a.log=0 old/b.log=0 old/x=0 d/gone.log=0 secret=0 d/secret=0 sub/c.log=0 .git=0 venv/.gitignore=* venv/lib=0")
		t.inRepository(t.src, "/dir/secret")
		t.counted(t.sync("--gitignore", "--delete"), 2, 4)
		t.holds(
			".gitignore=*.log d/.gitignore=!gone.log a.log=0 old/b.log=0 secret=0 sub/ .git=0 venv/.gitignore=* venv/lib=0",
		)
	})
	bothWays(r, "nor replaced, even in a destination that is ignored itself", func(t transfer) {
		t.plant("a=1 .env=1", "a=0 .env=0 x=0")
		t.inRepository(t.dst, "dir\n.env")
		t.counted(t.sync("--gitignore", "--delete"), 1, 1, ".env:conflict")
		t.holds("a=1 .env=0")
	})
	bothWays(r, "an ignored source is refused", func(t transfer) {
		t.plant("a=1", "x=0")
		t.inRepository(t.src, "dir")
		t.refuses(copywork.NotFound, "leave out the source itself", "--gitignore", "--delete")
		t.copy("--gitignore").Fails(1, copywork.NotFound, "leave out the source itself")
	})
	bothWays(r, "rules that cannot be read are reported", func(t transfer) {
		t.plant("rules=a a=1 .gitignore->rules", "")
		t.refuses(copywork.Symlink, "its rules were not applied", "--gitignore", "--strict")
		t.copy("--gitignore", "--strict").Fails(1, copywork.Symlink, "its rules were not applied")
		t.counted(t.sync("--gitignore"), 2, 0, ".gitignore:symlink")
	})
	r.InWorkspace("named sources are matched too", func(w rig.Workspace) {
		treetest.Plant(w, w.Local, strings.Fields(".git/HEAD= .gitignore=*.log a=1 a.log=1 d.log/x=1")...)
		w.Sluice("cp", "--gitignore", "a.log", w.Box+":/").Fails(1, copywork.NotFound, "leave out the source itself")
		w.Sluice("cp", "--gitignore", "a", "a.log", "d.log", w.Box+":/").OK()
		treetest.Holds(w, w.Guest, "a=1")
		w.Sluice("cp", "--gitignore", "-", w.Box+":/").Fails(1, copywork.InvalidRequest, "--gitignore")
	})
}

func TestAProviderCannotWriteInGitsDirectory(t *testing.T) {
	t.Parallel()
	dst := testkit.TempDir(t)
	provider := lyingProvider{
		index: index(record(dir, 1, ".git", ""), record(file, 2, "config", ""), record(file, 1, "a", "")),
		tar:   treetest.Tar(t, nil, ".git/", ".git/config=1", "a=1"),
	}
	rig.Run(t, rig.Program(t, "sluice", rig.MockHub(t, provider), "sync", "box:/src", dst, "--gitignore")).OK()
	treetest.Holds(t, dst, "a=1")
}

func TestUpdateKeepsNewerFiles(t *testing.T) {
	t.Parallel()
	bothWays(rig.Start(t, rig.Options{}), "update", func(t transfer) {
		t.plant("older=1 newer=1 tied=11 dir/a=1 new=1", "older=0 newer=0 tied=0 dir=0")
		info, err := os.Stat(t.src + "/tied")
		t.Must(err)
		rig.SetTime(t, t.dst+"/tied", info.ModTime())
		for _, name := range []string{"/newer", "/dir"} {
			rig.SetTime(t, t.dst+name, info.ModTime().AddDate(1, 0, 0))
		}
		t.counted(t.sync("--update", "--delete"), 3, 0, "dir:conflict")
		t.holds("older=1 newer=0 tied=11 dir=0 new=1")
		t.counted(t.sync("--update", "--checksum"), 0, 0, "dir:conflict")
	})
}
