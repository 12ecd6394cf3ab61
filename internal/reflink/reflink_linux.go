// Package reflink lets one file share another's blocks, on filesystems such as XFS and btrfs.
package reflink

import (
	"errors"

	"golang.org/x/sys/unix"
)

// Clone makes size bytes of the file to, starting at toOffset, a copy-on-write clone of the same number of bytes of
// the file from. It returns [errors.ErrUnsupported] if the bytes must be copied instead: the files are on different
// filesystems, the filesystem cannot clone, or a range does not consist of whole blocks.
func Clone(to int, toOffset int64, from int, fromOffset, size int64) error {
	if size == 0 {
		return nil // The kernel would take a size of zero to mean the rest of the file.
	}
	err := unix.IoctlFileCloneRange(to, &unix.FileCloneRange{
		Src_fd:      int64(from),
		Src_offset:  uint64(fromOffset),
		Src_length:  uint64(size),
		Dest_offset: uint64(toOffset),
	})
	for _, refusal := range []error{unix.EXDEV, unix.EOPNOTSUPP, unix.EINVAL, unix.ENOTTY, unix.ENOSYS} {
		if errors.Is(err, refusal) {
			return errors.ErrUnsupported
		}
	}
	return err
}
