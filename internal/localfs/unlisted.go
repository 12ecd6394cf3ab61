package localfs

import (
	"io/fs"
	"os"
	"path/filepath"

	"example.com/sluice/internal/tree"
)

// Unlisted returns a directory that may be searched but not read, and so cannot be
// opened. It serves only to send files whose names are known: none of its other methods works.
func Unlisted(path string) tree.Dir { return &unlisted{path: path} }

type unlisted struct {
	tree.Dir
	path string
}

func (u *unlisted) Lstat(name string) (tree.Info, error) {
	return describe(os.Stat(filepath.Join(u.path, name)))
}

func (u *unlisted) Open(name string) (tree.Reader, tree.Info, error) {
	return regular(os.OpenFile(filepath.Join(u.path, name), os.O_RDONLY|nonblock, 0))
}

func (*unlisted) OpenDir(string) (tree.Dir, error) { return nil, fs.ErrPermission }

func (*unlisted) Close() error { return nil }
