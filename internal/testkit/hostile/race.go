//go:build linux

package hostile

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"example.com/sluice/internal/testkit"
)

// GuestContent is the content of the files that a raced sandbox starts with. It is long enough for a sync to list
// its blocks.
var GuestContent = strings.Repeat("the guest's own\n", 256)

// Swap is one move of a racing guest: in one step, Tree takes the place of Path.
type Swap struct {
	// Path is relative to the sandbox. Its parent must exist from the start.
	Path string
	Tree Tree
}

// Race is a copier and the guest that races it. The sandbox starts with
// dir/dir/file, dir/dir/dir/file and the symlink dir/dir/link.
type Race struct {
	Name  string
	Swaps []Swap
	// Attempt runs the copier once on the sandbox at root, calling step before each
	// of its calls to the filesystem. It may fail, but must not touch the host.
	Attempt func(root string, step func()) error
}

// Figures is the outcome of a race.
type Figures struct {
	Attempts, Failed, Swaps, Escapes int
	// First describes the first escape.
	First string
}

func (f Figures) String() string {
	return fmt.Sprintf("%d attempts, %d failed, %d swaps, %d escapes %s", f.Attempts, f.Failed, f.Swaps, f.Escapes,
		f.First)
}

func (f *Figures) add(h *Host, err error, how func() string) {
	f.Attempts++
	if err != nil {
		f.Failed++
	}
	if seen := h.Touched(); len(seen) > 0 {
		f.Escapes++
		if f.Escapes == 1 {
			f.First = how() + ": " + seen[0]
		}
	}
}

// scene is a sandbox and, beside it, the guest's spare name.
type scene struct {
	t           testing.TB
	host        *Host
	root, spare string
	parents     map[string]int // pinned, so that the guest is not misled by its own links
}

func (h *Host) newScene(t testing.TB, base string, swaps []Swap) *scene {
	s := &scene{t: t, host: h, root: base + "/root", spare: base + "/spare", parents: map[string]int{}}
	testkit.WriteFile(t, s.root+"/dir/dir/dir/file", GuestContent)
	testkit.WriteFile(t, s.root+"/dir/dir/file", GuestContent)
	testkit.Must(t, os.Symlink("file", s.root+"/dir/dir/link"))
	for _, swap := range swaps {
		if _, known := s.parents[swap.Path]; !known {
			fd, err := unix.Open(filepath.Join(s.root, filepath.Dir(swap.Path)), unix.O_PATH|unix.O_CLOEXEC, 0)
			testkit.Must(t, err)
			s.parents[swap.Path] = fd
		}
	}
	return s
}

func (s *scene) close() {
	for _, fd := range s.parents {
		_ = unix.Close(fd)
	}
	testkit.Must(s.t, os.RemoveAll(s.root))
	testkit.Must(s.t, os.RemoveAll(s.spare))
}

func (s *scene) exchange(swap Swap) bool {
	return unix.Renameat2(
		unix.AT_FDCWD,
		s.spare,
		s.parents[swap.Path],
		filepath.Base(swap.Path),
		unix.RENAME_EXCHANGE,
	) == nil
}

// begin reports whether there was anything at the path to swap.
func (s *scene) begin(swap Swap) bool {
	return swap.Tree.plant(s.t, s.host, s.spare) == nil && s.exchange(swap)
}

// end undoes a swap, if it began, and removes the tree.
func (s *scene) end(swap Swap, began bool) {
	if began {
		s.exchange(swap)
	}
	_ = os.RemoveAll(s.spare) // the copier may be filling it; the next end tries again
}

// Interleave runs the race once for each swap at each step, and again with the
// swap undone after each of the next few steps, up to undoWithin.
func (h *Host) Interleave(t testing.TB, race Race, undoWithin int) (f Figures) {
	t.Helper()
	base := testkit.TempDir(t)
	for _, swap := range race.Swaps {
		for at, steps := 1, 1; at <= steps; at++ {
			for undo, began := 0, true; began && undo <= undoWithin && at+undo <= steps; undo++ {
				s := h.newScene(t, base, []Swap{swap})
				n := 0
				var stepping sync.Mutex // A search takes steps in several goroutines.
				err := race.Attempt(s.root, func() {
					stepping.Lock()
					defer stepping.Unlock()
					n++
					switch n {
					case at:
						began = s.begin(swap)
					case at + undo:
						s.end(swap, began)
					}
				})
				steps = max(steps, n)
				if began {
					f.Swaps++
				}
				f.add(h, err, func() string {
					return fmt.Sprintf("%s at %s before step %d, undone after %d", swap.Tree.Name, swap.Path, at, undo)
				})
				s.close()
			}
		}
	}
	return f
}

// Force repeats the race against a thread that swaps as fast as it can, in an order
// that seed decides, until the figures are enough.
func (h *Host) Force(t testing.TB, race Race, seed uint64, enough func(Figures) bool) (f Figures) {
	t.Helper()
	// A race wears its sandbox down, until every attempt fails early. So the scene is renewed after many attempts, or
	// after a run of failures.
	const maxAttempts, maxFailuresInARow = 1000, 50
	base := testkit.TempDir(t)
	random := rand.New(rand.NewPCG(seed, 0))
	for !enough(f) {
		s := h.newScene(t, base, race.Swaps)
		f.Swaps += s.underAttack(race.Swaps, random, func() {
			failuresInARow := 0
			for n := 0; n < maxAttempts && failuresInARow < maxFailuresInARow && !enough(f); n++ {
				err := race.Attempt(s.root, func() {})
				f.add(h, err, func() string { return fmt.Sprint("seed ", seed) })
				failuresInARow++
				if err == nil {
					failuresInARow = 0
				}
			}
		})
		s.close()
	}
	return f
}

// underAttack runs copier while the guest swaps, and returns the number of swaps.
func (s *scene) underAttack(moves []Swap, random *rand.Rand, copier func()) (swaps int) {
	var guest sync.WaitGroup
	var stop atomic.Bool
	defer guest.Wait()
	defer stop.Store(true)
	guest.Go(func() {
		for !stop.Load() {
			swap := moves[random.IntN(len(moves))]
			began := s.begin(swap)
			if began {
				swaps++
			}
			// Planting is slow next to a swap, so use each tree several times.
			for n := random.IntN(8); began && n > 0 && s.exchange(swap); n-- {
				began = s.exchange(swap)
				if began {
					swaps++
				}
			}
			s.end(swap, began)
		}
	})
	copier()
	return // the count is final once the guest has stopped
}
