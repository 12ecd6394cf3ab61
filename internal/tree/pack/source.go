// Package pack turns files and trees into a blob: one raw file or a tar, compressed if that pays.
//
// A sender calls [Open], which decides the blob's shape, and then [Source.Send].
package pack

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/transient"
	"example.com/sluice/internal/tree"
	"example.com/sluice/internal/tree/codec"
	"example.com/sluice/internal/tree/internal/filter"
	"example.com/sluice/internal/tree/scope"
)

// Item is one thing to send.
type Item struct {
	Volume tree.Volume
	Path   copywork.Path
	// Name goes on top of the item in a tar. A directory may have none.
	Name copywork.Name
}

// Source is what a sender has opened.
type Source struct {
	// Shape describes the blob that Send writes.
	Shape copywork.Shape

	sel    copywork.Selection
	filter filter.Filter
	items  []Item
	file   tree.Reader // of a blob that is one raw file

	subset Subset // the zero value, except in a sync
}

// Open checks items and decides the blob's shape: one regular file travels raw
// unless sel asks for a tar. The caller must Close the result.
func Open(ctx context.Context, sel copywork.Selection, items ...Item) (*Source, error) {
	f, err := filter.New(sel)
	if err != nil {
		return nil, err
	}
	s := &Source{sel: sel, filter: f, items: items}
	s.Shape = copywork.Shape{
		Format: copywork.FormatTar,
		Zstd:   sel.Compress == copywork.CompressAuto || sel.Compress == copywork.CompressAlways,
	}
	for _, item := range items {
		err := s.inspect(item)
		if err != nil && (!sel.BestEffort || transient.Is(err) || errors.Is(err, scope.ErrSourceIgnored)) {
			return nil, item.Volume.Wrap("read", item.Path, err)
		}
	}
	if sel.Measure && s.file == nil {
		var measured copywork.Receipt
		if s.pack(ctx, tree.Job{Receipt: &measured}, nil) == nil { // Send will meet the same error
			s.Shape.Size = measured.Bytes
		}
	}
	return s, nil
}

// find describes an item, and refuses one that cannot be a source.
func (s *Source) find(item Item) (tree.Entry, error) {
	v := item.Volume
	at := item.Volume.Show(item.Path)
	there, err := v.Find(item.Path)
	switch {
	case err != nil || there.Mode.IsDir() && s.sel.Format != copywork.FormatFile:
		return there, err
	case there.Mode.IsDir():
		return there, tree.IsDirectoryError(at, "Name a file, or copy it as a directory (over HTTP, with the archive route).")
	case s.sel.Directory || there.Mode.Type() == fs.ModeSymlink:
		return there, v.NotDirectoryError(at, there)
	case !there.Mode.IsRegular():
		return there, tree.NotRegularError(at, there.Mode)
	}
	return there, nil
}

func (s *Source) inspect(item Item) error {
	there, err := s.find(item)
	if err != nil || len(s.items) > 1 {
		return err
	}
	if err := s.checkNotIgnored(item, there.Mode.IsDir()); err != nil {
		return err
	}
	switch {
	case there.Mode.IsRegular() && s.sel.Format != copywork.FormatTar:
		return s.openFile(item)
	case there.Mode.IsDir() && item.Name.IsZero():
		s.describeTop(there.Info)
	}
	return nil
}

func (s *Source) describeTop(info tree.Info) {
	s.Shape.Mode = new(info.Mode.Perm())
	s.Shape.ModTime = tree.ClampTime(info.ModTime)
}

func (s *Source) openFile(item Item) error {
	v := item.Volume
	name := item.Path.Base().String()
	if send, _ := s.filter.Match(name); !send {
		return copywork.Errorf(copywork.NotFound, "the patterns leave out the one file to copy").
			WithRemedy("Drop --include and --exclude, or name a directory.")
	}
	return v.WithDir(item.Path.Dir(), func(dir tree.Dir) error {
		file, info, err := dir.Open(name)
		if err != nil {
			return v.Explain(v.Show(item.Path), err)
		}
		if err := (&tree.Meter{Limits: v.Limits}).AddBytes(info.Size); err != nil {
			return errors.Join(err, file.Close())
		}
		s.file = file
		s.Shape.Format = copywork.FormatFile
		s.Shape.Size = info.Size
		s.Shape.Zstd = s.sel.Compress == copywork.CompressAlways ||
			s.sel.Compress == copywork.CompressAuto && codec.WorthCompressing(file, info.Size)
		s.describeTop(info)
		return nil
	})
}

// Send writes the blob to w and fills in the job's counts and skips. A file that
// has shrunk since it was opened is [copywork.SourceChanged].
func (s *Source) Send(ctx context.Context, job tree.Job, w io.Writer) error {
	if !s.Shape.Zstd {
		return s.sendPlain(ctx, job, w)
	}
	enc := codec.NewCompressor(w, s.sel.Compress == copywork.CompressAlways)
	if err := s.sendPlain(ctx, job, enc); err != nil {
		return err
	}
	return enc.Close()
}

func (s *Source) sendPlain(ctx context.Context, job tree.Job, w io.Writer) error {
	if s.file == nil {
		return s.pack(ctx, job, w)
	}
	digest := sha256.New()
	if s.Shape.Zstd {
		w = io.MultiWriter(w, digest)
	}
	v, path := s.items[0].Volume, s.items[0].Path
	if err := tree.CopyContent(ctx, job, w, s.file, s.Shape.Size); err != nil {
		return v.Wrap("read", path, v.Explain(v.Show(path), err))
	}
	job.Receipt.Files = 1
	job.Receipt.Bytes = s.Shape.Size
	if s.Shape.Zstd {
		job.Receipt.SHA256 = hex.EncodeToString(digest.Sum(nil))
	}
	return nil
}

// Close releases the source.
func (s *Source) Close() {
	if s.file != nil {
		_ = s.file.Close()
	}
}

// CheckPatterns reports the first pattern of sel that is malformed.
func CheckPatterns(sel copywork.Selection) error { return filter.Check(sel) }
