package client

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/localfs"
	"example.com/sluice/internal/transient"
	"example.com/sluice/internal/tree"
	"example.com/sluice/internal/tree/pack"
)

// A local path that a user gives is resolved as usual, links included. No link below that path is followed.

// realPath returns an absolute path without links. It cleans nothing beforehand,
// since "link/.." is not ".".
func realPath(path string) (string, error) {
	resolved, err := filepath.EvalSymlinks(path)
	if err != nil || filepath.IsAbs(resolved) {
		return resolved, err
	}
	if filepath.VolumeName(resolved) != "" || os.IsPathSeparator(resolved[0]) {
		return filepath.Abs(resolved) // relative to a drive, on Windows
	}
	cwd, err := os.Getwd()
	if err == nil {
		cwd, err = filepath.EvalSymlinks(cwd)
	}
	return filepath.Join(cwd, resolved), err
}

func localError(doing, path string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return copywork.AsError(err).Within("cannot " + doing + " " + path)
}

var errSpecial = copywork.Errorf(copywork.NotRegular, "it is a FIFO, socket or device").
	WithRemedy("Sluice copies regular files and directories. For a stream, use - with a tar, or `sluice cat`.")

// endsInSelf reports whether a typed path is "." or ends in "/.".
func endsInSelf(path string) bool { return filepath.Base(path) == "." }

func (c *Client) openVolume(dir string) (tree.Volume, error) {
	root, err := localfs.Open(dir)
	return tree.Volume{
		Root:   root,
		Prefix: strings.TrimRight(dir, string(filepath.Separator)),
		Limits: c.limits,
		Local:  true,
		Outer:  func() (tree.Volume, copywork.Path, error) { return c.openOuter(dir) },
	}, err
}

// openOuter opens the highest directory above dir that is on the same mount and can be read, and returns dir's path
// in it.
func (c *Client) openOuter(dir string) (tree.Volume, copywork.Path, error) {
	var below copywork.Path
	for filepath.Dir(dir) != dir {
		parent, name, err := stepBack(dir)
		if err != nil {
			return tree.Volume{}, below, err
		}
		longer, err := copywork.ParsePath(name + below.String())
		if name == "" || err != nil {
			break
		}
		dir = parent
		below = longer
	}
	v, err := c.openVolume(dir)
	return v, below, err
}

// localSources holds open the folders of a copy's sources.
type localSources struct {
	items   []pack.Item
	volumes map[string]tree.Volume
}

func (c *Client) openSources(paths []string) (*localSources, error) {
	s := &localSources{volumes: map[string]tree.Volume{}}
	taken := map[copywork.Name]string{}
	for _, path := range paths {
		item, err := s.open(c, path)
		if other, clash := taken[item.Name]; err == nil && clash && !item.Name.IsZero() {
			err = copywork.Errorf(copywork.InvalidRequest, "%s has the same name", other).
				WithRemedy("Rename one, or copy them to different directories.")
		}
		if err != nil {
			s.close()
			return nil, localError("copy", path, err)
		}
		taken[item.Name] = path
		s.items = append(s.items, item)
	}
	return s, nil
}

func (s *localSources) open(c *Client, path string) (item pack.Item, err error) {
	info, err := os.Stat(path)
	if err != nil {
		return item, err
	}
	if !info.IsDir() && !info.Mode().IsRegular() {
		return item, errSpecial
	}
	dir, err := realPath(path)
	if err != nil {
		return item, err
	}
	name := filepath.Base(path)
	if name == ".." {
		name = filepath.Base(dir)
	}
	if !endsInSelf(path) && filepath.Dir(dir) != dir {
		if item.Name, err = copywork.ParseName(name); err != nil {
			return item, err
		}
	}
	if !info.IsDir() {
		if item.Path, err = copywork.ParsePath(filepath.Base(dir)); err != nil {
			return item, err
		}
		dir = filepath.Dir(dir)
	}
	var open bool
	item.Volume, open = s.volumes[dir]
	if open {
		return item, nil
	}
	item.Volume, err = c.openVolume(dir)
	switch {
	case err == nil:
		s.volumes[dir] = item.Volume
	case errors.Is(err, fs.ErrPermission) && !info.IsDir():
		item.Volume.Root = localfs.Unlisted(dir)
		err = nil
	}
	return item, err
}

func (s *localSources) close() {
	for _, v := range s.volumes {
		_ = v.Root.Close()
	}
}

// localTarget is where a copy out goes.
type localTarget struct {
	tree.Volume
	path      copywork.Path
	directory bool
}

func (c *Client) openTarget(dst string, opts Options) (t localTarget, err error) {
	if dst == "" {
		return t, copywork.Errorf(copywork.InvalidPath, "the destination is empty").
			WithRemedy("Use . for the current directory.")
	}
	dir, rest, err := splitExisting(dst)
	if err == nil && rest == "" {
		dir, rest, err = stepBack(dir)
	}
	if err == nil {
		t.path, err = copywork.ParsePath(rest)
	}
	if err == nil {
		t.Volume, err = c.openVolume(dir)
	}
	if err != nil {
		return t, localError("write", dst, err)
	}
	t.UnsafeLinks = opts.UnsafeLinks
	t.directory = os.IsPathSeparator(dst[len(dst)-1]) || endsInSelf(dst)
	return t, nil
}

var descriptor = regexp.MustCompile(`^/(dev/std(in|out|err)|(dev|proc/[^/]+)/fd/\d+)$`)

func leadsToDescriptor(path string) bool {
	const maxHops = 64
	for range maxHops {
		if descriptor.MatchString(filepath.Clean(path)) {
			return true
		}
		target, err := os.Readlink(path)
		if err != nil {
			return false
		}
		if dir, err := realPath(filepath.Dir(path)); err == nil && !filepath.IsAbs(target) {
			target = filepath.Join(dir, target)
		}
		path = target
	}
	return false
}

// splitExisting resolves as much of path as exists, and returns the rest.
func splitExisting(path string) (existing, rest string, err error) {
	for {
		info, err := os.Stat(path)
		if err == nil {
			existing, err = realPath(path)
			// Neither /dev/null nor what /dev/stdout leads to may be replaced by a file.
			if info.Mode()&(fs.ModeDevice|fs.ModeSocket) != 0 || err != nil && info.Mode()&fs.ModeNamedPipe != 0 {
				err = errSpecial
			} else if !info.IsDir() && leadsToDescriptor(path) {
				err = copywork.Errorf(copywork.NotRegular, "it names an open descriptor").WithRemedy(errSpecial.Remedy)
			}
			return existing, rest, err
		}
		dir, name := filepath.Split(strings.TrimRight(filepath.FromSlash(path), string(filepath.Separator)))
		if !errors.Is(err, fs.ErrNotExist) || name == "" || path == "." {
			return "", "", err
		}
		path = dir
		rest = name + "/" + rest
		if dir == "" {
			path = "."
		}
	}
}

// stepBack returns the parent of an existing path, as the root of a volume in which that path can be replaced. For a
// mount point, or a directory whose parent is unreadable, it returns the path itself as the root.
func stepBack(path string) (dir, name string, err error) {
	dir = filepath.Dir(path)
	name = filepath.Base(path)
	parent, err := localfs.Open(dir)
	if err == nil {
		defer parent.Close()
		_, err = parent.Lstat(name)
	}
	if err == nil || transient.Is(err) {
		return dir, name, err
	}
	return path, "", nil
}
