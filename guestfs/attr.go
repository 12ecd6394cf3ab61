//go:build linux

package guestfs

import (
	"errors"
	"fmt"
	"io/fs"
	"time"

	"golang.org/x/sys/unix"
)

// ErrOwner wraps the failure to give a file to another user or group.
var ErrOwner = errors.New("cannot change the owner")

// Attr is what can be set on a new file or on a directory.
type Attr struct {
	// Mode gives the permission bits. The setuid, setgid and sticky bits are never taken from it.
	Mode fs.FileMode
	// ModTime is left as it is if zero.
	ModTime time.Time
	// Chown gives the file to UID and GID.
	Chown    bool
	UID, GID uint32
	// KeepSharing keeps a directory's present sticky and setgid bits.
	KeepSharing bool
}

// sharingBits returns a directory's sticky and setgid bits.
func sharingBits(fd int) (uint32, error) {
	var st unix.Stat_t
	err := call(func() error { return unix.Fstat(fd, &st) })
	return st.Mode & (unix.S_ISVTX | unix.S_ISGID), err
}

func (a Attr) apply(fd int, kept uint32, v *view) error {
	if err := v.change(func() error { return unix.Fchmod(fd, uint32(a.Mode.Perm())|kept) }); err != nil {
		return err
	}
	return a.applyTimeAndOwner(fd, v)
}

// applyTimeAndOwner sets the owner last: until then the inode is the caller's
// own, and changing it takes no privilege.
func (a Attr) applyTimeAndOwner(fd int, v *view) error {
	const here = unix.AT_EMPTY_PATH | unix.AT_SYMLINK_NOFOLLOW
	if !a.ModTime.IsZero() {
		mtime, err := unix.TimeToTimespec(a.ModTime)
		if err != nil {
			return err
		}
		times := []unix.Timespec{{Nsec: unix.UTIME_OMIT}, mtime}
		if err := call(func() error { return unix.UtimesNanoAt(fd, "", times, here) }); err != nil {
			return err
		}
	}
	if !a.Chown {
		return nil
	}
	uid, knowsUser := v.UIDs.toHost(a.UID)
	gid, knowsGroup := v.GIDs.toHost(a.GID)
	err := errUnmapped
	if knowsUser && knowsGroup {
		err = call(func() error { return unix.Fchownat(fd, "", int(uid), int(gid), here) })
	}
	if err != nil {
		return fmt.Errorf("%w to %d:%d: %w", ErrOwner, a.UID, a.GID, err)
	}
	return nil
}
