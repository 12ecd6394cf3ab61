//go:build linux

package guestfs

import "golang.org/x/sys/unix"

// Watch adds events, a mask of inotify(7), to what the inotify instance with the descriptor inotify reports about the
// directory and its entries. It returns the watch descriptor, which is the same for as long as the directory is
// watched.
//
// The watch is on the directory that d has pinned, whatever has its name by now, and it outlives d.
func (d *Dir) Watch(inotify int, events uint32) (watch int, err error) {
	// Without IN_MASK_ADD, the kernel clears the mask of an existing watch for an instant, and so can drop an event.
	const flags = unix.IN_ONLYDIR | unix.IN_EXCL_UNLINK | unix.IN_MASK_ADD
	err = call(func() (err error) {
		watch, err = unix.InotifyAddWatch(inotify, procPath(d.fd), events&unix.IN_ALL_EVENTS|flags)
		return err
	})
	return watch, describe("watch", ".", err)
}
