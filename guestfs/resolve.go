//go:build linux

package guestfs

import (
	"errors"
	"io/fs"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// The reasons for which an operation is refused. They come wrapped in an
// [fs.PathError].
var (
	ErrName       = errors.New("not a single file name")
	ErrSymlink    = errors.New("is a symlink")
	ErrMount      = errors.New("is another mount")
	ErrNotRegular = errors.New("is not a regular file")
	ErrLeased     = errors.New("is leased to another process")
)

const (
	confined = unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_NO_MAGICLINKS | unix.RESOLVE_NO_XDEV

	// resolveTries bounds the retries when a rename disturbs a lookup.
	resolveTries = 32
)

// A leaf is a name that cannot lead anywhere but to an entry of one directory.
// Most *at system calls take no resolve flags, so they get nothing else.
type leaf string

// self is the leaf for the directory itself. A name from a caller is never accepted as this leaf.
const self leaf = "."

func parseLeaf(name string) (leaf, error) {
	if name == "" || name == "." || name == ".." || strings.ContainsAny(name, "/\x00") {
		return "", ErrName
	}
	return leaf(name), nil
}

// onLeaf checks name and runs an operation on it.
func onLeaf(op, name string, do func(leaf) error) error {
	checked, err := parseLeaf(name)
	if err == nil {
		err = do(checked)
	}
	return describe(op, name, err)
}

func describe(op, name string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: name, Err: err}
}

// beforeCall lets this package's tests act between any two system calls.
var beforeCall = func() {}

// call makes one system call, and repeats it if a signal interrupts it.
func call(syscall func() error) error {
	for {
		beforeCall()
		if err := syscall(); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

// resolve is the one way in which a guest's name becomes a descriptor.
func (d *Dir) resolve(name leaf, flags, mode uint64) (fd int, err error) {
	how := unix.OpenHow{Flags: flags | unix.O_CLOEXEC, Mode: mode, Resolve: confined}
	for range resolveTries {
		err = call(func() (err error) {
			fd, err = unix.Openat2(d.fd, string(name), &how)
			return err
		})
		// EXDEV also comes for an entry that was moved away during the lookup.
		// Only a mount gives it every time.
		if !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EXDEV) {
			break
		}
	}
	switch {
	case errors.Is(err, unix.ELOOP):
		return -1, ErrSymlink
	case errors.Is(err, unix.EXDEV):
		return -1, ErrMount
	}
	return fd, err
}

// pinned runs use on the inode that name has now, without opening it: opening
// a device or a FIFO already has effects.
func (d *Dir) pinned(name leaf, use func(fd int, info Info) error) error {
	fd, err := d.resolve(name, unix.O_PATH|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer release(fd)
	info, err := stat(fd)
	if err != nil {
		return err
	}
	return use(fd, d.view.show(info))
}

// release closes a descriptor through which nothing was written.
func release(fd int) { _ = unix.Close(fd) }

// procPath names a descriptor's inode through the host's /proc.
func procPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }
