package tree

import (
	"cmp"
	"strings"

	"github.com/dustin/go-humanize"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/config"
)

// Limits bounds one copy. It is the [limits] table of agent.toml and client.toml.
type Limits struct {
	// Bytes counts files at their full size, holes included.
	Bytes     config.Size `toml:"max_bytes"`
	Entries   int64       `toml:"max_entries"`
	Depth     int         `toml:"max_depth"`
	PathBytes int         `toml:"max_path_bytes"`
	// FreeFloor is how much of a filesystem a copy leaves free. If it is not set,
	// that is 256 MiB or a twentieth of the filesystem, whichever is less.
	FreeFloor *config.Size `toml:"min_free_bytes"`
}

// WithDefaults fills in the limits that are not set, and refuses negative ones.
func (l Limits) WithDefaults() (Limits, error) {
	if min(int64(l.Bytes), l.Entries, int64(l.Depth), int64(l.PathBytes)) < 0 {
		return l, config.Invalid("limits", "a limit cannot be negative")
	}
	l.Bytes, l.Entries = cmp.Or(l.Bytes, 256<<30), cmp.Or(l.Entries, 2_000_000)
	l.Depth, l.PathBytes = cmp.Or(l.Depth, 256), cmp.Or(l.PathBytes, 4096)
	return l, nil
}

func overLimit(setting, format string, args ...any) *copywork.Error {
	return copywork.Errorf(copywork.LimitExceeded, format+" (%s)", append(args, setting)...).
		WithRemedy("Copy less at once, or raise " + setting + " under [limits].")
}

// checkPath applies the limits on one slash-separated path.
func (l Limits) checkPath(path string) error {
	const shown = 60
	path = strings.TrimPrefix(path, "/")
	if len(path) > l.PathBytes {
		return overLimit("max_path_bytes", "the path %.*q... is longer than the limit of %d bytes", shown, path, l.PathBytes)
	}
	if strings.Count(path, "/") >= l.Depth {
		return overLimit("max_depth", "the path %.*q... is beyond the depth limit of %d", shown, path, l.Depth)
	}
	return nil
}

// meter holds one copy to its limits.
type meter struct {
	limits         Limits
	bytes, entries int64
}

func (m *meter) addEntry(path string) error {
	if m.entries++; m.entries > m.limits.Entries {
		return overLimit("max_entries", "the copy has more than the limit of %d entries", m.limits.Entries)
	}
	return m.limits.checkPath(path)
}

func (m *meter) addBytes(n int64) error {
	if n > int64(m.limits.Bytes)-m.bytes {
		return overLimit("max_bytes", "the copy is larger than the limit of %d bytes", m.limits.Bytes).
			WithRemedy("Copy less at once, or raise max_bytes: under [limits], or in the ticket if that has a lower one.")
	}
	m.bytes += n
	return nil
}

// floor keeps a copy from filling a filesystem. It asks the filesystem again
// after every spaceCheckBytes, since others write there too.
type floor struct {
	dir     Dir
	keep    *config.Size
	allowed int64
	// taken is what the copy has used so far.
	taken int64
}

const (
	spaceCheckBytes = 16 << 20
	entryCost       = 4 << 10 // what an inode and its name are taken to need
)

func (f *floor) take(n int64) error {
	if n > f.allowed {
		if err := f.renew(n); err != nil {
			return err
		}
	}
	f.allowed -= n
	f.taken += n
	return nil
}

// renew asks the filesystem how much more may be written, and fails if that is less than n.
func (f *floor) renew(n int64) error {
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
		showSize(f.taken+n), showSize(min(free+f.taken, total)), showSize(keep)).
		WithRemedy("Nothing was changed. Free some space, or copy less at once.")
}

func showSize(n int64) string { return humanize.IBytes(uint64(n)) }

// isFull reports whether err says that a filesystem has no room, or none above its floor.
func isFull(err error) bool {
	return err != nil && copywork.AsError(err).Code == copywork.NoSpace
}
