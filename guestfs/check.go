//go:build linux

package guestfs

import (
	"cmp"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// Check reports whether this kernel and process can confine file access. There
// is no weaker fallback.
func Check() error {
	root, err := OpenRoot("/")
	if err != nil {
		return err
	}
	defer release(root.fd)
	err = root.pinned(self, func(fd int, _ Info) error {
		if err := unix.Access(procPath(fd), unix.F_OK); err != nil {
			return fmt.Errorf("/proc is not mounted: %w", err)
		}
		return nil
	})
	if errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EPERM) {
		return fmt.Errorf("openat2 is unavailable (%w): it needs Linux 5.8, and no seccomp filter that blocks it, "+
			"such as systemd's RestrictSUIDSGID= or DynamicUser=", err)
	}
	if err != nil {
		return err
	}
	return cmp.Or(checkMountIDs(root.fd), checkTimesByDescriptor())
}

// Linux 5.6 and 5.7 have openat2, and so have some older vendor kernels, but they lack the two features below.

func checkMountIDs(fd int) error {
	var st unix.Statx_t
	if err := unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_MNT_ID, &st); err != nil {
		return fmt.Errorf("statx failed: %w", err)
	}
	if st.Mask&unix.STATX_MNT_ID == 0 {
		return errors.New("statx gives no mount id: it needs Linux 5.8")
	}
	return nil
}

// checkTimesByDescriptor sets the times of a pipe, so that it changes no file.
func checkTimesByDescriptor() error {
	var pipe [2]int
	if err := unix.Pipe2(pipe[:], unix.O_CLOEXEC); err != nil {
		return fmt.Errorf("cannot make a pipe: %w", err)
	}
	defer release(pipe[0])
	defer release(pipe[1])
	err := unix.UtimesNanoAt(pipe[0], "", nil, unix.AT_EMPTY_PATH|unix.AT_SYMLINK_NOFOLLOW)
	// Any other error, such as a security module's, comes after the flags were accepted.
	if errors.Is(err, unix.EINVAL) {
		return fmt.Errorf("utimensat does not take AT_EMPTY_PATH (%w): it needs Linux 5.8", err)
	}
	return nil
}
