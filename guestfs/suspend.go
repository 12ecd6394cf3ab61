//go:build linux

package guestfs

import (
	"errors"

	"golang.org/x/sys/unix"
)

// inode tells a file from every other that exists, and from a later one with its number.
type inode struct {
	device, number uint64
	birth          int64
}

func (i Info) inode() inode { return inode{i.Device, i.Inode, i.Birth} }

// Suspend closes a file that has its name, and remembers which file it was. [Dir.Resume] can then take it up
// again, so that a caller need not hold a descriptor for each file that it has yet to finish.
func (w *Writer) Suspend() error {
	info, err := stat(w.fd)
	w.suspended = info.inode()
	return errors.Join(w.describe("stat", err), w.Close())
}

// Resume reopens a file that was suspended in this directory, for SetAttr, Sync and Close. It fails with
// [fs.ErrNotExist] unless the name still leads to the very file that w made.
func (d *Dir) Resume(w *Writer) error {
	return w.describe("open", d.pinned(w.name, func(fd int, info Info) (err error) {
		if !info.Mode.IsRegular() || info.inode() != w.suspended {
			return unix.ENOENT
		}
		w.fd, err = reopenForReading(fd)
		return err
	}))
}
