package dirsync

import (
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"io/fs"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/transient"
	"example.com/sluice/internal/tree"
	"example.com/sluice/internal/tree/codec"
	"example.com/sluice/internal/tree/delta"
	"example.com/sluice/internal/tree/internal/filter"
	"example.com/sluice/internal/tree/internal/record"
	"example.com/sluice/internal/tree/scope"
)

// IndexShape describes the blob that WriteIndex writes.
var IndexShape = copywork.Shape{Format: copywork.FormatIndex, Zstd: true}

// WriteIndex describes the directory of req, for a sync to compare. An index is whole or
// fails: what cannot be listed is never just left out. A directory that does not exist
// has an index that says so, unless the selection demands a Directory.
func WriteIndex(ctx context.Context, v tree.Volume, job tree.Job, req copywork.Request, w io.Writer) error {
	enc := codec.NewCompressor(w, true)
	if err := scan(ctx, v, job, req, nil, enc); err != nil {
		return err
	}
	return enc.Close()
}

func scan(
	ctx context.Context,
	v tree.Volume,
	job tree.Job,
	req copywork.Request,
	observer Observer,
	w io.Writer,
) error {
	f, err := filter.New(req.Selection)
	if err != nil {
		return err
	}
	s := scanner{
		v:        v,
		job:      job,
		filter:   f,
		req:      req,
		w:        w,
		meter:    tree.Meter{Limits: v.Limits},
		walker:   tree.NewWalker(),
		observer: observer,
	}
	if req.Sync.BlockSize != 0 {
		if s.lister, err = delta.NewLister(req.Sync.BlockSize); err != nil {
			return err
		}
	}
	if err := s.scanTop(ctx); err != nil {
		return v.Wrap("read", req.Path, err)
	}
	_, err = w.Write(record.AppendEnd(s.pending))
	return err
}

type scanner struct {
	v        tree.Volume
	job      tree.Job
	filter   filter.Filter
	req      copywork.Request
	meter    tree.Meter
	walker   tree.Walker
	w        io.Writer
	pending  []byte
	observer Observer
	// lister is set if the index has blocks, and blocks counts them.
	lister *delta.Lister
	blocks int
}

func (s *scanner) scanTop(ctx context.Context) error {
	req := s.req
	there, err := s.v.Lookup(req.Path)
	switch {
	case err != nil:
		return err
	case !there.Exists && !req.Selection.Directory:
		return s.emit(0, record.Record{Kind: record.Vanished})
	case there.Mode.IsRegular() && there.Exists:
		return s.v.NotDirectoryError(s.v.Show(req.Path), there).
			WithRemedy("A sync is between two directories. Use cp for a file.")
	}
	return s.v.WithDir(req.Path, func(dir tree.Dir) error {
		info, err := dir.Stat()
		if err == nil {
			// No program can set the change time, so it shows how finely the filesystem itself keeps times.
			err = s.emit(0, record.Record{Kind: record.Dir, Text: tree.Basis(info.ID), ModTime: info.ChangeTime})
		}
		if err != nil {
			return err
		}
		rules, err := s.topRules()
		if err != nil {
			return err
		}
		defer rules.Close()
		return s.scanDir(ctx, level{dir: dir, rules: rules, only: req.Sync.Only, depth: 1})
	})
}

func (s *scanner) emit(depth int, r record.Record) (err error) {
	if depth == 0 && (s.listsRules() || s.lister != nil) {
		s.pending = record.AppendExtendedTop(s.pending, r)
	} else {
		s.pending = record.Append(s.pending, depth, r)
	}
	if len(s.pending) >= record.MaxText {
		_, err = s.w.Write(s.pending)
		s.pending = s.pending[:0]
	}
	return err
}

// level is a directory that is being scanned.
type level struct {
	dir   tree.Dir
	rules *scope.Scope
	// only is the focus on the directory's entries. It is empty if they are all listed.
	only bloomFilter
	// rel is the directory's path below the top, and depth is that of its entries.
	rel   string
	depth int
}

func (s *scanner) scanDir(ctx context.Context, in level) error {
	if s.observer != nil {
		if err := s.observer.Entering(in.rel); err != nil {
			return err
		}
	}
	if err := s.emitRules(in); err != nil {
		return err
	}
	err := s.walker.Each(ctx, in.dir, func(name string) error { return s.scanEntry(ctx, in, name) })
	if tree.RemovedWhileOpen(err) {
		return copywork.Errorf(copywork.SourceChanged, "%s/ was removed while it was being listed", in.rel).
			WithRemedy("Nothing was changed. Try again.")
	}
	return err
}

