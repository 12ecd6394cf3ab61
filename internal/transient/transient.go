// Package transient recognises the system errors that describe the moment and not the file. After such an error
// nothing is known about the file, so it must never be taken for "absent" or "damaged".
package transient

import (
	"errors"
	"syscall"
)

// IsShortage reports whether err says that the process or the machine is out of descriptors or memory.
// A shortage ends when other work ends, so it is worth waiting for.
func IsShortage(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) || errors.Is(err, syscall.ENOMEM)
}

// Is reports whether the call that returned err may succeed if it is repeated: err is a shortage, an I/O error
// or a full disk.
func Is(err error) bool {
	return IsShortage(err) ||
		errors.Is(err, syscall.EIO) || errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// Only returns err if it is transient, and otherwise nil. It is for callers to whom any lasting error, such as a
// missing or forbidden file, just means that there is nothing to find.
func Only(err error) error {
	if Is(err) {
		return err
	}
	return nil
}
