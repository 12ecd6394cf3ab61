package main

import (
	"errors"
	"io/fs"

	"golang.org/x/sys/unix"
)

// streamHasInput reports whether the pipe or socket on stdin has unread bytes.
func streamHasInput(fs.FileInfo) bool {
	unread, err := unix.IoctlGetUint32(unix.Stdin, unix.TIOCINQ)
	return err == nil && unread > 0
}

// awaitStdin returns once the pipe on stdin has bytes, or has no writer left.
func awaitStdin() {
	for {
		_, err := unix.Poll([]unix.PollFd{{Fd: int32(unix.Stdin), Events: unix.POLLIN}}, -1)
		if !errors.Is(err, unix.EINTR) {
			return
		}
	}
}