func (s *scanner) scanEntry(ctx context.Context, in level, name string) error {
	dir := in.dir
	rel := tree.Join(in.rel, name)
	covered, only := narrow(in.only, rel)
	if !covered {
		return nil
	}
	if err := s.meter.AddEntry(rel); err != nil {
		return err
	}
	r, err := s.describe(dir, name, rel)
	isDir := r.Kind.IsDir() || errors.Is(err, tree.ErrMount)
	ignored, rulesErr := in.rules.Ignores(name, isDir)
	var below tree.Dir
	switch {
	case rulesErr != nil:
		return rulesErr
	case ignored && !transient.Is(err):
		r = record.Record{Name: name, Kind: record.Excluded}
		err = nil
	case err != nil:
	case r.Kind.IsDir():
		if below, err = dir.OpenDir(name); err == nil {
			defer below.Close()
		}
	case r.Kind == record.File && s.req.Sync.Checksum && s.lister == nil:
		err = s.digest(ctx, dir, rel, &r)
	}
	if err != nil {
		switch why := s.v.Explain(rel, err); why.Code {
		case copywork.MountBoundary:
			r = record.Record{Name: name, Kind: record.Mount}
		case copywork.NotFound, copywork.Symlink, copywork.NotRegular, copywork.NotADirectory, copywork.IsADirectory:
			r = record.Record{Name: name, Kind: record.Vanished}
		default:
			return why
		}
	}
	switch err := s.emit(in.depth, r); {
	case err != nil:
		return err
	case r.Kind == record.Excluded && s.observer != nil:
		s.observer.LeftOut(rel)
	case r.Kind == record.File && s.lister != nil:
		return s.emitBlocks(ctx, in, rel, r)
	case r.Kind.IsDir():
		rules, err := in.rules.Enter(below, name)
		if err != nil {
			return err
		}
		defer rules.Close()
		return s.scanDir(ctx, level{dir: below, rules: rules, only: only, rel: rel, depth: in.depth + 1})
	}
	return nil
}

func (s *scanner) describe(dir tree.Dir, name, rel string) (record.Record, error) {
	send, descend := s.filter.Match(rel)
	if !send && !descend {
		return record.Record{Name: name, Kind: record.Excluded}, nil
	}
	if _, err := copywork.ParseName(name); err != nil {
		return record.Record{Name: name, Kind: record.BadName}, nil //nolint:nilerr // the diff reports it
	}
	there, err := tree.LookupIn(dir, name)
	r := record.Record{
		Name:    name,
		Kind:    record.Special,
		Mode:    there.Mode,
		ModTime: tree.ClampTime(there.ModTime),
		Inode:   there.ID.Inode,
		Text:    there.LinkTarget,
	}
	switch {
	case err != nil:
	case !there.Exists:
		err = fs.ErrNotExist
	case !send && there.Mode.IsDir():
		r.Kind = record.Passage
	case !send:
		r = record.Record{Name: name, Kind: record.Excluded}
	case there.Mode.IsDir():
		r.Kind = record.Dir
	case there.Mode.Type() == fs.ModeSymlink:
		r.Kind = record.Link
	case there.Mode.IsRegular():
		r.Kind = record.File
		r.Size = there.Size
		s.job.Receipt.Files++
		s.job.Receipt.Bytes += there.Size
	}
	return r, err
}

// digest adds a file's SHA-256 to its record. A file that cannot be read gets none, and so differs from every other
// file. In the destination it is then replaced, and in the source it fails when it is sent.
func (s *scanner) digest(ctx context.Context, dir tree.Dir, rel string, r *record.Record) error {
	if err := s.meter.AddBytes(r.Size); err != nil {
		return copywork.AsError(err).Within("at " + rel)
	}
	file, _, err := dir.Open(r.Name)
	sum := sha256.New()
	if err == nil {
		defer file.Close()
		err = tree.CopyContent(ctx, s.job, sum, file, r.Size)
	}
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, tree.ErrLeased) || errors.Is(err, tree.ErrShrank) {
		return nil
	}
	r.Text = string(sum.Sum(nil))
	return err
}
