package localfs

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"runtime"
	"strconv"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"example.com/sluice/internal/posixacl"
	"example.com/sluice/internal/reflink"
	"example.com/sluice/internal/tree"
)

func (d *dir) renameAtomically(oldName string, to *dir, newName string, mode tree.RenameMode) error {
	flags := uint(unix.RENAME_NOREPLACE)
	if mode == tree.Exchange {
		flags = unix.RENAME_EXCHANGE
	}
	return unix.Renameat2(d.fd(), oldName, to.fd(), newName, flags)
}

// unnamed makes a file without a name, which disappears even if the client is killed. It returns nil
// where that cannot be done, and on ZFS. There, naming such a file would wait for a commit of the whole pool.
func (d *dir) unnamed(name string) *file {
	const zfsMagic = 0x2fc12fc1
	var st unix.Statfs_t
	if unix.Fstatfs(d.fd(), &st) != nil || uint32(st.Type) == zfsMagic {
		return nil
	}
	fd, err := unix.Openat(d.fd(), ".", unix.O_RDWR|unix.O_TMPFILE|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return nil
	}
	proc := "/proc/self/fd/" + strconv.Itoa(fd)
	if unix.Access(proc, unix.F_OK) != nil {
		_ = unix.Close(fd)
		return nil
	}
	link := func() error { return unix.Linkat(unix.AT_FDCWD, proc, d.fd(), name, unix.AT_SYMLINK_FOLLOW) }
	return &file{File: os.NewFile(uintptr(fd), name), link: link, name: name}
}

// isMountPoint finds the bind mounts that have their parent's device. Before Linux
// 5.8 it finds none.
func (d *dir) isMountPoint(name string) bool {
	var st unix.Statx_t
	err := unix.Statx(d.fd(), name, unix.AT_SYMLINK_NOFOLLOW|unix.AT_NO_AUTOMOUNT, 0, &st)
	return err == nil && st.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
}

// SyncAll calls syncfs on the filesystems where that is known to be durable. syncfs reports failures only
// since Linux 5.8, which is recognised here by STATX_ATTR_MOUNT_ROOT, a flag of the same release.
func (d *dir) SyncAll() error {
	var fs unix.Statfs_t
	var st unix.Statx_t
	if unix.Fstatfs(d.fd(), &fs) != nil || unix.Statx(d.fd(), "", unix.AT_EMPTY_PATH, 0, &st) != nil ||
		st.Attributes_mask&unix.STATX_ATTR_MOUNT_ROOT == 0 {
		return errors.ErrUnsupported
	}
	switch uint32(fs.Type) {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC:
		return unix.Syncfs(d.fd())
	}
	return errors.ErrUnsupported
}

func (d *dir) setModTime(mtime time.Time) error  { return futimens(d.fd(), mtime) }
func (f *file) setModTime(mtime time.Time) error { return futimens(int(f.Fd()), mtime) }

// futimens stands in for os.Chtimes, which wraps around in the year 2262, and for
// AT_EMPTY_PATH, which utimensat has taken only since Linux 5.8.
func futimens(fd int, mtime time.Time) error {
	ts, err := unix.TimeToTimespec(mtime)
	if err != nil {
		return err
	}
	times := [2]unix.Timespec{{Nsec: unix.UTIME_OMIT}, ts}
	_, _, errno := unix.Syscall6(unix.SYS_UTIMENSAT, uintptr(fd), 0, uintptr(unsafe.Pointer(&times)), 0, 0, 0)
	if errno != 0 {
		return errno
	}
	return nil
}

func (f *file) StartSync() { _ = unix.SyncFileRange(int(f.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WRITE) }

func (f *file) Clone(offset int64, from io.ReaderAt, fromOffset, size int64) error {
	source, ok := from.(*os.File)
	if !ok {
		return errors.ErrUnsupported
	}
	defer runtime.KeepAlive(source)
	return reflink.Clone(int(f.Fd()), offset, int(source.Fd()), fromOffset, size)
}

// blockSize returns the unit in which a filesystem counts its blocks. Bsize is only the best size for a transfer.
func blockSize(st *unix.Statfs_t) uint64 { return uint64(st.Frsize) }

func changeTime(st *syscall.Stat_t) time.Time { return time.Unix(st.Ctim.Unix()) }

func (d *dir) Defaults() (defaults tree.Defaults, err error) {
	info, err := d.self.Stat()
	if err != nil {
		return defaults, err
	}
	if info.Mode()&fs.ModeSetgid != 0 {
		defaults.SetGID = true
		defaults.GID = info.Sys().(*syscall.Stat_t).Gid
	}
	acl, err := posixacl.Default(d.fd())
	defaults.ACL = string(acl)
	return defaults, err
}

func (d *dir) SetDefaults(defaults tree.Defaults) error {
	info, err := d.self.Stat()
	if err != nil {
		return err
	}
	mode := info.Mode().Perm()
	if defaults.SetGID {
		// A user who is not in the group cannot give a directory to it. New entries then get the user's own group.
		err := d.self.Chown(-1, int(defaults.GID))
		if err == nil {
			mode |= fs.ModeSetgid
		} else if !errors.Is(err, fs.ErrPermission) {
			return err
		}
	}
	if err := d.self.Chmod(mode); err != nil {
		return err
	}
	return posixacl.SetDefault(d.fd(), []byte(defaults.ACL))
}
