package source

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"example.com/sluice/copywork"
	"example.com/sluice/guestfs"
	"example.com/sluice/internal/transient"
)

// folder is a dir source, or with a name a single source.
type folder struct {
	guard  *Guard
	path   string   // resolved
	routes []string // every spelling of the path as it was configured
	name   string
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
	// A path that leads through a sandbox, even by a link, would be in a guest's hands.
	routes := spellings(path)
	for _, from := range s.sources {
		switch other, ok := from.(*folder); {
		case !ok:
		case passesThrough(routes, other.path) || passesThrough(other.routes, resolved):
			return copywork.Errorf(copywork.InvalidRequest, "%s overlaps the source %s", path, other.path).WithRemedy("Keep one of the two.")
		case name != "" && name == other.name:
			return copywork.Errorf(copywork.InvalidRequest, "two sources are named %s", name).WithRemedy("Rename one of them.")
		}
	}
	s.sources = append(s.sources, &folder{s.guard, resolved, routes, name})
	return nil
}

func passesThrough(routes []string, dir string) bool {
	return slices.ContainsFunc(routes, func(route string) bool { return within(dir, route) })
}

func (f *folder) kind() string {
	if f.name != "" {
		return "single"
	}
	return "dir"
}

func (f *folder) String() string { return f.kind() + " " + f.path }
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
		return nil, cannotOpen(want.Name, err)
	}
	return nil, errAbsent
}

func cannotOpen(name string, err error) error {
	return copywork.AsError(err).Within("the agent cannot open the sandbox " + name)
}

// pin takes no symlink for a sandbox.
func (f *folder) pin(name string) (*Sandbox, error) {
	root, path, err := f.openRoot(name)
	if errors.Is(err, errAbsent) || errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, syscall.ELOOP) {
		return nil, errAbsent
	}
	if err != nil {
		return nil, cannotOpen(name, err)
	}
	found := &Sandbox{Listed: Listed{Name: name, Source: f.kind()}, Root: root}
	if err := f.describe(found, path); err != nil {
		found.Close()
		return nil, err
	}
	return found, nil
}

func (f *folder) openRoot(name string) (root *guestfs.Dir, path string, err error) {
	if name == f.name {
		root, err = openWithoutLinks(f.path)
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

// openWithoutLinks opens a clean, absolute path of the host, in which a guest may
// have been able to put a link.
func openWithoutLinks(path string) (*guestfs.Dir, error) {
	dir, err := guestfs.OpenRoot("/")
	for name := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '/' }) {
		if err != nil {
			break
		}
		parent := dir
		dir, err = parent.OpenChildRoot(name)
		_ = parent.Close()
	}
	return dir, err
}

func (f *folder) describe(found *Sandbox, path string) error {
	info, err := found.Root.Stat()
	if err != nil {
		return cannotOpen(found.Name, err)
	}
	if err := f.guard.checkSandbox(path, info); err != nil {
		return err
	}
	found.Owner = copywork.Owner{UID: info.UID, GID: info.GID}
	if found.Incarnation, err = found.Root.Identity(); err != nil {
		return cannotOpen(found.Name, err)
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
		// What is no sandbox is left out. After a transient error, that is not known.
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
		names, err = append(names, name), errors.Join(err, listErr)
	}
	return names, err
}

func (f *folder) check(ctx context.Context) (string, error) {
	dir, err := openWithoutLinks(f.path)
	if err != nil {
		return "", copywork.AsError(err).Within("cannot open " + f.path).WithRemedy("Make the folder, or correct the source's path in the config file.")
	}
	_ = dir.Close()
	list, err := f.list(ctx, "", -1)
	return count(len(list)), err
}

func count(sandboxes int) string {
	if sandboxes == 1 {
		return "1 sandbox"
	}
	return fmt.Sprint(sandboxes, " sandboxes")
}
