//go:build unix

package durable

import (
	"errors"
	"os"
	"syscall"

	"example.com/sluice/copywork"
)

// Lock keeps a second process off a directory until unlock is called or this process dies.
// The argument who names the kind of process, for the error's message.
func Lock(path, who string) (unlock func(), err error) {
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(dir.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		_ = dir.Close()
		if errors.Is(err, syscall.EWOULDBLOCK) {
			err = copywork.Errorf(copywork.Conflict, "another %s is running on %s", who, path).
				WithRemedy("Stop it first, or choose another directory.")
		}
		return nil, err
	}
	return func() { _ = dir.Close() }, nil
}
