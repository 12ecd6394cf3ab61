//go:build linux

package guestfs

import "example.com/sluice/internal/posixacl"

// DefaultACL returns the POSIX ACL that new entries of the directory inherit, in the kernel's encoding.
// It returns nil if the directory has none.
func (d *Dir) DefaultACL() ([]byte, error) {
	var acl []byte
	err := call(func() (err error) {
		acl, err = posixacl.Default(d.fd)
		return err
	})
	return acl, describe("read the default ACL", ".", err)
}

// SetDefaultACL gives the directory an ACL that DefaultACL returned, or removes its default ACL if acl is empty.
func (d *Dir) SetDefaultACL(acl []byte) error {
	err := d.view.change(func() error { return posixacl.SetDefault(d.fd, acl) })
	return describe("set the default ACL", ".", err)
}
