// Package listing describes files for a caller, as lines of JSON. [OpenStat] describes one path, and [List] a directory.
package listing

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/transient"
	"example.com/sluice/internal/tree"
)

// List writes one [copywork.Entry] per line, in order of name, for the contents of the directory at the request's
// path. If the path is a file, List describes that file.
func List(ctx context.Context, v tree.Volume, job tree.Job, req copywork.Request, w io.Writer) error {
	return v.Wrap("read", req.Path, newLister(v, job, req, w).list(ctx, req))
}

type lister struct {
	v         tree.Volume
	job       tree.Job
	out       *json.Encoder
	recursive bool
	meter     tree.Meter
	walker    tree.Walker
}

func newLister(v tree.Volume, job tree.Job, req copywork.Request, w io.Writer) *lister {
	return &lister{
		v:         v,
		job:       job,
		out:       json.NewEncoder(w),
		recursive: req.Recursive,
		meter:     tree.Meter{Limits: v.Limits},
		walker:    tree.NewSortedWalker(v.Limits.Entries),
	}
}

// find describes the request's path, which must exist, and must be a directory if the request says so.
func find(v tree.Volume, req copywork.Request) (tree.Entry, error) {
	there, err := v.Find(req.Path)
	if err == nil && req.Selection.Directory && !there.Mode.IsDir() {
		return there, v.NotDirectoryError(v.Show(req.Path), there)
	}
	return there, err
}

func (l *lister) list(ctx context.Context, req copywork.Request) error {
	there, err := find(l.v, req)
	switch {
	case err != nil:
		return err
	case there.Mode.Type() == fs.ModeSymlink:
		return l.v.NotDirectoryError(l.v.Show(req.Path), there)
	case !there.Mode.IsDir():
		return l.emit(req.Path.Base().String(), there)
	}
	return l.v.WithDir(req.Path, func(dir tree.Dir) error { return l.listDir(ctx, dir, "") })
}

func (l *lister) listDir(ctx context.Context, dir tree.Dir, prefix string) error {
	return l.walker.Each(ctx, dir, func(name string) error {
		rel := tree.Join(prefix, name)
		if err := l.meter.AddEntry(rel); err != nil {
			return err
		}
		there, err := tree.LookupIn(dir, name)
		switch {
		case errors.Is(err, tree.ErrMount):
			return l.out.Encode(copywork.Entry{Path: rel, Type: copywork.TypeMount})
		case err != nil:
			return l.v.Explain(rel, err)
		case !there.Exists:
			return nil
		}
		if err := l.emit(rel, there); err != nil || !l.recursive || !there.Mode.IsDir() {
			return err
		}
		below, err := dir.OpenDir(name)
		if transient.Is(err) {
			return l.v.Explain(rel, err)
		}
		if err != nil {
			return l.job.Skip(false, rel, l.v.Explain(rel, err))
		}
		defer below.Close()
		err = l.listDir(ctx, below, rel)
		if tree.RemovedWhileOpen(err) {
			return l.job.Skip(false, rel, l.v.Explain(rel, err))
		}
		return err
	})
}

func (l *lister) emit(path string, f tree.Entry) error { return l.out.Encode(describe(l.job, path, f)) }

// describe returns the entry for f, and counts it in the job's receipt.
func describe(job tree.Job, path string, f tree.Entry) copywork.Entry {
	e := copywork.Entry{
		Path:    path,
		Type:    copywork.TypeSpecial,
		Mode:    f.Mode.Perm(),
		ModTime: tree.ClampTime(f.ModTime),
		UID:     f.UID,
		GID:     f.GID,
	}
	switch f.Mode.Type() {
	case 0:
		e.Type, e.Size = copywork.TypeFile, f.Size
		job.Receipt.Files++
		job.Receipt.Bytes += f.Size
	case fs.ModeDir:
		e.Type = copywork.TypeDir
	case fs.ModeSymlink:
		e.Type, e.Target = copywork.TypeSymlink, f.LinkTarget
	}
	return e
}
