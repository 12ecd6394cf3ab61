//go:build linux

package guestfs

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"
)

// Identity returns text that stays the same for as long as this directory
// exists, across reboots too, and differs for a later one in its place.
//
// On FUSE, whose file handles do not outlast a mount, it gives the directory an extended attribute whose name
// starts with user.sluice.identity. If the filesystem takes none and keeps no birth times, the identity changes with
// each mount.
func (d *Dir) Identity() (string, error) {
	identity, err := d.identity()
	return identity, describe("identify", ".", err)
}

func (d *Dir) identity() (identity string, err error) {
	fs, err := d.filesystem()
	if err != nil {
		return "", err
	}
	switch uint32(fs.Type) {
	case unix.OVERLAYFS_SUPER_MAGIC:
		identity, err = d.overlayIdentity(fs.Fsid)
	case unix.FUSE_SUPER_MAGIC:
		identity, err = d.fuseIdentity()
	}
	if identity != "" || err != nil {
		return identity, err
	}
	return d.inodeIdentity()
}

// HadIdentity reports whether identity is one that an earlier version gave this directory. Those versions treated
// overlays and FUSE like any other filesystem.
func (d *Dir) HadIdentity(identity string) (bool, error) {
	current, err := d.inodeIdentity()
	if err != nil || current == identity {
		return err == nil, describe("identify", ".", err)
	}
	// The first write to a directory of a lower layer changes its birth time and its handle, but not its number.
	if inode, _, _ := strings.Cut(current, "-"); !strings.HasPrefix(identity, inode+"-") {
		return false, nil
	}
	fs, err := d.filesystem()
	if err != nil || uint32(fs.Type) != unix.OVERLAYFS_SUPER_MAGIC {
		return false, describe("identify", ".", err)
	}
	id, err := d.handle(atHandleFID)
	return fromLowerLayer(id), describe("identify", ".", err)
}

func (d *Dir) filesystem() (fs unix.Statfs_t, err error) {
	err = call(func() error { return unix.Fstatfs(d.fd, &fs) })
	return fs, err
}

func (d *Dir) inodeIdentity() (string, error) {
	info, err := stat(d.fd)
	if err != nil {
		return "", err
	}
	// A handle holds the inode's generation, which is finer than its birth time.
	handle, err := d.handle(0)
	return fmt.Sprintf("%x-%x-%x", info.Inode, info.Birth, handle), err
}

// atHandleFID is AT_HANDLE_FID, which asks for a handle that only has to tell files apart.
const atHandleFID = 0x200

// handle returns nil if the kernel or the filesystem gives none.
func (d *Dir) handle(flags int) ([]byte, error) {
	var handle unix.FileHandle
	err := call(func() (err error) {
		handle, _, err = unix.NameToHandleAt(d.fd, "", unix.AT_EMPTY_PATH|flags)
		return err
	})
	if err != nil {
		return nil, ifTransient(err)
	}
	return handle.Bytes(), nil
}

// ifTransient returns err if it is transient, and nil if it says that a feature is missing or forbidden.
// It also returns nil for a full filesystem, which must still be served so that it can be emptied.
func ifTransient(err error) error {
	for _, errno := range []error{unix.EMFILE, unix.ENFILE, unix.ENOMEM, unix.EIO} {
		if errors.Is(err, errno) {
			return err
		}
	}
	return nil
}

// overlayIdentity returns "" if inodeIdentity is to be used. A directory of a lower layer is copied up by the first
// write to it, which gives it a new birth time. Its file identifier stays that of the lower directory.
func (d *Dir) overlayIdentity(overlay unix.Fsid) (string, error) {
	id, err := d.handle(atHandleFID)
	switch {
	case err != nil:
		return "", err
	case id == nil:
		// Before Linux 6.6 an overlay has no identifiers. A write with no effect makes it copy the directory up now.
		return "", ifTransient(call(func() error { return unix.Fchown(d.fd, -1, -1) }))
	case !fromLowerLayer(id):
		return "", nil
	}
	// Two overlays may share the lower directory.
	return fmt.Sprintf("overlay-%x-%x-%x", uint32(overlay.Val[0]), uint32(overlay.Val[1]), id), nil
}

// fromLowerLayer reads an overlay's file identifier, which is the kernel's struct ovl_fh.
func fromLowerLayer(id []byte) bool {
	const magicAt, magic, flagsAt, upperFlag = 4, 0xfb, 6, 1 << 2
	return len(id) > flagsAt && id[magicAt] == magic && id[flagsAt]&upperFlag == 0
}

// fuseIdentity returns "" if inodeIdentity is to be used. A guest that changes the attribute only ends its own work.
func (d *Dir) fuseIdentity() (string, error) {
	mark, err := d.mark()
	if err != nil {
		return "", err
	}
	if mark != nil {
		return fmt.Sprintf("fuse-%x", mark), nil
	}
	info, err := stat(d.fd)
	if err != nil || info.Birth == 0 {
		return "", err
	}
	return fmt.Sprintf("fuse-%x-%x", info.Inode, info.Birth), nil
}

// markAttribute returns the name of the attribute that holds the directory's mark. It depends on the directory's own
// name, so that a copy which was made with all attributes, as from a template, gets a mark of its own.
func (d *Dir) markAttribute() (string, error) {
	path := make([]byte, unix.PathMax)
	n, err := unix.Readlink(procPath(d.fd), path)
	if err != nil {
		return "", err
	}
	sum := sha256.Sum256(path[bytes.LastIndexByte(path[:n], '/')+1 : n])
	return fmt.Sprintf("user.sluice.identity.%x", sum[:8]), nil
}

// mark returns the directory's random mark, which it makes if need be, or nil if it can have none.
func (d *Dir) mark() ([]byte, error) {
	attribute, err := d.markAttribute()
	if err != nil {
		return nil, err
	}
	const size = 16
	mark := make([]byte, size)
	var n int
	read := func() (err error) {
		n, err = unix.Fgetxattr(d.fd, attribute, mark)
		return err
	}
	err = call(read)
	if errors.Is(err, unix.ENODATA) {
		_, _ = rand.Read(mark) // it never fails
		err = call(func() error { return unix.Fsetxattr(d.fd, attribute, mark, unix.XATTR_CREATE) })
		if err == nil || errors.Is(err, unix.EEXIST) {
			err = errors.Join(call(read), ifTransient(d.Sync()))
		}
	}
	if err != nil || n != size {
		return nil, ifTransient(err)
	}
	return mark, nil
}
