//go:build linux

package guestfs

import "golang.org/x/sys/unix"

// Mount is what the kernel knows of the top of a mount without asking its filesystem.
type Mount struct {
	// ID is as in /proc/PID/mountinfo.
	ID            uint64
	Device, Inode uint64
}

// OpenMountRoot is like [OpenRoot] for a path whose last step is a guest's to
// choose, such as /proc/PID/root. It pins what path leads to, and passes its description to admit.
// Nothing is opened unless admit returns nil.
func OpenMountRoot(path string, admit func(Mount) error) (*Dir, error) {
	dir, err := openAdmitted(func() (int, error) { return unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0) }, admit)
	return dir, describe("open", path, err)
}

// OpenMount is the one way from a guest's directory into a mount on it. It treats
// name as [OpenMountRoot] treats its path, and follows no link. The result is a
// root of its own, with the host's view.
func (d *Dir) OpenMount(name string, admit func(Mount) error) (dir *Dir, err error) {
	err = onLeaf("open", name, func(name leaf) error {
		dir, err = openAdmitted(func() (int, error) {
			return unix.Openat(d.fd, string(name), unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		}, admit)
		return err
	})
	return dir, err
}

func openAdmitted(pin func() (int, error), admit func(Mount) error) (*Dir, error) {
	var pinned Dir
	if err := call(func() (err error) {
		pinned.fd, err = pin()
		return err
	}); err != nil {
		return nil, err
	}
	defer release(pinned.fd)
	var st unix.Statx_t
	// Without DONT_SYNC, this would wait for a FUSE server.
	err := call(func() error {
		return unix.Statx(
			pinned.fd,
			"",
			unix.AT_EMPTY_PATH|unix.AT_SYMLINK_NOFOLLOW|unix.AT_STATX_DONT_SYNC,
			unix.STATX_MNT_ID|unix.STATX_INO,
			&st,
		)
	})
	if err == nil {
		err = admit(Mount{st.Mnt_id, unix.Mkdev(st.Dev_major, st.Dev_minor), st.Ino})
	}
	if err != nil {
		return nil, err
	}
	fd, err := pinned.resolve(self, unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	return newRoot(fd)
}
