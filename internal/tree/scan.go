package tree

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"example.com/sluice/copywork"
)

// IndexShape describes the blob that WriteIndex writes.
var IndexShape = copywork.Shape{Format: copywork.FormatIndex, Zstd: true}

// WriteIndex describes the directory of req, for a sync to compare. An index is whole or
// fails: what cannot be listed is never just left out. A directory that does not exist
// has an index that says so, unless the selection demands a Directory.
func (v Volume) WriteIndex(ctx context.Context, job Job, req copywork.Request, w io.Writer) error {
	enc := newCompressor(w, true)
	if err := v.scan(ctx, job, req, enc); err != nil {
		return err
	}
	return enc.Close()
}

func (v Volume) scan(ctx context.Context, job Job, req copywork.Request, w io.Writer) error {
	f, err := newFilter(req.Selection)
	if err != nil {
		return err
	}
	s := scanner{v: v, job: job, filter: f, checksum: req.Sync.Checksum, w: w, meter: meter{limits: v.Limits}, walker: newWalker()}
	if err := s.top(ctx, req); err != nil {
		return v.within("read", req.Path, err)
	}
	_, err = w.Write(appendEnd(s.pending))
	return err
}

type scanner struct {
	v        Volume
	job      Job
	filter   filter
	checksum bool
	meter    meter
	walker   walker
	w        io.Writer
	pending  []byte
}

// basis tells a directory from another of its name.
func basis(id FileID) string { return fmt.Sprintf("%x-%x", id.Inode, id.Birth) }

func (s *scanner) top(ctx context.Context, req copywork.Request) error {
	there, err := s.v.look(req.Path)
	switch {
	case err != nil:
		return err
	case !there.exists && !req.Selection.Directory:
		return s.emit(0, record{kind: kindVanished})
	case there.Mode.IsRegular() && there.exists:
		return s.v.notDirectory(s.v.show(req.Path), there).WithRemedy("A sync is between two directories. Use cp for a file.")
	}
	return s.v.in(req.Path, func(dir Dir) error {
		info, err := dir.Stat()
		if err == nil {
			// No program can set the change time, so it shows how finely the filesystem itself keeps times.
			err = s.emit(0, record{kind: kindDir, text: basis(info.ID), modTime: info.ChangeTime})
		}
		if err != nil {
			return err
		}
		return s.level(ctx, dir, "", 1)
	})
}

func (s *scanner) emit(depth int, r record) (err error) {
	if s.pending = appendRecord(s.pending, depth, r); len(s.pending) >= maxRecordText {
		_, err = s.w.Write(s.pending)
		s.pending = s.pending[:0]
	}
	return err
}

func (s *scanner) level(ctx context.Context, dir Dir, prefix string, depth int) error {
	err := s.walker.each(ctx, dir, func(name string) error { return s.entry(ctx, dir, name, joinShown(prefix, name), depth) })
	if removedWhileOpen(err) {
		return copywork.Errorf(copywork.SourceChanged, "%s/ was removed while it was being listed", prefix).WithRemedy("Nothing was changed. Try again.")
	}
	return err
}

func (s *scanner) entry(ctx context.Context, dir Dir, name, rel string, depth int) error {
	if err := s.meter.addEntry(rel); err != nil {
		return err
	}
	r, err := s.describe(dir, name, rel)
	var below Dir
	switch {
	case err != nil:
	case r.kind.isDir():
		if below, err = dir.OpenDir(name); err == nil {
			defer below.Close()
		}
	case r.kind == kindFile && s.checksum:
		err = s.digest(ctx, dir, rel, &r)
	}
	if err != nil {
		switch why := s.v.explain(rel, err); why.Code {
		case copywork.MountBoundary:
			r = record{name: name, kind: kindMount}
		case copywork.NotFound, copywork.Symlink, copywork.NotRegular, copywork.NotADirectory, copywork.IsADirectory:
			r = record{name: name, kind: kindVanished}
		default:
			return why
		}
	}
	if err := s.emit(depth, r); err != nil || !r.kind.isDir() {
		return err
	}
	return s.level(ctx, below, rel, depth+1)
}

func (s *scanner) describe(dir Dir, name, rel string) (record, error) {
	send, descend := s.filter.judge(rel)
	if !send && !descend {
		return record{name: name, kind: kindExcluded}, nil
	}
	if _, err := copywork.ParseName(name); err != nil {
		return record{name: name, kind: kindBadName}, nil //nolint:nilerr // the diff reports it
	}
	there, err := lookIn(dir, name)
	r := record{name: name, kind: kindSpecial, mode: there.Mode, modTime: representable(there.ModTime), inode: there.ID.Inode, text: there.target}
	switch {
	case err != nil:
	case !there.exists:
		err = fs.ErrNotExist
	case !send && there.Mode.IsDir():
		r.kind = kindPassage
	case !send:
		r = record{name: name, kind: kindExcluded}
	case there.Mode.IsDir():
		r.kind = kindDir
	case there.Mode.Type() == fs.ModeSymlink:
		r.kind = kindLink
	case there.Mode.IsRegular():
		r.kind, r.size = kindFile, there.Size
		s.job.Receipt.Files++
		s.job.Receipt.Bytes += there.Size
	}
	return r, err
}

// digest leaves a file that cannot be read without one. It then differs from every other:
// a destination's is replaced, and a source's fails when it is sent.
func (s *scanner) digest(ctx context.Context, dir Dir, rel string, r *record) error {
	if err := s.meter.addBytes(r.size); err != nil {
		return copywork.AsError(err).Within("at " + rel)
	}
	file, _, err := dir.Open(r.name)
	sum := sha256.New()
	if err == nil {
		defer file.Close()
		err = sendContent(ctx, s.job, sum, file, r.size)
	}
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, ErrLeased) || errors.Is(err, errShrank) {
		return nil
	}
	r.text = string(sum.Sum(nil))
	return err
}
