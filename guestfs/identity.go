//go:build linux

package guestfs

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// Identity returns text that stays the same for as long as this directory
// exists, across reboots too, and differs for a later one in its place.
func (d *Dir) Identity() (string, error) {
	info, err := stat(d.fd)
	if err != nil {
		return "", describe("stat", ".", err)
	}
	// A handle holds the inode's generation, which is finer than its birth time.
	var handle []byte
	if h, _, err := unix.NameToHandleAt(d.fd, "", unix.AT_EMPTY_PATH); err == nil {
		handle = h.Bytes()
	}
	return fmt.Sprintf("%x-%x-%x", info.Inode, info.Birth, handle), nil
}
