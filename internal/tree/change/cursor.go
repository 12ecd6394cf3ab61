package change

import (
	"context"
	"errors"
	"io/fs"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/tree"
	"example.com/sluice/internal/tree/internal/fsync"
)

// cursor holds open the directories from a staging root down to the entry being
// written. A directory gets its mode and time when the cursor leaves it, so a
// read-only one can be filled, and memory depends on depth alone.
type cursor struct {
	root    openLevel
	stack   []openLevel
	batcher *fsync.Batcher
	// protection, while it is set, takes each finished entry instead of the fsync batcher.
	protection *writeProtection
}

type openLevel struct {
	dir  tree.Dir
	path copywork.Path
	// attr is what the directory is to end up with. revisited says that it has been left before, and that attr only
	// restores what it had then.
	attr      tree.Attr
	revisited bool
	// merges says that the target has this directory already. defaults is what new entries inherit here.
	merges   bool
	defaults tree.Defaults
}

func (c *cursor) top() openLevel {
	if len(c.stack) == 0 {
		return c.root
	}
	return c.stack[len(c.stack)-1]
}

func (c *cursor) dir() tree.Dir       { return c.top().dir }
func (c *cursor) path() copywork.Path { return c.top().path }

// push enters a directory of the current one.
func (c *cursor) push(l openLevel) (err error) {
	parent := c.top()
	if l.dir, err = parent.dir.OpenDir(l.path.Base().String()); err != nil {
		return err
	}
	c.stack = append(c.stack, l)
	if c.protection != nil && !l.revisited {
		attr := protectedAttr(l.attr, fs.ModeDir)
		attr.KeepSharing = true
		if err := setDirAttr(l.dir, attr); err != nil {
			return err
		}
	}
	if l.merges && (l.defaults != parent.defaults || l.revisited && l.defaults.SetGID) {
		return l.dir.SetDefaults(l.defaults)
	}
	return nil
}

func (c *cursor) pop() error {
	left := c.top()
	c.stack = c.stack[:len(c.stack)-1]
	if c.protection == nil {
		return errors.Join(left.dir.SetAttr(left.attr), c.batcher.Add(left.dir))
	}
	defer left.dir.Close()
	if left.revisited {
		return left.dir.SetAttr(left.attr)
	}
	info, err := left.dir.Stat()
	if err != nil {
		return err
	}
	entry := protectedEntry{dir: left.path, id: info.ID, mode: left.attr.Mode, owner: left.attr.Owner}
	c.protection.add(entry, left.path.String())
	return left.dir.SetAttr(protectedAttr(left.attr, fs.ModeDir))
}

// createFile makes a file in the current directory, readable by those who can read it once it has attr.
func (c *cursor) createFile(name string, attr tree.Attr) (tree.Writer, error) {
	if isPublic(attr.Mode) {
		return c.dir().Create(name, defaultFileMode)
	}
	if c.protection == nil {
		return c.dir().Create(name, 0o600)
	}
	w, err := c.dir().Draft(name)
	if err != nil {
		return nil, err
	}
	if err = w.SetAttr(protectedAttr(attr, 0)); err == nil {
		err = w.Link()
	}
	if err != nil {
		_ = w.Close()
		return nil, err
	}
	return w, nil
}

// finishFile takes over a file of the current directory that has all its bytes.
func (c *cursor) finishFile(w tree.Writer, name string, attr tree.Attr) error {
	if c.protection == nil {
		return errors.Join(w.SetAttr(attr), c.batcher.Add(w))
	}
	c.protection.add(protectedEntry{dir: c.path(), file: w, mode: attr.Mode, owner: attr.Owner}, name)
	err := w.SetAttr(protectedAttr(attr, 0))
	if c.batcher.Enabled() {
		w.StartSync()
	}
	return errors.Join(err, w.Suspend())
}

// leaveUntil leaves every directory that does not hold path, and returns the names
// that lead on from there.
func (c *cursor) leaveUntil(path copywork.Path) ([]copywork.Name, error) {
	for !c.path().Contains(path) {
		if err := c.pop(); err != nil {
			return nil, err
		}
	}
	if c.path() == path {
		return nil, nil
	}
	return path.Names()[len(c.stack):], nil
}

// endProtection leaves every directory, and gives all entries so far their final attributes. Later entries get theirs
// at once.
func (c *cursor) endProtection(ctx context.Context) error {
	if c.protection == nil {
		return nil
	}
	if _, err := c.leaveUntil(copywork.Path{}); err != nil {
		return err
	}
	protection := c.protection
	c.protection = nil
	defer protection.memory.Close()
	return protection.applyFinalAttrs(ctx, c.root.dir, c.batcher)
}

// close leaves every directory and waits until all is durable.
func (c *cursor) close() (err error) {
	for len(c.stack) > 0 {
		err = errors.Join(err, c.pop())
	}
	if c.protection != nil {
		c.protection.memory.Close()
	}
	return errors.Join(err, c.batcher.Wait())
}
