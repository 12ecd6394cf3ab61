package pin

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"slices"
	"syscall"

	"example.com/sluice/copywork"
	"example.com/sluice/guestfs"
)

// openDir opens a directory of the container by way of the mounts that have been entered so far.
func (c *Container) openDir(path copywork.Path) (*guestfs.Dir, error) {
	if outer := c.mountOf(path); outer != nil {
		return openBelow(outer.Dir, path.Names()[len(outer.Path.Names()):])
	}
	return openBelow(c.Root, path.Names())
}

// openBelow opens the directory that names lead to from start. It leaves start open.
func openBelow(start *guestfs.Dir, names []copywork.Name) (*guestfs.Dir, error) {
	dir, err := start.Reopen()
	for _, name := range names {
		if err != nil {
			break
		}
		parent := dir
		dir, err = parent.OpenDir(name.String())
		_ = parent.Close()
	}
	return dir, err
}

// readlink is a symlink.Readlink for the container's tree. It does not look into a closed mount.
func (c *Container) readlink(path copywork.Path) (string, error) {
	outer := c.mountOf(path)
	if outer != nil && outer.blocks(path) {
		return "", nil
	}
	if outer == nil && c.Root == nil {
		return c.layers.readlink(path)
	}
	var target string
	parent, err := c.openDir(path.Dir())
	if err == nil {
		target, err = readlinkIn(parent, path.Base())
		_ = parent.Close()
	}
	if isOutOfReach(err) {
		return "", nil
	}
	return target, err
}

// readlinkIn returns the text of a symlink, or "" if name is something else.
func readlinkIn(dir *guestfs.Dir, name copywork.Name) (string, error) {
	info, err := dir.Lstat(name.String())
	if err != nil || info.Mode.Type() != fs.ModeSymlink {
		return "", err
	}
	return dir.Readlink(name.String())
}

// isOutOfReach reports whether err shows that a path is missing, or lies behind a file, a symlink or a mount.
// EINVAL comes from reading a symlink that has just been replaced.
func isOutOfReach(err error) bool {
	causes := []error{fs.ErrNotExist, syscall.ENOTDIR, syscall.EINVAL, guestfs.ErrSymlink, guestfs.ErrMount}
	return slices.ContainsFunc(causes, func(cause error) bool { return errors.Is(err, cause) })
}

// maxEtcFileSize limits a guest's passwd or group file.
const maxEtcFileSize = 1 << 20

// readEtc reads a file in /etc of the root filesystem. If the root filesystem is not open, or the engine has mounted
// another file over the image's, readEtc reads from the topmost layer that has the file.
func (c *Container) readEtc(file string) (string, error) {
	read := func(root *guestfs.Dir) (string, error) {
		etc, err := root.OpenDir("etc")
		if err != nil {
			return "", err
		}
		defer etc.Close()
		return readFileIn(etc, file, maxEtcFileSize)
	}
	if root := cmp.Or(c.Root, c.image); root != nil {
		text, err := read(root)
		if !errors.Is(err, guestfs.ErrMount) || len(c.layers.dirs) == 0 {
			return text, err
		}
	}
	return c.layers.read(read)
}

func readFileIn(dir *guestfs.Dir, name string, limit int64) (string, error) {
	file, info, err := dir.Open(name)
	if err != nil {
		return "", err
	}
	defer file.Close()
	if info.Size > limit {
		return "", copywork.Errorf(copywork.LimitExceeded, "its file %s is larger than the limit of %d bytes", name, limit)
	}
	data, err := io.ReadAll(io.NewSectionReader(file, 0, info.Size))
	return string(data), err
}
