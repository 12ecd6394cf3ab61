package tree

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/transient"
)

// Item is one thing to send.
type Item struct {
	Volume Volume
	Path   copywork.Path
	// Name goes on top of the item in a tar. A directory may have none.
	Name copywork.Name
}

// Source is what a sender has opened.
type Source struct {
	// Shape describes the blob that Send writes.
	Shape copywork.Shape

	sel    copywork.Selection
	filter filter
	items  []Item
	file   Reader // of a blob that is one raw file

	// A sync sends only what pick accepts, after its list of what to delete.
	pick   func(rel string) bool
	doomed []byte
}

// Open checks items and decides the blob's shape: one regular file travels raw
// unless sel asks for a tar. The caller must Close the result.
func Open(ctx context.Context, sel copywork.Selection, items ...Item) (*Source, error) {
	f, err := newFilter(sel)
	if err != nil {
		return nil, err
	}
	s := &Source{sel: sel, filter: f, items: items}
	s.Shape = copywork.Shape{Format: copywork.FormatTar, Zstd: sel.Compress == copywork.CompressAuto || sel.Compress == copywork.CompressAlways}
	for _, item := range items {
		if err := s.inspect(item); err != nil && (!sel.BestEffort || transient.Is(err)) {
			return nil, item.Volume.within("read", item.Path, err)
		}
	}
	if sel.Measure && s.file == nil {
		var measured copywork.Receipt
		if s.pack(ctx, Job{Receipt: &measured}, nil) == nil { // Send will meet the same error
			s.Shape.Size = measured.Bytes
		}
	}
	return s, nil
}

// find describes an item, and refuses one that cannot be a source.
func (s *Source) find(item Item) (found, error) {
	v, at := item.Volume, item.Volume.show(item.Path)
	there, err := v.find(item.Path)
	switch {
	case err != nil || there.Mode.IsDir() && s.sel.Format != copywork.FormatFile:
		return there, err
	case there.Mode.IsDir():
		return there, isDirectory(at, "Name a file, or copy it as a directory (over HTTP, with the archive route).")
	case s.sel.Directory || there.Mode.Type() == fs.ModeSymlink:
		return there, v.notDirectory(at, there)
	case !there.Mode.IsRegular():
		return there, notRegular(at, there.Mode)
	}
	return there, nil
}

func (s *Source) inspect(item Item) error {
	there, err := s.find(item)
	switch {
	case err != nil || len(s.items) > 1:
		return err
	case there.Mode.IsRegular() && s.sel.Format != copywork.FormatTar:
		return s.openFile(item)
	case there.Mode.IsDir() && item.Name.IsZero():
		s.describeTop(there.Info)
	}
	return nil
}

func (s *Source) describeTop(info Info) {
	s.Shape.Mode, s.Shape.ModTime = new(info.Mode.Perm()), representable(info.ModTime)
}

// representable keeps a time, which a guest can set to anything, within the
// years that JSON and protobuf can carry.
func representable(t time.Time) time.Time {
	const first, last = -62135596799, 253402300799 // years 1 and 9999
	return time.Unix(min(max(t.Unix(), first), last), int64(t.Nanosecond())).UTC()
}

func (s *Source) openFile(item Item) error {
	v, name := item.Volume, item.Path.Base().String()
	if send, _ := s.filter.judge(name); !send {
		return copywork.Errorf(copywork.NotFound, "the patterns leave out the one file to copy").WithRemedy("Drop --include and --exclude, or name a directory.")
	}
	return v.in(item.Path.Dir(), func(dir Dir) error {
		file, info, err := dir.Open(name)
		if err != nil {
			return v.explain(v.show(item.Path), err)
		}
		if err := (&meter{limits: v.Limits}).addBytes(info.Size); err != nil {
			return errors.Join(err, file.Close())
		}
		s.file = file
		s.Shape.Format, s.Shape.Size = copywork.FormatFile, info.Size
		s.Shape.Zstd = s.sel.Compress == copywork.CompressAlways || s.sel.Compress == copywork.CompressAuto && shrinks(file, info.Size)
		s.describeTop(info)
		return nil
	})
}

// Send writes the blob to w and fills in the job's counts and skips. A file that
// has shrunk since it was opened is [copywork.SourceChanged].
func (s *Source) Send(ctx context.Context, job Job, w io.Writer) error {
	if !s.Shape.Zstd {
		return s.sendPlain(ctx, job, w)
	}
	enc := newCompressor(w, s.sel.Compress == copywork.CompressAlways)
	if err := s.sendPlain(ctx, job, enc); err != nil {
		return err
	}
	return enc.Close()
}

func (s *Source) sendPlain(ctx context.Context, job Job, w io.Writer) error {
	if s.file == nil {
		return s.pack(ctx, job, w)
	}
	digest := sha256.New()
	if s.Shape.Zstd {
		w = io.MultiWriter(w, digest)
	}
	v, path := s.items[0].Volume, s.items[0].Path
	if err := sendContent(ctx, job, w, s.file, s.Shape.Size); err != nil {
		return v.within("read", path, v.explain(v.show(path), err))
	}
	job.Receipt.Files, job.Receipt.Bytes = 1, s.Shape.Size
	if s.Shape.Zstd {
		job.Receipt.SHA256 = hex.EncodeToString(digest.Sum(nil))
	}
	return nil
}

// errShrank is explained with the file's path by whoever knows it.
var errShrank = errors.New("shrank while it was being read")

// sendContent writes exactly size bytes of file, however the file has grown.
func sendContent(ctx context.Context, job Job, w io.Writer, file Reader, size int64) error {
	buf := buffers.Get().(*[bufferSize]byte)
	defer buffers.Put(buf)
	for offset := int64(0); offset < size; {
		part := buf[:min(bufferSize, size-offset)]
		if n, err := file.ReadAt(part, offset); n < len(part) {
			if errors.Is(err, io.EOF) {
				return errShrank
			}
			return err
		}
		if _, err := w.Write(part); err != nil {
			return err
		}
		if err := context.Cause(ctx); err != nil {
			return err
		}
		offset += int64(len(part))
		job.advance(int64(len(part)))
	}
	return nil
}

// Close releases the source.
func (s *Source) Close() {
	if s.file != nil {
		_ = s.file.Close()
	}
}
