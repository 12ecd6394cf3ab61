package durable

import (
	"os"
	"path/filepath"
	"syscall"
)

// inheritOwner gives a file that root makes in a daemon's private directory to that
// daemon, which could not read it otherwise.
func inheritOwner(f *os.File) error {
	dir, err := os.Stat(filepath.Dir(f.Name()))
	if err != nil || os.Geteuid() != 0 || dir.Mode().Perm() != 0o700 {
		return err
	}
	owner := dir.Sys().(*syscall.Stat_t)
	if owner.Uid == 0 {
		return nil
	}
	return f.Chown(int(owner.Uid), int(owner.Gid))
}
