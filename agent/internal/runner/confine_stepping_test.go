package runner

import (
	"io/fs"
	"iter"

	"example.com/sluice/internal/tree"
	"example.com/sluice/internal/tree/search"
)

// steppingDir lets a guest act before each call that takes or yields a name. The
// tests of guestfs do the same between the system calls inside one.
type steppingDir struct {
	tree.Dir
	step func()
}

func (d *steppingDir) next() tree.Dir {
	d.step()
	return d.Dir
}

func (d *steppingDir) unwrap() tree.Dir                     { return d.next() }
func (d *steppingDir) Lstat(name string) (tree.Info, error) { return d.next().Lstat(name) }
func (d *steppingDir) Readlink(name string) (string, error) { return d.next().Readlink(name) }
func (d *steppingDir) Names() iter.Seq2[string, error]      { return d.next().Names() }
func (d *steppingDir) Remove(name string) error             { return d.next().Remove(name) }
func (d *steppingDir) RemoveDir(name string) error          { return d.next().RemoveDir(name) }
func (d *steppingDir) Unlock(name string) error             { return d.next().Unlock(name) }
func (d *steppingDir) SetAttr(attr tree.Attr) error         { return d.next().SetAttr(attr) }

func (d *steppingDir) Open(name string) (tree.Reader, tree.Info, error) { return d.next().Open(name) }

func (d *steppingDir) EachName(visit func(name string, regular bool) bool) error {
	return d.next().(search.TypedDir).EachName(visit)
}

func (d *steppingDir) Mkdir(name string, mode fs.FileMode) error { return d.next().Mkdir(name, mode) }

func (d *steppingDir) Create(name string, mode fs.FileMode) (tree.Writer, error) {
	return d.next().Create(name, mode)
}

func (d *steppingDir) Resume(w tree.Writer) error {
	if draft, ok := w.(steppingDraft); ok {
		w = draft.Writer
	}
	return d.next().Resume(w)
}

func (d *steppingDir) OpenDir(name string) (tree.Dir, error) {
	below, err := d.next().OpenDir(name)
	if err != nil {
		return nil, err
	}
	return &steppingDir{below, d.step}, nil
}

func (d *steppingDir) Draft(name string) (tree.Writer, error) {
	w, err := d.next().Draft(name)
	if err != nil {
		return nil, err
	}
	return steppingDraft{w, d.step}, nil
}

func (d *steppingDir) Symlink(target, name string, attr tree.Attr) error {
	return d.next().Symlink(target, name, attr)
}

func (d *steppingDir) Link(oldName string, to tree.Dir, newName string) error {
	return d.next().Link(oldName, unrestricted(to).(*steppingDir).Dir, newName)
}

func (d *steppingDir) Rename(oldName string, to tree.Dir, newName string, mode tree.RenameMode) error {
	return d.next().Rename(oldName, unrestricted(to).(*steppingDir).Dir, newName, mode)
}

type steppingDraft struct {
	tree.Writer
	step func()
}

func (w steppingDraft) Link() error {
	w.step()
	return w.Writer.Link()
}
