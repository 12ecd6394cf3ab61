// Package disk measures the filesystems on which the hub keeps its store and its audit log.
package disk

import (
	"io/fs"
	"syscall"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/config"
)

// Space describes a filesystem, in bytes.
type Space struct {
	// Free is what a process without privileges may still use.
	Free, Total int64
	// Floor is how much must stay free.
	Floor int64
}

// Measure describes the filesystem that holds dir. floor is the setting min_free_bytes, or nil for its default.
func Measure(dir string, floor *config.Size) (Space, error) {
	var st syscall.Statfs_t
	if err := syscall.Statfs(dir, &st); err != nil {
		return Space{}, &fs.PathError{Op: "statfs", Path: dir, Err: err}
	}
	// Blocks are counted in fragments. Bsize is only the preferred size of a write.
	total := int64(st.Blocks) * st.Frsize
	return Space{Free: int64(st.Bavail) * st.Frsize, Total: total, Floor: config.Floor(floor, total)}, nil
}

// Same reports whether two directories are known to be on one filesystem.
func Same(a, b string) bool {
	var first, second syscall.Stat_t
	return syscall.Stat(a, &first) == nil && syscall.Stat(b, &second) == nil && first.Dev == second.Dev
}

// AtFloor returns the error for a part of the hub that may not grow.
func (s Space) AtFloor(part string) *copywork.Error {
	return copywork.Errorf(copywork.NoSpace,
		"the hub's %s has no room to grow: %d bytes of its disk are free, and %d must stay free (min_free_bytes)",
		part, s.Free, s.Floor).WithRemedy("Free some space on the hub, then try again.")
}
