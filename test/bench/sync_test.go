package bench

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"example.com/sluice/internal/testkit"
)

const syncWork = "That tree with 1 % edited, `sync`"

// BenchmarkSync adds a line to another hundredth of the files before each round. The
// warm-up makes the first, whole copy.
func BenchmarkSync(b *testing.B) {
	bothWays(b, func(b *testing.B, w way) {
		s, p := newFixture(b), startPeers(b, w, nil)
		source := s.goTree(b, w.from())
		var files []string
		testkit.Must(b, filepath.WalkDir(source, func(path string, d fs.DirEntry, err error) error {
			if err == nil && d.Type().IsRegular() {
				files = append(files, path)
			}
			return err
		}))
		edit := func(round int) {
			for i := round; i < len(files); i += 100 {
				testkit.Must(b, os.Chmod(files[i], 0o644)) // a toolchain in the module cache is read-only
				testkit.WriteFile(b, files[i], testkit.ReadFile(b, files[i])+fmt.Sprintln("// round", round))
			}
		}
		course{
			fixture: s,
			way:     w,
			source:  source,
			runs:    5,
			before:  edit,
		}.against(
			b,
			syncWork,
			s.sluice("sync", w),
			rival{p.rsync(relayed), 0.5},
			rival{p.rsync(direct), 0},
		)
	})
}
