//go:build linux || darwin

package localfs

import (
	"errors"
	"io/fs"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"example.com/sluice/internal/tree"
)

const (
	nonblock     = unix.O_NONBLOCK
	resumeAccess = unix.O_RDONLY
)

func addInode(info *tree.Info, fi fs.FileInfo) {
	if st, ok := fi.Sys().(*syscall.Stat_t); ok {
		info.UID = st.Uid
		info.GID = st.Gid
		info.Links = uint32(st.Nlink)
		info.Device = uint64(st.Dev) //nolint:unconvert // Dev is narrower on macOS
		info.ID.Inode = st.Ino
		info.ChangeTime = changeTime(st)
	}
}

func (d *dir) fd() int { return int(d.self.Fd()) }

func (d *dir) rename(oldName string, to *dir, newName string) error {
	return unix.Renameat(d.fd(), oldName, to.fd(), newName)
}

func (d *dir) link(oldName string, to *dir, newName string) error {
	return unix.Linkat(d.fd(), oldName, to.fd(), newName, 0)
}

func (d *dir) symlink(target, name string, attr tree.Attr) error {
	if err := d.root.Symlink(target, name); err != nil {
		return refusal(err)
	}
	if !attr.ModTime.IsZero() {
		if err := d.setLinkTime(name, attr.ModTime); err != nil {
			return err
		}
	}
	return chown(attr, func(uid, gid int) error { return d.root.Lchown(name, uid, gid) })
}

func (d *dir) setLinkTime(name string, mtime time.Time) error {
	ts, err := unix.TimeToTimespec(mtime)
	if err != nil {
		return err
	}
	return unix.UtimesNanoAt(
		d.fd(),
		name,
		[]unix.Timespec{unix.NsecToTimespec(time.Now().UnixNano()), ts},
		unix.AT_SYMLINK_NOFOLLOW,
	)
}

func (d *dir) Sync() error {
	if err := d.self.Sync(); !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENOTSUP) {
		return err
	}
	return nil // this filesystem has nothing to sync for a directory
}

func (d *dir) Space() (free, total int64, err error) {
	var st unix.Statfs_t
	err = unix.Fstatfs(d.fd(), &st)
	return int64(st.Bavail * blockSize(&st)), int64(st.Blocks * blockSize(&st)), err
}
