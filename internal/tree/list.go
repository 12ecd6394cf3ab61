package tree

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/transient"
)

// List answers a stat or a listing: it writes one [copywork.Entry] per line.
func (v Volume) List(ctx context.Context, job Job, req copywork.Request, w io.Writer) error {
	l := lister{v: v, job: job, out: json.NewEncoder(w), recursive: req.Recursive, meter: meter{limits: v.Limits}, walker: newWalker()}
	l.walker.sortUpTo = v.Limits.Entries
	return v.within("read", req.Path, l.start(ctx, req))
}

type lister struct {
	v         Volume
	job       Job
	out       *json.Encoder
	recursive bool
	meter     meter
	walker    walker
}

func (l *lister) start(ctx context.Context, req copywork.Request) error {
	there, err := l.v.find(req.Path)
	at, isLink := l.v.show(req.Path), there.Mode.Type() == fs.ModeSymlink
	switch {
	case err != nil:
		return err
	case req.Selection.Directory && !there.Mode.IsDir(), isLink && req.Kind == copywork.KindList:
		return l.v.notDirectory(at, there)
	case req.Kind == copywork.KindStat:
		return l.emit(req.Path.String(), there)
	case !there.Mode.IsDir():
		return l.emit(req.Path.Base().String(), there)
	}
	return l.v.in(req.Path, func(dir Dir) error { return l.level(ctx, dir, "") })
}

func (l *lister) level(ctx context.Context, dir Dir, prefix string) error {
	return l.walker.each(ctx, dir, func(name string) error {
		rel := joinShown(prefix, name)
		if err := l.meter.addEntry(rel); err != nil {
			return err
		}
		there, err := lookIn(dir, name)
		switch {
		case errors.Is(err, ErrMount):
			return l.out.Encode(copywork.Entry{Path: rel, Type: copywork.TypeMount})
		case err != nil:
			return l.v.explain(rel, err)
		case !there.exists:
			return nil
		}
		if err := l.emit(rel, there); err != nil || !l.recursive || !there.Mode.IsDir() {
			return err
		}
		below, err := dir.OpenDir(name)
		if transient.Is(err) {
			return l.v.explain(rel, err)
		}
		if err != nil {
			return l.job.skip(false, rel, l.v.explain(rel, err))
		}
		defer below.Close()
		err = l.level(ctx, below, rel)
		if removedWhileOpen(err) {
			return l.job.skip(false, rel, l.v.explain(rel, err))
		}
		return err
	})
}

func (l *lister) emit(path string, f found) error {
	e := copywork.Entry{Path: path, Type: copywork.TypeSpecial, Mode: f.Mode.Perm(), ModTime: representable(f.ModTime), UID: f.UID, GID: f.GID}
	switch f.Mode.Type() {
	case 0:
		e.Type, e.Size = copywork.TypeFile, f.Size
		l.job.Receipt.Files++
		l.job.Receipt.Bytes += f.Size
	case fs.ModeDir:
		e.Type = copywork.TypeDir
	case fs.ModeSymlink:
		e.Type, e.Target = copywork.TypeSymlink, f.target
	}
	return l.out.Encode(e)
}
