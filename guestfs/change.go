//go:build linux

package guestfs

import (
	"errors"
	"io/fs"

	"golang.org/x/sys/unix"
)

// Mkdir makes the directory name, with mode 0700.
func (d *Dir) Mkdir(name string) error { return d.MkdirMode(name, 0o700) }

// MkdirMode makes the directory name with the permission bits of mode, less the process's umask.
func (d *Dir) MkdirMode(name string, mode fs.FileMode) error {
	return onLeaf("mkdir", name, func(name leaf) error {
		return d.view.change(func() error { return unix.Mkdirat(d.fd, string(name), uint32(mode.Perm())) })
	})
}

// Unlock gives the owner of the directory name all rights to it, so that a
// caller without privilege can fill or empty it.
func (d *Dir) Unlock(name string) error {
	return onLeaf("chmod", name, func(name leaf) error {
		return d.pinned(name, func(fd int, info Info) error {
			if !info.Mode.IsDir() {
				return unix.ENOTDIR
			}
			kept, err := sharingBits(fd)
			if err != nil {
				return err
			}
			return d.view.change(func() error { return unix.Chmod(procPath(fd), uint32(info.Mode.Perm()|0o700)|kept) })
		})
	})
}

// Symlink makes name a symlink to target. attr's mode is ignored.
func (d *Dir) Symlink(target, name string, attr Attr) error {
	return onLeaf("symlink", name, func(name leaf) error {
		if err := d.view.change(func() error { return unix.Symlinkat(target, d.fd, string(name)) }); err != nil {
			return err
		}
		return d.pinned(name, func(fd int, info Info) error {
			if info.Mode.Type() != fs.ModeSymlink {
				return unix.EEXIST
			}
			if err := d.requireOnlyName(name, info); err != nil {
				return err
			}
			return attr.applyTimeAndOwner(fd, d.view)
		})
	})
}

// requireOnlyName fails with EEXIST unless name is the only name of the inode that info describes. The guest may
// have put a hard link to a host file there. A link count of one rules that out only if the one name is still this
// name, and not the host's, so it looks again.
func (d *Dir) requireOnlyName(name leaf, info Info) error {
	if info.Links != 1 {
		return unix.EEXIST
	}
	err := d.pinned(name, func(_ int, now Info) error {
		if now.Device != info.Device || now.Inode != info.Inode || now.Links != 1 {
			return unix.EEXIST
		}
		return nil
	})
	if errors.Is(err, unix.ENOENT) {
		return unix.EEXIST
	}
	return err
}

// Link makes a hard link to the regular file oldName. The link is called newName, and is in the directory to.
func (d *Dir) Link(oldName string, to *Dir, newName string) error {
	return onLeaves("link", oldName, newName, func(oldName, newName leaf) error {
		return d.pinned(oldName, func(fd int, info Info) error {
			if err := info.requireRegular(); err != nil {
				return err
			}
			return to.adopt(fd, newName)
		})
	})
}

// adopt makes a hard link in d to the inode that fd refers to.
func (d *Dir) adopt(fd int, name leaf) error {
	return d.view.change(func() error {
		return unix.Linkat(unix.AT_FDCWD, procPath(fd), d.fd, string(name), unix.AT_SYMLINK_FOLLOW)
	})
}

// RenameMode says what a rename does if the new name exists.
type RenameMode uint

// The modes of a rename.
const (
	Overwrite RenameMode = 0                     // take its place
	NoReplace RenameMode = unix.RENAME_NOREPLACE // fail
	Exchange  RenameMode = unix.RENAME_EXCHANGE  // swap the two
)

// Rename moves oldName into the directory to, as newName. A symlink under either name is moved
// or replaced, never followed.
func (d *Dir) Rename(oldName string, to *Dir, newName string, mode RenameMode) error {
	return onLeaves("rename", oldName, newName, func(oldName, newName leaf) error {
		return busyMeansMount(d.view.change(func() error {
			return unix.Renameat2(d.fd, string(oldName), to.fd, string(newName), uint(mode&(NoReplace|Exchange)))
		}))
	})
}

// Remove removes name, which is not a directory.
func (d *Dir) Remove(name string) error { return d.unlink(name, 0) }

// RemoveDir removes the empty directory name.
func (d *Dir) RemoveDir(name string) error { return d.unlink(name, unix.AT_REMOVEDIR) }

func (d *Dir) unlink(name string, flags int) error {
	return onLeaf("remove", name, func(name leaf) error {
		return busyMeansMount(d.view.change(func() error { return unix.Unlinkat(d.fd, string(name), flags) }))
	})
}

func busyMeansMount(err error) error {
	if errors.Is(err, unix.EBUSY) {
		return ErrMount
	}
	return err
}

func onLeaves(op, oldName, newName string, do func(oldName, newName leaf) error) error {
	to, err := parseLeaf(newName)
	if err != nil {
		return describe(op, newName, err)
	}
	return onLeaf(op, oldName, func(from leaf) error { return do(from, to) })
}
