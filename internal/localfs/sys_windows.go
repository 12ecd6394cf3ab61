package localfs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/windows"

	"example.com/sluice/internal/tree"
)

const (
	nonblock     = 0
	resumeAccess = os.O_WRONLY // Windows flushes only a handle that may write
)

func addInode(*tree.Info, fs.FileInfo) {}

func (d *dir) path(name string) string { return filepath.Join(d.root.Name(), name) }

func (d *dir) rename(oldName string, to *dir, newName string) error {
	return os.Rename(d.path(oldName), to.path(newName))
}

func (*dir) renameAtomically(string, *dir, string, tree.RenameMode) error {
	return errors.ErrUnsupported
}

func (d *dir) link(oldName string, to *dir, newName string) error {
	return os.Link(d.path(oldName), to.path(newName))
}

func (d *dir) symlink(target, name string, _ tree.Attr) error {
	err := d.root.Symlink(filepath.FromSlash(target), name)
	if errors.Is(err, windows.ERROR_PRIVILEGE_NOT_HELD) {
		return errors.Join(tree.ErrReserved, err) // a skip: this user may make no links
	}
	return err
}

// Sync has nothing to do: Windows cannot flush a directory.
func (*dir) Sync() error { return nil }

func (d *dir) Space() (free, total int64, err error) {
	path, err := windows.UTF16PtrFromString(d.root.Name())
	if err != nil {
		return 0, 0, err
	}
	var available, size uint64
	err = windows.GetDiskFreeSpaceEx(path, &available, &size, nil)
	return int64(available), int64(size), err
}
