package sync

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"pgregory.net/rapid"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// So few names make the two sides clash often. "a.b" sorts between "a" and "a/b".
var names = rapid.SampledFrom([]string{"a", "a.b", "b", "new\nline", "\xff", spared})

const spared = "spared"

// clock gives each change a time of its own, as only --checksum tells two files of one size and time apart.
var clock atomic.Int64

// shuffle changes a tree at random, and grows one from an empty directory.
func (t transfer) shuffle(r *rapid.T, dir string, depth int) {
	t.Must(os.Chmod(dir, 0o700))
	for _, name := range rapid.SliceOfNDistinct(names, 0, 5, rapid.ID).Draw(r, "names") {
		path := filepath.Join(dir, name)
		kind := rapid.SampledFrom([]string{"dir", "dir", "file", "link", "nothing"}).Draw(r, "kind")
		if info, err := os.Lstat(path); err == nil && (kind != "dir" || !info.IsDir()) {
			rig.Run(t, rig.Command("chmod", nil, "-Rf", "u+w", dir))
			t.Must(os.RemoveAll(path))
		}
		switch {
		case kind == "dir" && depth < 3:
			t.Must(os.MkdirAll(path, 0o700))
			t.shuffle(r, path, depth+1)
			t.Must(os.Chmod(path, rapid.SampledFrom([]fs.FileMode{0o755, 0o700, 0o555}).Draw(r, "mode")))
		case kind == "file":
			t.Must(
				os.WriteFile(
					path,
					[]byte(rapid.StringN(0, 3, -1).Draw(r, "content")),
					rapid.SampledFrom([]fs.FileMode{0o644, 0o400}).Draw(r, "mode"),
				),
			)
		case kind == "link":
			t.Must(os.Symlink(names.Draw(r, "target"), path))
		default:
			continue
		}
		rig.SetTime(t, path, time.Unix(1e9, clock.Add(1)))
	}
}

// split parts a snapshot into what the pattern **/spared leaves out, and the rest.
func split(s testkit.Snapshot) (excluded, rest testkit.Snapshot) {
	excluded, rest = testkit.Snapshot{}, testkit.Snapshot{}
	for path, description := range s.Below() {
		if strings.Contains(path, spared) {
			excluded[path] = description
		} else {
			rest[path] = description
		}
	}
	return excluded, rest
}

func TestAnyTreeBecomesAnyOther(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	bothWays(r, "random", func(t transfer) {
		t.plant("", "")
		rapid.Check(t, func(r *rapid.T) {
			t.shuffle(r, t.src, 0)
			t.shuffle(r, t.dst, 0)
			t.sparesWhatIsExcluded()
			before, foreseen := testkit.Snap(t, t.dst).Below(), t.sync("--delete", "--dry-run")
			var extras int64
			for path := range before {
				if _, kept := testkit.Snap(t, t.src)[path]; !kept {
					extras++
				}
			}
			t.counted(t.sync("--delete"), foreseen.Files, extras)
			t.matches()
			if t.Failed() {
				r.FailNow()
			}
		})
	})
}

// sparesWhatIsExcluded syncs with a pattern. That may be refused, as a file cannot take
// the place of a directory that holds an excluded path.
func (t transfer) sparesWhatIsExcluded() {
	excluded, rest := split(testkit.Snap(t, t.dst))
	result := t.run("--delete", "--exclude", "**/"+spared)
	excludedNow, restNow := split(testkit.Snap(t, t.dst))
	testkit.Same(t, excludedNow, excluded)
	if strings.Contains(result.Stderr, "holds a mount or an excluded path") {
		testkit.Same(t, restNow, rest)
		return
	}
	result.OK()
	_, want := split(testkit.Snap(t, t.src))
	for path := range excluded {
		for dir := filepath.Dir(path); dir != "."; dir = filepath.Dir(dir) {
			if _, inSource := want[dir]; !inSource && rest[dir] != "" {
				want[dir] = rest[dir]
			}
		}
	}
	testkit.Same(t, restNow, want)
}
