package runner

import (
	"io/fs"
	"iter"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/tree"
)

// passage stands in for a directory of a stopped container that cannot be reached, or that will be made when the
// container starts. It is empty and read-only, and only leads to the mounts below it.
type passage struct{}

var errPassage = copywork.Errorf(copywork.NotRunning,
	"the container is not running, and the path is outside its mounts").
	WithRemedy("Start it, or name a path inside a volume or bind mount.")

func (passage) Stat() (tree.Info, error)                        { return tree.Info{Mode: fs.ModeDir | 0o755}, nil }
func (passage) Names() iter.Seq2[string, error]                 { return func(func(string, error) bool) {} }
func (passage) Lstat(string) (tree.Info, error)                 { return tree.Info{}, fs.ErrNotExist }
func (passage) Readlink(string) (string, error)                 { return "", fs.ErrNotExist }
func (passage) OpenDir(string) (tree.Dir, error)                { return nil, fs.ErrNotExist }
func (passage) Open(string) (tree.Reader, tree.Info, error)     { return nil, tree.Info{}, fs.ErrNotExist }
func (passage) Create(string, fs.FileMode) (tree.Writer, error) { return nil, errPassage }
func (passage) Draft(string) (tree.Writer, error)               { return nil, errPassage }
func (passage) Resume(tree.Writer) error                        { return errPassage }
func (passage) Defaults() (tree.Defaults, error)                { return tree.Defaults{}, nil }
func (passage) SetDefaults(tree.Defaults) error                 { return errPassage }
func (passage) Mkdir(string, fs.FileMode) error                 { return errPassage }
func (passage) Symlink(string, string, tree.Attr) error         { return errPassage }
func (passage) Link(string, tree.Dir, string) error             { return errPassage }
func (passage) Remove(string) error                             { return errPassage }
func (passage) RemoveDir(string) error                          { return errPassage }
func (passage) Unlock(string) error                             { return errPassage }
func (passage) SetAttr(tree.Attr) error                         { return errPassage }
func (passage) Sync() error                                     { return nil }
func (passage) Space() (int64, int64, error)                    { return 0, 0, nil }
func (passage) Close() error                                    { return nil }

func (passage) Rename(string, tree.Dir, string, tree.RenameMode) error { return errPassage }
