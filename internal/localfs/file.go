package localfs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"example.com/sluice/internal/tree"
)

// file is a new regular file.
type file struct {
	*os.File
	link func() error // names a draft; nil for a file that has its name
	name string
	// suspended describes the file while it has no descriptor.
	suspended fs.FileInfo
}

func (f *file) Suspend() (err error) {
	f.suspended, err = f.Stat()
	return errors.Join(err, f.Close())
}

func (f *file) Link() error {
	if f.link == nil {
		return nil
	}
	return f.link()
}

func (f *file) SetAttr(attr tree.Attr) error {
	if !attr.ModTime.IsZero() {
		if err := f.setModTime(attr.ModTime); err != nil {
			return err
		}
	}
	if err := f.Chmod(attr.Mode); err != nil {
		return err
	}
	return chown(attr, f.Chown)
}

func chown(attr tree.Attr, set func(uid, gid int) error) error {
	if attr.Owner == nil {
		return nil
	}
	if err := set(int(attr.Owner.UID), int(attr.Owner.GID)); err != nil {
		return fmt.Errorf("%w %d:%d: %w", tree.ErrOwner, attr.Owner.UID, attr.Owner.GID, err)
	}
	return nil
}
