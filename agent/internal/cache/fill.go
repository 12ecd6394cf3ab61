package cache

import (
	"archive/tar"
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/gob"
	"encoding/hex"
	"encoding/json"
	"errors"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/crash"
	"example.com/sluice/internal/tree"
	"example.com/sluice/internal/tree/codec"
)

const (
	// holeSize is the unit in which content is written. A unit that has only zeros is left as a hole.
	holeSize = 64 << 10
	// entryOverhead stands for an entry's directory and manifest, and the last blocks of its other files.
	entryOverhead = 4 * blockSize
)

var zeros [holeSize]byte

// fill fetches a bundle into a new entry. The entry gets its name only once the whole blob has been verified.
func (c *Cache) fill(ctx context.Context, req Request) (*entry, error) {
	if err := c.checkFits(req.Shape.Size); err != nil {
		return nil, err
	}
	var w *writer
	defer func() { w.abandon() }()
	digest, err := req.Hub.Receive(ctx, func(shape copywork.Shape, in io.Reader) (err error) {
		w.abandon() // The blob is starting over.
		if w, err = c.newWriter(); err != nil {
			return err
		}
		return w.write(ctx, shape, in)
	})
	if err != nil {
		return nil, err
	}
	crash.At("agent.cache.fetched")
	w.entry.id = req.Bundle.ID
	w.entry.Expires = req.Bundle.Expires
	w.entry.BlobSHA256 = digest
	w.entry.Digest = cmp.Or(w.entry.Digest, digest)
	e, err := w.commit()
	if err != nil {
		return nil, onDisk(err)
	}
	w = nil
	crash.At("agent.cache.filled")
	return e, nil
}

// writer writes one entry in a scratch directory. The blob may come from a hostile sandbox, so the writer holds it to
// the limits of a copy. The names in it are only recorded, and never used as paths here.
type writer struct {
	cache       *Cache
	entry       *entry
	room        reservation
	meter       tree.Meter
	data, index *os.File
	// end is the offset in the data file after the last content.
	end     int64
	buf     []byte
	records *bufio.Writer
	encoder *gob.Encoder
}

func (c *Cache) newWriter() (*writer, error) {
	dir, err := os.MkdirTemp(c.dir, scratchPrefix)
	if err != nil {
		return nil, onDisk(err)
	}
	w := &writer{
		cache: c,
		entry: &entry{dir: dir, manifest: manifest{Version: formatVersion}},
		room:  reservation{cache: c},
		meter: tree.Meter{Limits: *c.limits.Load()},
		buf:   make([]byte, holeSize),
	}
	w.records = bufio.NewWriterSize(writerFunc(w.appendToIndex), holeSize)
	w.encoder = gob.NewEncoder(w.records)
	if w.data, err = os.Create(w.entry.path(dataFile)); err != nil {
		return w, onDisk(err)
	}
	if w.index, err = os.Create(w.entry.path(indexFile)); err != nil {
		return w, onDisk(err)
	}
	return w, w.room.take(entryOverhead)
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func (w *writer) appendToIndex(p []byte) (int, error) {
	if err := w.room.take(int64(len(p))); err != nil {
		return 0, err
	}
	w.entry.IndexCRC = crc32.Update(w.entry.IndexCRC, castagnoli, p)
	n, err := w.index.Write(p)
	return n, onDisk(err)
}

func (w *writer) write(ctx context.Context, shape copywork.Shape, blob io.Reader) error {
	w.entry.Format = shape.Format
	write := w.writeFile
	if shape.Format == copywork.FormatTar {
		write = w.writeTree
	}
	if err := write(ctx, shape, blob); err != nil {
		return err
	}
	return w.records.Flush()
}

func (w *writer) writeFile(ctx context.Context, shape copywork.Shape, blob io.Reader) error {
	content, err := codec.Decompress(blob, shape)
	if err != nil {
		return err
	}
	defer content.Close()
	var from io.Reader = content
	digest := sha256.New()
	if shape.Zstd {
		from = io.TeeReader(content, digest)
	}
	m := member{Type: tar.TypeReg}
	if err := w.writeContent(ctx, &m, from); err != nil {
		return err
	}
	if shape.Zstd {
		w.entry.Digest = hex.EncodeToString(digest.Sum(nil))
	}
	m.Size = m.Length
	w.end = roundUpToBlock(w.end)
	return w.encoder.Encode(m)
}

func (w *writer) writeTree(ctx context.Context, _ copywork.Shape, blob io.Reader) error {
	archive, err := codec.OpenArchive(blob)
	if err != nil {
		return err
	}
	defer archive.Close()
	for {
		hdr, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if err := w.meter.AddEntry(""); err != nil {
			return err
		}
		if err := w.meter.AddBytes(archive.ExcessHeaderBytes()); err != nil {
			return err
		}
		if err := w.writeMember(ctx, memberOf(hdr), archive); err != nil {
			return err
		}
	}
}

func (w *writer) writeMember(ctx context.Context, m member, content io.Reader) error {
	if m.isAligned() {
		w.end = roundUpToBlock(w.end)
	}
	if err := w.writeContent(ctx, &m, content); err != nil {
		return err
	}
	if m.isAligned() {
		w.end = roundUpToBlock(w.end)
	}
	return w.encoder.Encode(m)
}

// writeContent appends content to the data file, and notes in m where it is.
func (w *writer) writeContent(ctx context.Context, m *member, content io.Reader) error {
	m.Offset = w.end
	for {
		n, readErr := io.ReadFull(content, w.buf)
		ended := errors.Is(readErr, io.EOF) || errors.Is(readErr, io.ErrUnexpectedEOF)
		if readErr != nil && !ended {
			return readErr
		}
		if err := context.Cause(ctx); err != nil {
			return err
		}
		if err := w.meter.AddBytes(int64(n)); err != nil {
			return err
		}
		if err := w.appendToData(w.buf[:n]); err != nil {
			return err
		}
		m.Length += int64(n)
		m.CRC = crc32.Update(m.CRC, castagnoli, w.buf[:n])
		if ended {
			return nil
		}
	}
}

func (w *writer) appendToData(p []byte) error {
	offset := w.end
	w.end += int64(len(p))
	if len(p) == 0 || bytes.Equal(p, zeros[:]) {
		return nil
	}
	if err := w.room.take(int64(len(p))); err != nil {
		return err
	}
	_, err := w.data.WriteAt(p, offset)
	return onDisk(err)
}

// commit completes the entry, and gives it its name.
func (w *writer) commit() (*entry, error) {
	e := w.entry
	e.Bytes = w.room.taken
	encoded, err := json.Marshal(e.manifest)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(w.data.Truncate(w.end), os.WriteFile(e.path(manifestFile), encoded, 0o600)); err != nil {
		return nil, err
	}
	if e.verified, err = statesOf(w.data, w.index); err != nil {
		return nil, err
	}
	if err := errors.Join(w.data.Close(), w.index.Close()); err != nil {
		return nil, err
	}
	dir := filepath.Join(w.cache.dir, entryPrefix+e.id)
	if err := os.Rename(e.dir, dir); err != nil {
		return nil, err
	}
	e.dir = dir
	return e, nil
}

// abandon removes an entry that was not committed. The writer may be nil.
func (w *writer) abandon() {
	if w == nil {
		return
	}
	_ = w.data.Close()
	_ = w.index.Close()
	w.cache.removeDir(w.entry.dir)
	w.room.giveBack()
}
