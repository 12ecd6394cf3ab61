package localfs

import (
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"example.com/sluice/internal/tree"
)

func (d *dir) renameAtomically(oldName string, to *dir, newName string, mode tree.RenameMode) error {
	flags := uint32(unix.RENAME_EXCL)
	if mode == tree.Exchange {
		flags = unix.RENAME_SWAP
	}
	return unix.RenameatxNp(d.fd(), oldName, to.fd(), newName, flags)
}

// blockSize returns the unit in which a filesystem counts its blocks.
func blockSize(st *unix.Statfs_t) uint64 { return uint64(st.Bsize) }

func changeTime(st *syscall.Stat_t) time.Time { return time.Unix(st.Ctimespec.Unix()) }
