package source

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"syscall"

	"example.com/sluice/agent/internal/guard"
	"example.com/sluice/copywork"
	"example.com/sluice/guestfs"
	"example.com/sluice/internal/transient"
)

// folder is a source of type "dir" or "single". The incarnation of a folder is its [guestfs.Dir.Identity].
type folder struct {
	guard *guard.Guard
	// path has its symlinks resolved.
	path string
	// spellings has every form that the configured path takes while it is resolved.
	spellings []string
	// name is the name of the one sandbox of a "single" source. It is empty for a "dir" source.
	name string
}

// AddDir serves each folder in path as a sandbox.
func (s *Set) AddDir(path string) error { return s.addFolder(path, "") }

// AddSingle serves the folder at path as the sandbox name.
func (s *Set) AddSingle(name, path string) error {
	if err := copywork.CheckLabel("sandbox name", name); err != nil {
		return err
	}
	return s.addFolder(path, name)
}

func (s *Set) addFolder(path, name string) error {
	resolved, err := s.guard.Check(path)
	if err != nil {
		return err
	}
	dir, err := guestfs.OpenRoot(resolved)
	if err != nil {
		return err
	}
	if err := dir.Close(); err != nil {
		return err
	}
	spellings, _ := guard.Spellings(path) // Check has just resolved the same path without an error
	added := &folder{guard: s.guard, path: resolved, spellings: spellings, name: name}
	for _, from := range s.sources {
		other, isFolder := from.(*folder)
		if !isFolder {
			continue
		}
		// A guest could redirect a path that leads through its sandbox, even if the path only uses a symlink there.
		if added.passesThrough(other) || other.passesThrough(added) {
			return copywork.Errorf(copywork.InvalidRequest, "%s overlaps the source %s", path, other.path).
				WithRemedy("Keep one of the two.")
		}
		if name != "" && name == other.name {
			return copywork.Errorf(copywork.InvalidRequest, "two sources are named %s", name).
				WithRemedy("Rename one of them.")
		}
	}
	s.sources = append(s.sources, added)
	return nil
}

// passesThrough reports whether the configured path of f enters other at any step.
func (f *folder) passesThrough(other *folder) bool {
	return slices.ContainsFunc(f.spellings, func(path string) bool { return guard.Within(other.path, path) })
}

func (f *folder) sourceType() string {
	if f.name != "" {
		return "single"
	}
	return "dir"
}

func (f *folder) String() string { return f.sourceType() + " " + f.path }
func (f *folder) stalled() bool  { return false }

func (f *folder) find(_ context.Context, name string) (Listed, error) {
	sandbox, err := f.pin(name)
	if err != nil {
		return Listed{}, err
	}
	sandbox.Close()
	return sandbox.Listed, nil
}

func (f *folder) open(_ context.Context, want Listed, _ []copywork.Path) (*Sandbox, error) {
	if isContainerID(want.Incarnation) {
		return nil, errAbsent
	}
	sandbox, err := f.pinAs(want)
	if err != nil {
		return nil, err
	}
	sandbox.verify = func(context.Context) error {
		now, err := f.pinAs(want)
		if err == nil {
			now.Close()
		}
		return err
	}
	return sandbox, nil
}

// pinAs pins a sandbox only if it is still the given incarnation.
func (f *folder) pinAs(want Listed) (*Sandbox, error) {
	sandbox, err := f.pin(want.Name)
	if err != nil || sandbox.Incarnation == want.Incarnation {
		return sandbox, err
	}
	same, err := sandbox.Root.HadIdentity(want.Incarnation)
	if same {
		return sandbox, nil
	}
	sandbox.Close()
	if err != nil {
		return nil, errCannotOpen(want.Name, err)
	}
	return nil, errAbsent
}

func errCannotOpen(name string, err error) error {
	return copywork.AsError(err).Within("the agent cannot open the sandbox " + name)
}

// pin opens the sandbox that has this name now. A symlink does not count as a sandbox.
func (f *folder) pin(name string) (*Sandbox, error) {
	root, path, err := f.openRoot(name)
	missing := errors.Is(err, errAbsent) || errors.Is(err, fs.ErrNotExist)
	notDirectory := errors.Is(err, syscall.ENOTDIR) || errors.Is(err, syscall.ELOOP)
	if missing || notDirectory {
		return nil, errAbsent
	}
	if err != nil {
		return nil, errCannotOpen(name, err)
	}
	found := &Sandbox{Listed: Listed{Name: name, Source: f.sourceType(), State: Folder}, Root: root}
	if err := f.identify(found, path); err != nil {
		found.Close()
		return nil, err
	}
	return found, nil
}

func (f *folder) openRoot(name string) (root *guestfs.Dir, path string, err error) {
	if name == f.name {
		root, err = guard.OpenWithoutLinks(f.path)
		return root, f.path, err
	}
	if f.name != "" {
		return nil, "", errAbsent
	}
	parent, err := guestfs.OpenRoot(f.path)
	if err != nil {
		return nil, "", err
	}
	defer parent.Close()
	root, err = parent.OpenChildRoot(name)
	return root, filepath.Join(f.path, name), err
}

// identify checks an open sandbox with the guard, and fills in its owner and incarnation.
func (f *folder) identify(found *Sandbox, path string) error {
	info, err := found.Root.Stat()
	if err != nil {
		return errCannotOpen(found.Name, err)
	}
	if err := f.guard.CheckResolved(path); err != nil {
		return err
	}
	if err := f.guard.CheckInode(path, info); err != nil {
		return err
	}
	found.Owner = copywork.Owner{UID: info.UID, GID: info.GID}
	found.Incarnation, err = found.Root.Identity()
	if err != nil {
		return errCannotOpen(found.Name, err)
	}
	return nil
}

func (f *folder) list(ctx context.Context, after string, limit int) (list []Listed, err error) {
	names, err := f.names()
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	slices.Sort(names)
	for _, name := range names {
		if len(list) == limit {
			break
		}
		if name <= after || copywork.CheckLabel("name", name) != nil {
			continue
		}
		// An entry that is not a sandbox is left out. A transient error leaves that open, so it fails the listing.
		switch found, err := f.find(ctx, name); {
		case err == nil:
			list = append(list, found)
		case transient.Is(err):
			return list, err
		}
	}
	return list, err
}

func (f *folder) names() (names []string, err error) {
	if f.name != "" {
		return []string{f.name}, nil
	}
	dir, err := guestfs.OpenRoot(f.path)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	for name, listErr := range dir.Names() {
		names = append(names, name)
		err = errors.Join(err, listErr)
	}
	return names, err
}

func (f *folder) check(ctx context.Context) (string, error) {
	dir, err := guard.OpenWithoutLinks(f.path)
	if err != nil {
		return "", copywork.AsError(err).Within("cannot open " + f.path).
			WithRemedy("Make the folder, or correct the source's path in the config file.")
	}
	_ = dir.Close()
	list, err := f.list(ctx, "", -1)
	return formatCount(len(list)), err
}

func formatCount(sandboxes int) string {
	if sandboxes == 1 {
		return "1 sandbox"
	}
	return fmt.Sprint(sandboxes, " sandboxes")
}
