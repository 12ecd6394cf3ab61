package tree

import (
	"errors"
	"io/fs"
	"syscall"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/transient"
)

// Show formats a path for the cause of an error. It leaves out the sandbox, which the start of the error has named.
func (v Volume) Show(path copywork.Path) string {
	if v.Local {
		return v.Prefix + path.String()
	}
	return path.String()
}

// Wrap starts an error with what was being done to which path.
func (v Volume) Wrap(doing string, path copywork.Path, err error) error {
	if err == nil || errors.Is(err, ErrDisturbed) {
		return err
	}
	return copywork.AsError(err).Within("cannot " + doing + " " + v.Prefix + path.String())
}

// Explain turns a Dir's error about the file shown as at into one for users.
func (v Volume) Explain(at string, err error) *copywork.Error {
	if known, ok := errors.AsType[*copywork.Error](err); ok {
		return known
	}
	switch {
	case transient.Is(err): // whatever else the error wraps, it says nothing about the file
	case errors.Is(err, ErrSymlink):
		return copywork.Errorf(copywork.Symlink, "%s is a symlink", at).WithRemedy(v.linkRemedy())
	case errors.Is(err, ErrMount):
		return copywork.Errorf(copywork.MountBoundary, "%s is another mount", at).
			WithRemedy("Sluice does not cross into other mounts. Use a path outside it.")
	case errors.Is(err, ErrNotRegular):
		return NotRegularError(at, fs.ModeIrregular)
	case errors.Is(err, ErrLeased):
		return copywork.Errorf(copywork.Busy, "%s is leased to a running program", at).
			WithRemedy("Try again once that program has released the lease.")
	case errors.Is(err, ErrOwner):
		return copywork.Errorf(copywork.PermissionDenied, "%s: %v", at, err).
			WithRemedy("Giving a file to another user takes root or CAP_CHOWN. " +
				"Grant that, or name the process's own user with --owner.")
	case errors.Is(err, ErrImmovable):
		return copywork.Errorf(copywork.Unsupported, "%s %v: an overlay moves no directory that came with the image, "+
			"and nothing moves between filesystems", at, ErrImmovable).
			WithRemedy("Copy it and remove the original, or use a new directory or a volume.")
	case errors.Is(err, ErrReserved):
		return copywork.Errorf(copywork.InvalidPath, "%s %v", at, ErrReserved).WithRemedy("Choose another name.")
	case errors.Is(err, ErrShrank):
		return copywork.Errorf(copywork.SourceChanged, "%s %v", at, ErrShrank).
			WithRemedy("Try again once nothing writes to it.")
	case errors.Is(err, fs.ErrNotExist):
		return copywork.Errorf(copywork.NotFound, "%s does not exist", at).WithRemedy("Check the path.")
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		err = errno // the rest of the text may name a staging area
	}
	return copywork.AsError(err).Within(at)
}

// ExplainDir explains why name could not be opened as a directory.
func (v Volume) ExplainDir(parent Dir, name, at string, err error) *copywork.Error {
	if f, lookErr := LookupIn(parent, name); lookErr == nil && f.Exists && !f.Mode.IsDir() {
		return v.NotDirectoryError(at, f)
	}
	return v.Explain(at, err)
}

// NotDirectoryError returns the error for the entry f, which is where a directory is needed.
func (v Volume) NotDirectoryError(at string, f Entry) *copywork.Error {
	if f.Mode.Type() == fs.ModeSymlink {
		return v.SymlinkError(at, f.LinkTarget)
	}
	return copywork.Errorf(copywork.NotADirectory, "%s is %s, not a directory", at, typeName(f.Mode)).
		WithRemedy("Name a directory, or remove what is in the way.")
}

// SymlinkError returns the error for a symlink that would have to be followed.
func (v Volume) SymlinkError(at, target string) *copywork.Error {
	return copywork.Errorf(copywork.Symlink, "%s is a symlink to %q", at, target).WithRemedy(v.linkRemedy())
}

func (v Volume) linkRemedy() string {
	if v.Local {
		return "Sluice follows only the links in the path that you typed. Remove this one, or choose another folder."
	}
	return "Name the real path, or let it lead through links with --follow-links (over HTTP, follow_links=true)."
}

// IsDirectoryError returns the error for a directory that is where a file is needed.
func IsDirectoryError(at, remedy string) *copywork.Error {
	return copywork.Errorf(copywork.IsADirectory, "%s is a directory", at).WithRemedy(remedy)
}

// NotRegularError returns the error for a FIFO, socket or device.
func NotRegularError(at string, mode fs.FileMode) *copywork.Error {
	return copywork.Errorf(copywork.NotRegular, "%s is %s", at, typeName(mode)).
		WithRemedy("Sluice copies only regular files, directories and the links inside them.")
}

func typeName(mode fs.FileMode) string {
	switch {
	case mode.IsRegular():
		return "a file"
	case mode&fs.ModeNamedPipe != 0:
		return "a FIFO"
	case mode&fs.ModeSocket != 0:
		return "a socket"
	case mode&fs.ModeDevice != 0:
		return "a device"
	}
	return "a special file"
}

// CheckFits reports why a file or tree cannot land on what is there. A file takes the
// place of anything but a directory; a tree joins only a directory.
func (v Volume) CheckFits(at string, there Entry, isTree bool) error {
	switch {
	case !there.Exists || there.Mode.IsDir() == isTree:
		return nil
	case isTree:
		return v.NotDirectoryError(at, there)
	}
	return IsDirectoryError(at, "A file cannot take a directory's place. Remove it, or choose another name.")
}

// ErrDisturbed says that the staging area was moved or removed. Nothing was
// published, so the copy may be staged again.
var ErrDisturbed = copywork.Errorf(copywork.Conflict,
	"the destination was moved or removed while the copy was arriving").
	WithRemedy("Nothing was changed. Try again.")
