package runner

import (
	"errors"
	"io/fs"
	"iter"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/transient"
	"example.com/sluice/internal/tree"
)

// limitedDir is a directory above a request's path limits. It shows only the names that are within the limits, the
// directories on the way to those, and staging names. Any other name gives one error, whether or not it exists.
//
// Several operations look beside or above their path: git's ignore rules come from parents, a resumed follow searches
// for its rotated file, a write asks where the link that it would replace leads, and an error names a link's target.
type limitedDir struct {
	tree.Dir
	at     copywork.Path
	within []copywork.Path
	// refusal returns the error for a hidden name.
	refusal func() error
}

// limit applies the request's path limits to a sandbox's root.
func (r *run) limit(root tree.Dir) tree.Dir {
	within := r.Work.Request.Within
	if isWithin(within, copywork.Path{}) {
		return root
	}
	return &limitedDir{Dir: root, within: within, refusal: r.errLeadsOutside}
}

func (d *limitedDir) unwrap() tree.Dir { return d.Dir }

// pathOf returns the path of name. For an invalid name it returns that of the directory.
func (d *limitedDir) pathOf(name string) copywork.Path {
	checked, _ := copywork.ParseName(name)
	return d.at.Join(checked)
}

// allows reports whether the limits place no restriction on name. A copy to the top of a limit is staged beside it.
func (d *limitedDir) allows(name string) bool {
	return isStaging(name) || isWithin(d.within, d.pathOf(name))
}

func (d *limitedDir) shows(name string) bool {
	return isStaging(name) || isVisible(d.within, d.pathOf(name))
}

func (d *limitedDir) OpenDir(name string) (tree.Dir, error) {
	switch {
	case d.allows(name):
		return d.Dir.OpenDir(name)
	case !d.shows(name):
		return nil, d.refusal()
	}
	dir, err := d.Dir.OpenDir(name)
	_, isClosedMount := errors.AsType[*copywork.Error](err)
	switch {
	case err == nil:
		return &limitedDir{Dir: dir, at: d.pathOf(name), within: d.within, refusal: d.refusal}, nil
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, tree.ErrMount), isClosedMount, transient.Is(err):
		return nil, err // The same is then true of the paths within the limits.
	}
	return nil, d.refusal()
}

func (d *limitedDir) Lstat(name string) (tree.Info, error) {
	if !d.shows(name) {
		return tree.Info{}, d.refusal()
	}
	info, err := d.Dir.Lstat(name)
	if err == nil && !info.Mode.IsDir() && !d.allows(name) {
		return tree.Info{}, d.refusal()
	}
	return info, err
}

func (d *limitedDir) Readlink(name string) (string, error) {
	if !d.allows(name) {
		return "", d.refusal()
	}
	return d.Dir.Readlink(name)
}

func (d *limitedDir) Open(name string) (tree.Reader, tree.Info, error) {
	if !d.allows(name) {
		return nil, tree.Info{}, d.refusal()
	}
	return d.Dir.Open(name)
}

func (d *limitedDir) Names() iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		for name, err := range d.Dir.Names() {
			if (err != nil || d.shows(name)) && !yield(name, err) {
				return
			}
		}
	}
}
