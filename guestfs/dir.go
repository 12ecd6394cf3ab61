//go:build linux

package guestfs

import (
	"cmp"
	"encoding/binary"
	"errors"
	"io/fs"
	"iter"

	"golang.org/x/sys/unix"
)

// Dir is an open directory in a guest's tree. Its methods may be called
// concurrently, except for Names, EachName and Close.
type Dir struct {
	fd   int
	view *view
}

// OpenRoot pins the top of a guest's tree. path is the host's own, and is
// resolved as usual: no part of it may be under a guest's control.
func OpenRoot(path string) (*Dir, error) {
	var fd int
	err := call(func() (err error) {
		fd, err = unix.Open(path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		return err
	})
	if err != nil {
		return nil, describe("open", path, err)
	}
	root, err := newRoot(fd)
	return root, describe("open", path, err)
}

// OpenChildRoot pins the directory name as the top of a guest's tree. Unlike
// OpenDir it accepts a mount point, so d must be the host's own directory.
func (d *Dir) OpenChildRoot(name string) (*Dir, error) {
	var fd int
	err := onLeaf("open", name, func(name leaf) error {
		return call(func() (err error) {
			fd, err = unix.Openat(d.fd, string(name), unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
			return err
		})
	})
	if err != nil {
		return nil, err
	}
	root, err := newRoot(fd)
	return root, describe("open", name, err)
}

// OpenDir opens the directory name.
func (d *Dir) OpenDir(name string) (*Dir, error) {
	var fd int
	err := onLeaf("open", name, func(name leaf) (err error) {
		// O_DIRECTORY refuses every other type before it is opened.
		fd, err = d.resolve(name, unix.O_RDONLY|unix.O_DIRECTORY, 0)
		return err
	})
	if err != nil {
		return nil, err
	}
	return &Dir{fd, d.view}, nil
}

// Close releases the directory.
func (d *Dir) Close() error { return closeOnce(&d.fd) }

// closeOnce keeps a second Close from closing another file that has been given the same number.
func closeOnce(fd *int) error {
	err := unix.Close(*fd)
	*fd = -1
	return err
}

// Stat describes the directory itself.
func (d *Dir) Stat() (Info, error) {
	info, err := stat(d.fd)
	return d.view.show(info), describe("stat", ".", err)
}

// Lstat describes name. For a symlink, it describes the link.
func (d *Dir) Lstat(name string) (info Info, err error) {
	err = onLeaf("lstat", name, func(name leaf) error {
		return d.pinned(name, func(_ int, found Info) error {
			info = found
			return nil
		})
	})
	return info, err
}

// Readlink returns the text of the symlink name.
func (d *Dir) Readlink(name string) (target string, err error) {
	target, _, err = d.ReadlinkInfo(name)
	return target, err
}

// ReadlinkInfo returns the text of the symlink name, and describes that same link, however a guest swaps the name.
func (d *Dir) ReadlinkInfo(name string) (target string, link Info, err error) {
	err = onLeaf("readlink", name, func(name leaf) error {
		return d.pinned(name, func(fd int, info Info) error {
			if info.Mode.Type() != fs.ModeSymlink {
				return unix.EINVAL
			}
			link = info
			return call(func() error {
				buf := make([]byte, unix.PathMax)
				n, err := unix.Readlinkat(fd, "", buf)
				target = string(buf[:max(n, 0)])
				return err
			})
		})
	})
	return target, link, err
}

// Names yields the names in the directory, in no order, a few at a time.
func (d *Dir) Names() iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		if err := d.EachName(func(name string, _ bool) bool { return yield(name, nil) }); err != nil {
			yield("", err)
		}
	}
}

// EachName calls visit for the names that [Dir.Names] yields, until visit returns false. regular says that the
// directory lists the name as a regular file. That is only a hint: some filesystems never say so, and the guest can
// replace the file at any moment.
func (d *Dir) EachName(visit func(name string, regular bool) bool) error {
	// These are the offsets of two fields of Linux's struct linux_dirent64.
	const lengthAt, typeAt = 16, 18
	_, err := unix.Seek(d.fd, 0, unix.SEEK_SET)
	buf := make([]byte, 8<<10)
	var names []string
	for err == nil {
		var n int
		err = call(func() (err error) {
			n, err = unix.Getdents(d.fd, buf)
			return err
		})
		if n <= 0 {
			break
		}
		for records := buf[:n]; len(records) > 0; {
			length := binary.NativeEndian.Uint16(records[lengthAt:])
			_, _, names = unix.ParseDirent(records[:length], 1, names[:0])
			if len(names) > 0 && !visit(names[0], records[typeAt] == unix.DT_REG) {
				return nil
			}
			records = records[length:]
		}
	}
	return describe("list", ".", err)
}

// IsSetgid reports whether the directory has the setgid bit, by which the kernel gives its group to new entries.
func (d *Dir) IsSetgid() (bool, error) {
	bits, err := sharingBits(d.fd)
	return bits&unix.S_ISGID != 0, describe("stat", ".", err)
}

// SetAttr changes the directory itself.
func (d *Dir) SetAttr(attr Attr) error {
	var kept uint32
	var err error
	if attr.KeepSharing || d.view.KeepSetgid {
		kept, err = sharingBits(d.fd)
	}
	if !attr.KeepSharing {
		kept &= unix.S_ISGID
	}
	if err == nil {
		err = attr.apply(d.fd, kept, d.view)
	}
	return describe("set attributes", ".", err)
}

// Sync makes the directory's entries durable.
func (d *Dir) Sync() error {
	err := call(func() error { return unix.Fsync(d.fd) })
	if errors.Is(err, unix.EINVAL) {
		return nil // this filesystem has nothing to sync for a directory
	}
	return describe("sync", ".", err)
}

// SyncAll writes out the directory's whole filesystem, and reports any write to it that has
// failed since the directory was opened. A Sync must follow, to flush the disk's cache.
// It returns [errors.ErrUnsupported] on a filesystem, such as FUSE, whose syncfs is not known to do all this.
func (d *Dir) SyncAll() error {
	st, err := d.filesystem()
	switch uint32(st.Type) {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC:
		err = call(func() error { return unix.Syncfs(d.fd) })
	default:
		err = cmp.Or(err, errors.ErrUnsupported)
	}
	return describe("sync", ".", err)
}

// Space returns the free and total bytes of the directory's filesystem.
func (d *Dir) Space() (free, total int64, err error) {
	st, err := d.filesystem()
	// Blocks are counted in Frsize. Bsize is only the best size for a transfer, and is far larger on virtiofs and NFS.
	return int64(st.Bavail * uint64(st.Frsize)), int64(st.Blocks * uint64(st.Frsize)), describe("statfs", ".", err)
}
