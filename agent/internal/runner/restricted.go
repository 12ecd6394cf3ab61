package runner

import (
	"errors"
	"io/fs"
	"iter"
	"path"
	"slices"
	"strings"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/tree"
)

// restrictedDir is a directory in which a work may do only what an [ownerRule] allows. The rule does not cover the
// work's own staging names, except that the work must be allowed to add them.
type restrictedDir struct {
	tree.Dir
	rule *ownerRule
	at   string
	// info describes the open directory, whatever has its name by now.
	info tree.Info
	// inTree says that the directory is at or below one of the rule's trees.
	inTree bool
}

// restrict applies the rule to a sandbox's root.
func (o *ownerRule) restrict(root tree.Dir) (tree.Dir, error) {
	if len(o.links) == 0 {
		return root, nil
	}
	info, err := root.Stat()
	return &restrictedDir{Dir: root, rule: o, at: "/", info: info, inTree: slices.Contains(o.trees, "/")}, err
}

func (d *restrictedDir) unwrap() tree.Dir { return d.Dir }

// unrestricted returns dir without its owner rule, if it has one.
func unrestricted(dir tree.Dir) tree.Dir {
	if restricted, ok := dir.(*restrictedDir); ok {
		return restricted.Dir
	}
	return dir
}

// inode tells a directory from all others, on any of a sandbox's filesystems.
type inode struct {
	device uint64
	id     tree.FileID
}

func inodeOf(info tree.Info) inode { return inode{info.Device, info.ID} }

func isStaging(name string) bool { return strings.HasPrefix(name, copywork.StagingPrefix) }

// isExempt reports whether name is outside the rule. Only a change has staging names of its own.
func (d *restrictedDir) isExempt(name string) bool { return d.rule.changes && isStaging(name) }

// require checks the directory's own mode. In a tree that is changed, the user must own the directory instead, and so
// could give it any mode.
func (d *restrictedDir) require(verb string, bits fs.FileMode) error {
	if d.inTree && d.rule.changes {
		return d.rule.requireOwner(d.at, d.info)
	}
	return d.rule.requireBits(verb, d.at, bits, d.info)
}

func (d *restrictedDir) checkSearch() error { return d.require("search", maySearch) }
func (d *restrictedDir) checkList() error   { return d.require("list", mayRead|maySearch) }
func (d *restrictedDir) checkAdd() error    { return d.require("write in", mayWrite|maySearch) }

