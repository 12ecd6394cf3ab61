// Package listing describes files for a caller, as lines of JSON. [OpenStat] describes one path, and [List] a
// directory.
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
	"example.com/sluice/internal/tree/internal/filter"
	"example.com/sluice/internal/tree/scope"
)

// List writes one [copywork.Entry] per line, in order of name, for the entries of the directory at the request's
// path that its selection chooses. If the path is a file, List describes that file.
func List(ctx context.Context, v tree.Volume, job tree.Job, req copywork.Request, w io.Writer) error {
	return v.Wrap("read", req.Path, newLister(v, job, req, w).list(ctx, req))
}

// minExamined is how many entries a listing with filters may look at, however few it may show. A live listing may
// show only one page, and would otherwise fail for entries that it leaves out.
const minExamined = 50_000

type lister struct {
	v         tree.Volume
	job       tree.Job
	out       *json.Encoder
	recursive bool
	walker    tree.Walker
	// shown counts the entries that were written, and examined also those that were left out.
	shown, examined, maxExamined int64
}

func newLister(v tree.Volume, job tree.Job, req copywork.Request, w io.Writer) *lister {
	sel := req.Selection
	maxExamined := v.Limits.Entries
	if sel.GitIgnore || len(sel.Include) > 0 || len(sel.Exclude) > 0 {
		maxExamined = max(maxExamined, minExamined)
	}
	return &lister{
		v:           v,
		job:         job,
		out:         json.NewEncoder(w),
		recursive:   req.Recursive || sel.MaxDepth > 1,
		walker:      tree.NewSortedWalker(maxExamined),
		maxExamined: maxExamined,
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
		if err := filter.Check(req.Selection); err != nil {
			return err
		}
		return l.emit(req.Path.Base().String(), there)
	}
	top, err := scope.New(l.v, req.Path, req.Selection, func(skip copywork.Skip) { l.job.Receipt.AddSkips(1, skip) })
	if err != nil {
		return err
	}
	defer top.Close()
	return l.v.WithDir(req.Path, func(dir tree.Dir) error { return l.listDir(ctx, dir, top, "") })
}

func (l *lister) listDir(ctx context.Context, dir tree.Dir, in *scope.Scope, prefix string) error {
	return l.walker.Each(ctx, dir, func(name string) error {
		rel := tree.Join(prefix, name)
		descend, err := l.listEntry(dir, in, name, rel)
		if err != nil || !descend || !l.recursive {
			return err
		}
		return l.listBelow(ctx, dir, in, name, rel)
	})
}

// listEntry writes the entry name if it is in the scope, and reports whether entries below it may be.
func (l *lister) listEntry(dir tree.Dir, in *scope.Scope, name, rel string) (descend bool, err error) {
	l.examined++
	if l.examined > l.maxExamined {
		return false, tooManyEntries(l.maxExamined)
	}
	there, lookupErr := tree.LookupIn(dir, name)
	if lookupErr == nil && !there.Exists {
		return false, nil
	}
	isMount := errors.Is(lookupErr, tree.ErrMount)
	show, descend, err := in.Match(name, isMount || there.Mode.IsDir())
	if err != nil || !show && !descend && !transient.Is(lookupErr) {
		return false, err
	}
	if lookupErr != nil && !isMount {
		return false, l.v.Explain(rel, lookupErr)
	}
	if err := tree.CheckPath(l.v.Limits, rel); err != nil {
		return false, err
	}
	if !show {
		return true, nil // If this is a closed mount, the attempt to enter it records a skip.
	}
	l.shown++
	if l.shown > l.v.Limits.Entries {
		return false, tooManyEntries(l.v.Limits.Entries)
	}
	if isMount {
		return false, l.out.Encode(copywork.Entry{Path: rel, Type: copywork.TypeMount})
	}
	return descend, l.emit(rel, there)
}

func tooManyEntries(limit int64) error {
	return tree.LimitError("max_entries", "the listing covers more than the limit of %d entries", limit)
}

func (l *lister) listBelow(ctx context.Context, parent tree.Dir, in *scope.Scope, name, rel string) error {
	dir, err := parent.OpenDir(name)
	if transient.Is(err) {
		return l.v.Explain(rel, err)
	}
	if err != nil {
		return l.job.Skip(false, rel, l.v.Explain(rel, err))
	}
	defer dir.Close()
	below, err := in.Enter(dir, name)
	if err != nil {
		return err
	}
	defer below.Close()
	err = l.listDir(ctx, dir, below, rel)
	if tree.RemovedWhileOpen(err) {
		return l.job.Skip(false, rel, l.v.Explain(rel, err))
	}
	return err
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
		e.Type = copywork.TypeFile
		e.Size = f.Size
		job.Receipt.Files++
		job.Receipt.Bytes += f.Size
	case fs.ModeDir:
		e.Type = copywork.TypeDir
	case fs.ModeSymlink:
		e.Type = copywork.TypeSymlink
		e.Target = f.LinkTarget
	}
	return e
}
