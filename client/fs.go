package client

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"path"
	"time"

	"example.com/sluice/copywork"
)

// FSOptions adjusts FS.
type FSOptions struct {
	// FollowLinks lets names lead through symlinks, as in [os.DirFS]. They may then lead anywhere in the sandbox.
	// Without it, opening a symlink fails with [copywork.Symlink].
	FollowLinks bool
}

// FS returns the directory root as a read-only file system, whose calls end with ctx. It implements [fs.StatFS],
// [fs.ReadFileFS], [fs.ReadDirFS] and [fs.ReadLinkFS]. The Sys method of each [fs.FileInfo] returns a [copywork.Entry].
//
// An open file can seek, and fetches only the blocks that are read. All of them come from one version of the file, so
// a read may fail with [copywork.PreconditionFailed] if the file has changed since the first.
func (c *Client) FS(ctx context.Context, root Remote, opts FSOptions) fs.FS {
	return &sandboxFS{client: c, ctx: ctx, root: root, followLinks: opts.FollowLinks}
}

type sandboxFS struct {
	client      *Client
	ctx         context.Context
	root        Remote
	followLinks bool
}

// at calls do with the remote path of name, and describes its failure as package fs expects.
func at[T any](s *sandboxFS, op, name string, do func(Remote) (T, error)) (value T, err error) {
	err = fs.ErrInvalid
	if fs.ValidPath(name) {
		value, err = do(Remote{Sandbox: s.root.Sandbox, Path: s.root.Path + "/" + name})
	}
	if err != nil {
		var zero T
		return zero, &fs.PathError{Op: op, Path: name, Err: err}
	}
	return value, nil
}

func (s *sandboxFS) stat(name string, remote Remote) (fileInfo, error) {
	entry, err := s.client.StatWith(s.ctx, remote, StatOptions{FollowLinks: s.followLinks})
	return fileInfo{name: path.Base(name), entry: entry}, err
}

func (s *sandboxFS) Open(name string) (fs.File, error) {
	return at(s, "open", name, func(remote Remote) (fs.File, error) {
		info, err := s.stat(name, remote)
		switch {
		case err != nil:
			return nil, err
		case info.IsDir():
			return &fsDir{fsys: s, name: name, info: info}, nil
		case info.entry.Type == copywork.TypeSymlink:
			return nil, copywork.Errorf(copywork.Symlink, "it is a symlink to %q", info.entry.Target).
				WithRemedy("Set FollowLinks, or name the real path.")
		case info.entry.Type != copywork.TypeFile:
			return nil, copywork.Errorf(copywork.NotRegular, "it is a special file")
		}
		return newFSFile(s, name, remote, info), nil
	})
}

func (s *sandboxFS) Stat(name string) (fs.FileInfo, error) {
	return at(s, "stat", name, func(remote Remote) (fs.FileInfo, error) { return s.stat(name, remote) })
}

func (s *sandboxFS) ReadFile(name string) ([]byte, error) {
	return at(s, "read", name, func(remote Remote) ([]byte, error) {
		content := bytes.NewBuffer([]byte{})
		_, err := s.client.Read(s.ctx, remote, content, ReadOptions{FollowLinks: s.followLinks})
		return content.Bytes(), err
	})
}

func (s *sandboxFS) ReadDir(name string) ([]fs.DirEntry, error) {
	return at(s, "readdir", name, func(remote Remote) (entries []fs.DirEntry, err error) {
		remote.Path += "/"
		_, err = s.client.List(s.ctx, remote, Options{FollowLinks: s.followLinks}, func(entry copywork.Entry) error {
			// A caller joins these names to local paths, and a provider is not trusted.
			if name, err := copywork.ParseName(entry.Path); errors.Is(err, copywork.InvalidPath) || name.IsZero() {
				return errBadListing
			}
			entries = append(entries, fs.FileInfoToDirEntry(fileInfo{name: entry.Path, entry: entry}))
			return nil
		})
		return entries, err
	})
}

// lstat follows links, if at all, only on the way to the last name.
func (s *sandboxFS) lstat(name string, remote Remote) (fileInfo, error) {
	if name == "." || !s.followLinks {
		return s.stat(name, remote)
	}
	parent, err := s.stat(name, Remote{Sandbox: remote.Sandbox, Path: s.root.Path + "/" + path.Dir(name) + "/"})
	if err != nil {
		return fileInfo{}, err
	}
	remote.Path = parent.entry.Path + "/" + path.Base(name)
	entry, err := s.client.Stat(s.ctx, remote)
	return fileInfo{name: path.Base(name), entry: entry}, err
}

func (s *sandboxFS) Lstat(name string) (fs.FileInfo, error) {
	return at(s, "lstat", name, func(remote Remote) (fs.FileInfo, error) { return s.lstat(name, remote) })
}

func (s *sandboxFS) ReadLink(name string) (string, error) {
	return at(s, "readlink", name, func(remote Remote) (string, error) {
		info, err := s.lstat(name, remote)
		if err == nil && info.entry.Type != copywork.TypeSymlink {
			err = fs.ErrInvalid
		}
		return info.entry.Target, err
	})
}

// fileInfo implements [fs.FileInfo].
type fileInfo struct {
	name  string
	entry copywork.Entry
}

var entryModes = map[copywork.EntryType]fs.FileMode{
	copywork.TypeDir:     fs.ModeDir,
	copywork.TypeSymlink: fs.ModeSymlink,
	copywork.TypeSpecial: fs.ModeIrregular,
	copywork.TypeMount:   fs.ModeIrregular,
}

func (i fileInfo) Name() string       { return i.name }
func (i fileInfo) Size() int64        { return i.entry.Size }
func (i fileInfo) Mode() fs.FileMode  { return entryModes[i.entry.Type] | i.entry.Mode }
func (i fileInfo) ModTime() time.Time { return i.entry.ModTime }
func (i fileInfo) IsDir() bool        { return i.entry.Type == copywork.TypeDir }
func (i fileInfo) Sys() any           { return i.entry }