// checkChange fails unless name may be added, replaced or removed.
func (d *restrictedDir) checkChange(name string) error {
	if err := d.checkAdd(); err != nil || d.isExempt(name) {
		return err
	}
	info, err := d.Dir.Lstat(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return d.rule.require("replace or remove", path.Join(d.at, name), func(link userLink) bool {
		return link.owns(info) || link.owns(d.info) && !info.Mode.IsDir()
	})
}

// checkRemove is checkChange, except that a work may always clean up after itself.
func (d *restrictedDir) checkRemove(name string) error {
	if d.isExempt(name) {
		return nil
	}
	return d.checkChange(name)
}

func (d *restrictedDir) OpenDir(name string) (tree.Dir, error) {
	if d.isExempt(name) {
		return d.Dir.OpenDir(name)
	}
	if err := d.checkSearch(); err != nil {
		return nil, err
	}
	dir, err := d.Dir.OpenDir(name)
	if err != nil {
		return nil, err
	}
	below := &restrictedDir{Dir: dir, rule: d.rule, at: path.Join(d.at, name)}
	below.inTree = d.inTree || slices.Contains(d.rule.trees, below.at)
	below.info, err = dir.Stat()
	if _, made := d.rule.made.Load(inodeOf(below.info)); made && err == nil {
		return dir, nil
	}
	// A walk can skip a directory that it cannot open, and a watch uses the handle without asking again.
	if err == nil && below.inTree {
		err = below.checkList()
	}
	if err != nil {
		_ = dir.Close()
		return nil, err
	}
	return below, nil
}

func (d *restrictedDir) Open(name string) (tree.Reader, tree.Info, error) {
	if err := d.checkSearch(); err != nil {
		return nil, tree.Info{}, err
	}
	file, info, err := d.Dir.Open(name)
	if err != nil || d.isExempt(name) {
		return file, info, err
	}
	if err := d.rule.requireBits("read", path.Join(d.at, name), mayRead, info); err != nil {
		_ = file.Close()
		return nil, tree.Info{}, err
	}
	return file, info, nil
}

func (d *restrictedDir) Lstat(name string) (tree.Info, error) {
	if err := d.checkSearch(); err != nil && !d.isExempt(name) {
		return tree.Info{}, err
	}
	return d.Dir.Lstat(name)
}

func (d *restrictedDir) Readlink(name string) (string, error) {
	if err := d.checkSearch(); err != nil {
		return "", err
	}
	return d.Dir.Readlink(name)
}

func (d *restrictedDir) Names() iter.Seq2[string, error] {
	if err := d.checkList(); err != nil {
		return func(yield func(string, error) bool) { yield("", err) }
	}
	return d.Dir.Names()
}

func (d *restrictedDir) Create(name string, mode fs.FileMode) (tree.Writer, error) {
	if err := d.checkAdd(); err != nil {
		return nil, err
	}
	return d.Dir.Create(name, mode)
}

func (d *restrictedDir) Draft(name string) (tree.Writer, error) {
	if err := d.checkAdd(); err != nil {
		return nil, err
	}
	return d.Dir.Draft(name)
}

func (d *restrictedDir) Mkdir(name string, mode fs.FileMode) error {
	if err := d.checkAdd(); err != nil {
		return err
	}
	if err := d.Dir.Mkdir(name, mode); err != nil {
		return err
	}
	// The directory may be given to a user other than the link's owner before the work enters it.
	info, err := d.Dir.Lstat(name)
	if err == nil {
		d.rule.made.Store(inodeOf(info), true)
	}
	return err
}

func (d *restrictedDir) Symlink(target, name string, attr tree.Attr) error {
	if err := d.checkAdd(); err != nil {
		return err
	}
	return d.Dir.Symlink(target, name, attr)
}

func (d *restrictedDir) Link(oldName string, to tree.Dir, newName string) error {
	if err := d.checkEnds(oldName, to, newName); err != nil {
		return err
	}
	return d.Dir.Link(oldName, unrestricted(to), newName)
}

func (d *restrictedDir) Rename(oldName string, to tree.Dir, newName string, mode tree.RenameMode) error {
	if err := d.checkEnds(oldName, to, newName); err != nil {
		return err
	}
	return d.Dir.Rename(oldName, unrestricted(to), newName, mode)
}

func (d *restrictedDir) checkEnds(oldName string, to tree.Dir, newName string) error {
	if err := d.checkRemove(oldName); err != nil {
		return err
	}
	if dest, ok := to.(*restrictedDir); ok {
		return dest.checkChange(newName)
	}
	return nil
}

func (d *restrictedDir) Remove(name string) error {
	if err := d.checkRemove(name); err != nil {
		return err
	}
	return d.Dir.Remove(name)
}

func (d *restrictedDir) RemoveDir(name string) error {
	if err := d.checkRemove(name); err != nil {
		return err
	}
	return d.Dir.RemoveDir(name)
}

func (d *restrictedDir) Unlock(name string) error {
	if d.isExempt(name) {
		return d.Dir.Unlock(name)
	}
	info, err := d.Lstat(name)
	if err != nil {
		return err
	}
	if err := d.rule.requireOwner(path.Join(d.at, name), info); err != nil {
		return err
	}
	return d.Dir.Unlock(name)
}

func (d *restrictedDir) SetAttr(attr tree.Attr) error {
	if err := d.rule.requireOwner(d.at, d.info); err != nil {
		return err
	}
	return d.Dir.SetAttr(attr)
}

func (d *restrictedDir) SetDefaults(defaults tree.Defaults) error {
	if err := d.rule.requireOwner(d.at, d.info); err != nil {
		return err
	}
	return d.Dir.SetDefaults(defaults)
}
