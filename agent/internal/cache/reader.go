package cache

import (
	"archive/tar"
	"bufio"
	"cmp"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"os"
	"syscall"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/transient"
	"example.com/sluice/internal/tree"
	"example.com/sluice/internal/tree/change"
)

// Damage is found in three ways. Bytes that are read are checked against their CRC32C every time. Bytes that are cloned
// are not read, so the whole entry is verified first if its files have changed since they were last verified. Damage
// that leaves no trace in the files' metadata is found by [Cache.Maintain], which verifies each entry regularly.

var errDamaged = errors.New("the cache's entry is damaged")

// damage turns an error of an entry's files into errDamaged, unless it is only a shortage of descriptors or memory.
func damage(err error) error {
	if err == nil || transient.IsShortage(err) {
		return err
	}
	return fmt.Errorf("%w: %s", errDamaged, err.Error())
}

// fileStates has what stat says about an entry's data and index. Any write to a file changes its state.
type fileStates [2]struct {
	inode   uint64
	size    int64
	changed syscall.Timespec
}

func statesOf(data, index *os.File) (states fileStates, err error) {
	for i, file := range []*os.File{data, index} {
		info, err := file.Stat()
		if err != nil {
			return states, err
		}
		stat := info.Sys().(*syscall.Stat_t)
		states[i].inode = stat.Ino
		states[i].size = stat.Size
		states[i].changed = stat.Ctim
	}
	return states, nil
}

// read gives the entry to consume.
func (e *entry) read(ctx context.Context, req Request, consume func(copywork.Shape, io.Reader) error) error {
	if e.BlobSHA256 != req.Bundle.SHA256 || e.Format != req.Shape.Format {
		return damage(errors.New("its manifest does not match the hub's record of the bundle"))
	}
	r, err := e.open()
	if err != nil {
		return err
	}
	defer r.close()
	if err := e.verifyIfChanged(ctx, r); err != nil {
		return err
	}
	if err := r.rewind(); err != nil {
		return err
	}
	if e.Format == copywork.FormatFile {
		if _, err := r.Next(); err != nil {
			return damage(err)
		}
	}
	shape := req.Shape
	shape.Zstd = false
	err = consume(shape, r)
	return cmp.Or(r.failure, err) // consume may have wrapped or replaced the reader's error.
}

// verifyIfChanged verifies the entry, unless its files are as they were when that was last done.
func (e *entry) verifyIfChanged(ctx context.Context, r *reader) error {
	e.verifying.Lock()
	defer e.verifying.Unlock()
	states, err := statesOf(r.data, r.index)
	if err != nil || states == e.verified {
		return damage(err)
	}
	if err := r.verify(ctx); err != nil {
		return err
	}
	e.verified = states
	return nil
}

// reader reads an entry's members in order.
type reader struct {
	data, index *os.File
	indexCRC    uint32
	records     *gob.Decoder

	current member
	// consumed counts the bytes of the current member that have been read, and crc is their checksum.
	consumed int64
	crc      uint32
	// cannotClone says that the destination's filesystem has refused a clone.
	cannotClone bool
	// failure is the first error that the entry itself has caused.
	failure error
}

var _ change.Unpacked = (*reader)(nil)

func (e *entry) open() (*reader, error) {
	data, err := os.Open(e.path(dataFile))
	if err != nil {
		return nil, damage(err)
	}
	index, err := os.Open(e.path(indexFile))
	if err != nil {
		_ = data.Close()
		return nil, damage(err)
	}
	return &reader{data: data, index: index, indexCRC: e.IndexCRC}, nil
}

func (r *reader) close() {
	_ = r.data.Close()
	_ = r.index.Close()
}

// rewind checks the index, and goes to its start. No member is decoded before that check.
func (r *reader) rewind() error {
	wholeIndex := func() io.Reader { return io.NewSectionReader(r.index, 0, math.MaxInt64) }
	sum := crc32.New(castagnoli)
	if _, err := io.Copy(sum, wholeIndex()); err != nil {
		return damage(err)
	}
	if sum.Sum32() != r.indexCRC {
		return damage(errors.New("its index has the wrong checksum"))
	}
	r.records = gob.NewDecoder(bufio.NewReaderSize(wholeIndex(), holeSize))
	return nil
}

// verify reads the whole entry.
func (r *reader) verify(ctx context.Context) error {
	err := r.rewind()
	buf := make([]byte, 4*holeSize)
	for err == nil {
		_, err = r.Read(buf)
		if errors.Is(err, io.EOF) {
			_, err = r.Next()
		}
		err = cmp.Or(err, context.Cause(ctx))
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func (r *reader) fail(err error) error {
	r.failure = cmp.Or(r.failure, damage(err))
	return r.failure
}

// Next implements [change.Entries].
func (r *reader) Next() (*tar.Header, error) {
	r.current = member{}
	r.consumed = 0
	r.crc = 0
	err := r.records.Decode(&r.current)
	switch {
	case errors.Is(err, io.EOF):
		return nil, io.EOF
	case err != nil:
		return nil, r.fail(err)
	}
	return r.current.header(), nil
}

// ExcessHeaderBytes implements [change.Entries]. The headers were held to the limit when the entry was written.
func (*reader) ExcessHeaderBytes() int64 { return 0 }

// Read returns io.EOF only if all of the current member's content was right.
func (r *reader) Read(p []byte) (int, error) {
	m := r.current
	if r.consumed == m.Length {
		if r.crc != m.CRC {
			return 0, r.fail(fmt.Errorf("the %d bytes at offset %d have the wrong checksum", m.Length, m.Offset))
		}
		return 0, io.EOF
	}
	p = p[:min(int64(len(p)), m.Length-r.consumed)]
	if _, err := r.data.ReadAt(p, m.Offset+r.consumed); err != nil {
		return 0, r.fail(err)
	}
	r.consumed += int64(len(p))
	r.crc = crc32.Update(r.crc, castagnoli, p)
	return len(p), nil
}

// CloneTo implements [change.Unpacked]. Only whole blocks can be cloned, so it clones the zeros after the content too,
// and then cuts them off.
func (r *reader) CloneTo(w tree.Writer) (int64, error) {
	m := r.current
	if r.cannotClone || !m.isAligned() {
		return 0, errors.ErrUnsupported
	}
	if err := w.Clone(0, r.data, m.Offset, roundUpToBlock(m.Length)); err != nil {
		r.cannotClone = errors.Is(err, errors.ErrUnsupported)
		return 0, err
	}
	return m.Length, w.Truncate(m.Length)
}
