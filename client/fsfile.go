package client

import (
	"bytes"
	"io"
	"io/fs"
	"sync"

	"example.com/sluice/copywork"
)

// fsFile is a regular file that is open in a sandboxFS.
type fsFile struct {
	*io.SectionReader
	info   fileInfo
	blocks *blockReader
}

func newFSFile(fsys *sandboxFS, name string, remote Remote, info fileInfo) *fsFile {
	blocks := &blockReader{fsys: fsys, name: name, remote: remote}
	return &fsFile{SectionReader: io.NewSectionReader(blocks, 0, info.Size()), info: info, blocks: blocks}
}

func (f *fsFile) Stat() (fs.FileInfo, error) { return f.info, nil }

func (f *fsFile) Close() error {
	f.blocks.mu.Lock()
	defer f.blocks.mu.Unlock()
	f.blocks.closed = true
	f.blocks.block = nil
	return nil
}

// A blockReader fetches minBlock bytes at a new place in its file, and twice as many each time that it reads on.
const (
	minBlock = 256 << 10
	maxBlock = 8 << 20
)

// blockReader reads a remote file in blocks, of which it keeps the latest.
type blockReader struct {
	fsys   *sandboxFS
	name   string
	remote Remote

	mu     sync.Mutex
	closed bool
	// etag is that of the file when its first block was read.
	etag  string
	start int64
	block []byte
}

func (b *blockReader) ReadAt(p []byte, offset int64) (n int, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for n < len(p) {
		position := offset + int64(n)
		if position < b.start || position >= b.start+int64(len(b.block)) {
			if err := b.fetch(position); err != nil {
				return n, &fs.PathError{Op: "read", Path: b.name, Err: err}
			}
		}
		if position >= b.start+int64(len(b.block)) {
			return n, io.EOF // The file has become shorter since it was opened.
		}
		n += copy(p[n:], b.block[position-b.start:])
	}
	return n, nil
}

func (b *blockReader) fetch(position int64) error {
	if b.closed {
		return fs.ErrClosed
	}
	size := int64(minBlock)
	if readsOn := position == b.start+int64(len(b.block)); readsOn {
		size = min(max(2*int64(len(b.block)), minBlock), maxBlock)
	} else {
		position -= position % minBlock
	}
	var block bytes.Buffer
	read, err := b.fsys.client.Read(b.fsys.ctx, b.remote, &block, ReadOptions{
		Span:        copywork.Span{Unit: copywork.UnitBytes, Skip: position, Count: size},
		IfMatch:     b.etag,
		FollowLinks: b.fsys.followLinks,
	})
	if err != nil {
		return err
	}
	b.etag = read.ETag
	b.start = position
	b.block = block.Bytes()
	return nil
}

// fsDir is a directory that is open in a sandboxFS. Its first ReadDir lists it.
type fsDir struct {
	fsys *sandboxFS
	name string
	info fileInfo

	listed bool
	unread []fs.DirEntry
}

func (d *fsDir) Stat() (fs.FileInfo, error) { return d.info, nil }
func (d *fsDir) Close() error               { return nil }

func (d *fsDir) Read([]byte) (int, error) {
	return 0, &fs.PathError{Op: "read", Path: d.name, Err: copywork.Errorf(copywork.IsADirectory, "it is a directory")}
}

func (d *fsDir) ReadDir(n int) (entries []fs.DirEntry, err error) {
	if !d.listed {
		if d.unread, err = d.fsys.ReadDir(d.name); err != nil {
			return nil, err
		}
		d.listed = true
	}
	switch {
	case n <= 0:
		n = len(d.unread)
	case len(d.unread) == 0:
		return nil, io.EOF
	}
	n = min(n, len(d.unread))
	entries = d.unread[:n:n]
	d.unread = d.unread[n:]
	return entries, nil
}
