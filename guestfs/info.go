//go:build linux

package guestfs

import (
	"io/fs"
	"time"

	"golang.org/x/sys/unix"
)

// Info describes an inode.
type Info struct {
	// Mode holds the type and the permission bits, and no others.
	Mode    fs.FileMode
	Size    int64
	ModTime time.Time
	// ChangeTime is when the inode last changed. Only the filesystem can set it.
	ChangeTime time.Time
	UID, GID   uint32
	Links      uint32
	Device     uint64
	Inode      uint64
	// Birth is the time of creation in nanoseconds, or 0 if the filesystem
	// keeps none that lasts. It tells an inode from a later one with
	// the same number.
	Birth int64
}

var fileTypes = map[uint16]fs.FileMode{
	unix.S_IFDIR:  fs.ModeDir,
	unix.S_IFLNK:  fs.ModeSymlink,
	unix.S_IFIFO:  fs.ModeNamedPipe,
	unix.S_IFSOCK: fs.ModeSocket,
	unix.S_IFBLK:  fs.ModeDevice,
	unix.S_IFCHR:  fs.ModeDevice | fs.ModeCharDevice,
	unix.S_IFREG:  0,
}

func stat(fd int) (Info, error) {
	var st unix.Statx_t
	err := call(func() error {
		return unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &st)
	})
	if err != nil {
		return Info{}, err
	}
	fileType, known := fileTypes[st.Mode&unix.S_IFMT]
	if !known {
		fileType = fs.ModeIrregular
	}
	info := Info{
		Mode:       fileType | fs.FileMode(st.Mode).Perm(),
		Size:       int64(st.Size),
		ModTime:    time.Unix(st.Mtime.Sec, int64(st.Mtime.Nsec)),
		ChangeTime: time.Unix(st.Ctime.Sec, int64(st.Ctime.Nsec)),
		UID:        st.Uid,
		GID:        st.Gid,
		Links:      st.Nlink,
		Device:     unix.Mkdev(st.Dev_major, st.Dev_minor),
		Inode:      st.Ino,
	}
	if st.Mask&unix.STATX_BTIME != 0 {
		info.Birth = time.Unix(st.Btime.Sec, int64(st.Btime.Nsec)).UnixNano()
	}
	return info, nil
}

// requireRegular says why an inode is not a regular file.
func (i Info) requireRegular() error {
	switch i.Mode.Type() {
	case 0:
		return nil
	case fs.ModeDir:
		return unix.EISDIR
	case fs.ModeSymlink:
		return ErrSymlink
	}
	return ErrNotRegular
}
