//go:build linux

// Package posixacl reads and writes the default ACL of an open directory, without interpreting it.
package posixacl

import (
	"errors"

	"golang.org/x/sys/unix"
)

const attribute = "system.posix_acl_default"

// Default returns the directory's default ACL in the kernel's encoding, or nil if it has none.
func Default(fd int) ([]byte, error) {
	size, err := unix.Fgetxattr(fd, attribute, nil)
	if err != nil || size == 0 {
		return nil, unlessAbsent(err)
	}
	const largestAttribute = 64 << 10 // the ACL may have grown since its size was read
	buf := make([]byte, largestAttribute)
	size, err = unix.Fgetxattr(fd, attribute, buf)
	if err != nil {
		return nil, unlessAbsent(err)
	}
	return buf[:size], nil
}

// SetDefault sets the directory's default ACL, or removes it if acl is empty.
func SetDefault(fd int, acl []byte) error {
	if len(acl) == 0 {
		return unlessAbsent(unix.Fremovexattr(fd, attribute))
	}
	return unix.Fsetxattr(fd, attribute, acl, 0)
}

// unlessAbsent drops the errors which say that there is no ACL, or that the filesystem keeps none.
func unlessAbsent(err error) error {
	if errors.Is(err, unix.ENODATA) || errors.Is(err, unix.EOPNOTSUPP) {
		return nil
	}
	return err
}
