package tree

import (
	"cmp"
	"strings"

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
	l.Bytes = cmp.Or(l.Bytes, 256<<30)
	l.Entries = cmp.Or(l.Entries, 2_000_000)
	l.Depth = cmp.Or(l.Depth, 256)
	l.PathBytes = cmp.Or(l.PathBytes, 4096)
	return l, nil
}

// LimitError returns the error for a copy that exceeds a setting of the [limits] table.
func LimitError(setting, format string, args ...any) *copywork.Error {
	return copywork.Errorf(copywork.LimitExceeded, format+" (%s)", append(args, setting)...).
		WithRemedy("Ask for less at once, or raise " + setting + " under [limits].")
}

// CheckPath applies the limits on one slash-separated path.
func CheckPath(l Limits, path string) error {
	const shown = 60
	path = strings.TrimPrefix(path, "/")
	if len(path) > l.PathBytes {
		return LimitError("max_path_bytes", "the path %.*q... is longer than the limit of %d bytes", shown, path, l.PathBytes)
	}
	if strings.Count(path, "/") >= l.Depth {
		return LimitError("max_depth", "the path %.*q... is beyond the depth limit of %d", shown, path, l.Depth)
	}
	return nil
}

// Meter holds one copy to its limits.
type Meter struct {
	Limits         Limits
	bytes, entries int64
}

// AddEntry counts an entry, and fails if the copy or the path exceeds a limit.
func (m *Meter) AddEntry(path string) error {
	m.entries++
	if m.entries > m.Limits.Entries {
		return LimitError("max_entries", "the copy has more than the limit of %d entries", m.Limits.Entries)
	}
	return CheckPath(m.Limits, path)
}

// AddBytes counts bytes of file content, and fails if the copy exceeds its limit.
func (m *Meter) AddBytes(n int64) error {
	if n > int64(m.Limits.Bytes)-m.bytes {
		return LimitError("max_bytes", "the copy is larger than the limit of %d bytes", m.Limits.Bytes).
			WithRemedy("Copy less at once, or raise max_bytes: under [limits], or in the ticket if that has a lower one.")
	}
	m.bytes += n
	return nil
}
