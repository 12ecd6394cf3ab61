//go:build !linux

package localfs

import (
	"errors"
	"io"
	"os"
	"time"

	"example.com/sluice/internal/tree"
)

func (*dir) unnamed(string) *file { return nil }

func (*dir) isMountPoint(string) bool { return false }

func (d *dir) setModTime(mtime time.Time) error { return d.root.Chtimes(".", time.Time{}, mtime) }

func (f *file) setModTime(mtime time.Time) error { return os.Chtimes(f.Name(), time.Time{}, mtime) }

func (*file) StartSync() {}

func (*file) Clone(int64, io.ReaderAt, int64, int64) error { return errors.ErrUnsupported }

// Defaults does not know the inherited ACLs of macOS and Windows.
func (*dir) Defaults() (tree.Defaults, error) { return tree.Defaults{}, nil }

func (*dir) SetDefaults(tree.Defaults) error { return nil }
