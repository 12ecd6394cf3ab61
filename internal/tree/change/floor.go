package change

import (
	"github.com/dustin/go-humanize"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/config"
	"example.com/sluice/internal/tree"
)

// spaceFloor keeps a copy from filling a filesystem. It asks the filesystem again
// after every spaceCheckBytes, since others write there too.
type spaceFloor struct {
	dir     tree.Dir
	keep    *config.Size
	allowed int64
	// used is what the copy has used so far.
	used int64
}

const (
	spaceCheckBytes = 16 << 20
	entryCost       = 4 << 10 // what an inode and its name are taken to need
)

func (f *spaceFloor) reserve(n int64) error {
	if n > f.allowed {
		if err := f.refresh(n); err != nil {
			return err
		}
	}
	f.allowed -= n
	f.used += n
	return nil
}

// refresh asks the filesystem how much more may be written, and fails if that is less than n.
func (f *spaceFloor) refresh(n int64) error {
	free, total, err := f.dir.Space()
	if err != nil {
		return err
	}
	f.allowed = n + spaceCheckBytes
	if total == 0 {
		return nil
	}
	keep := config.Floor(f.keep, total)
	f.allowed = min(f.allowed, free-keep)
	if n <= f.allowed {
		return nil
	}
	// By the time that anyone runs df, what the copy wrote has been removed again. So the message gives that state.
	return copywork.Errorf(copywork.NoSpace,
		"the copy needs at least %s, but the filesystem has %s free without it, and %s must stay free (min_free_bytes)",
		showSize(f.used+n), showSize(min(free+f.used, total)), showSize(keep)).
		WithRemedy("Nothing was changed. Free some space, or copy less at once.")
}

func showSize(n int64) string { return humanize.IBytes(uint64(n)) }

// isFull reports whether err says that a filesystem has no room, or none above its floor.
func isFull(err error) bool {
	return err != nil && copywork.AsError(err).Code == copywork.NoSpace
}
