//go:build linux

package guestfs

import (
	"errors"
	"io"
	"io/fs"
	"runtime"

	"golang.org/x/sys/unix"

	"example.com/sluice/internal/reflink"
)

// Reader is a guest's regular file, open for reading.
type Reader struct {
	fd   int
	name string
}

// Open opens the regular file name. The Info describes the inode that was opened, even if the name has changed since.
func (d *Dir) Open(name string) (*Reader, Info, error) {
	r := &Reader{name: name}
	var info Info
	err := onLeaf("open", name, func(name leaf) error {
		return d.pinned(name, func(fd int, found Info) error {
			info = found
			if err := info.requireRegular(); err != nil {
				return err
			}
			var err error
			r.fd, err = reopenForReading(fd)
			return err
		})
	})
	if err != nil {
		return nil, Info{}, err
	}
	return r, info, nil
}

// reopenForReading opens the regular file that pinned refers to.
func reopenForReading(pinned int) (fd int, err error) {
	// Without O_NONBLOCK, a guest's lease would stall this for 45 seconds.
	err = call(func() (err error) {
		fd, err = unix.Open(procPath(pinned), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		return err
	})
	if errors.Is(err, unix.EWOULDBLOCK) {
		return -1, ErrLeased
	}
	return fd, err
}

// ReadAt implements [io.ReaderAt].
func (r *Reader) ReadAt(p []byte, offset int64) (int, error) { return readAt(r.fd, r.name, p, offset) }

func readAt(fd int, name string, p []byte, offset int64) (int, error) {
	n, err := transfer(unix.Pread, fd, p, offset)
	if err == nil && n < len(p) {
		return n, io.EOF
	}
	return n, describe("read", name, err)
}

// Close releases the file.
func (r *Reader) Close() error { return closeOnce(&r.fd) }

// transfer repeats a read or write until p is done or no byte moves.
func transfer(move func(int, []byte, int64) (int, error), fd int, p []byte, offset int64) (done int, err error) {
	for done < len(p) {
		var n int
		err = call(func() (err error) {
			n, err = move(fd, p[done:], offset+int64(done))
			return err
		})
		if err != nil || n == 0 {
			break
		}
		done += n
	}
	return done, err
}

// zfsMagic is how statfs names ZFS, which is not part of Linux and so has no constant in package unix.
const zfsMagic = 0x2fc12fc1

// Writer is a regular file that this process made.
type Writer struct {
	fd   int
	name leaf
	view *view
	home *Dir // where Link gives it its name; nil once it has one
	// suspended identifies the file while it has no descriptor.
	suspended inode
}

// Create makes the file name, with mode 0600. It fails if anything has that
// name: an existing inode is never written to.
func (d *Dir) Create(name string) (*Writer, error) { return d.CreateMode(name, 0o600) }

// CreateMode is like Create, but gives the file the permission bits of mode, less the process's umask.
func (d *Dir) CreateMode(name string, mode fs.FileMode) (*Writer, error) {
	var w *Writer
	err := onLeaf("create", name, func(name leaf) error {
		fd, err := d.create(name, unix.O_CREAT|unix.O_EXCL, mode)
		if err == nil {
			w = &Writer{fd: fd, name: name, view: d.view}
		}
		return err
	})
	return w, err
}

// Draft is like Create, but the file gets its name only at [Writer.Link], until
// which d must stay open. The guest cannot reach a draft, and a crash leaves
// nothing of it. On a filesystem without unnamed files, Draft is Create.
// The same holds on ZFS, where naming an unnamed file would wait for a commit of the whole pool.
func (d *Dir) Draft(name string) (*Writer, error) {
	if d.view.filesystem == zfsMagic {
		return d.Create(name)
	}
	var w *Writer
	err := onLeaf("create", name, func(name leaf) error {
		fd, err := d.create(self, unix.O_TMPFILE, 0o600)
		if err == nil {
			w = &Writer{fd: fd, name: name, view: d.view, home: d}
		}
		return err
	})
	if errors.Is(err, unix.EOPNOTSUPP) {
		return d.Create(name)
	}
	return w, err
}

func (d *Dir) create(name leaf, flags uint64, mode fs.FileMode) (fd int, err error) {
	err = d.view.change(func() (err error) {
		fd, err = d.resolve(name, unix.O_RDWR|flags, uint64(mode.Perm()))
		return err
	})
	return fd, err
}

// Link gives a draft its name.
func (w *Writer) Link() error {
	if w.home == nil {
		return nil
	}
	err := w.home.adopt(w.fd, w.name)
	if err == nil {
		w.home = nil
	}
	return w.describe("link", err)
}

// WriteAt implements [io.WriterAt]. What is never written stays a hole.
func (w *Writer) WriteAt(p []byte, offset int64) (int, error) {
	n, err := transfer(unix.Pwrite, w.fd, p, offset)
	if err == nil && n < len(p) {
		err = io.ErrShortWrite
	}
	return n, w.describe("write", err)
}

// ReadAt implements [io.ReaderAt]. It reads back what has been written or cloned.
func (w *Writer) ReadAt(p []byte, offset int64) (int, error) {
	return readAt(w.fd, string(w.name), p, offset)
}

// Clone makes size bytes at offset share the blocks that from has at fromOffset, so that no data is copied. A later
// write to either file does not change the other. from is a [Reader] or an *os.File. The error is
// [errors.ErrUnsupported] if the filesystem cannot clone that range, and the caller must then copy it.
func (w *Writer) Clone(offset int64, from io.ReaderAt, fromOffset, size int64) error {
	var source int
	switch from := from.(type) {
	case *Reader:
		source = from.fd
	case interface{ Fd() uintptr }:
		source = int(from.Fd())
		defer runtime.KeepAlive(from)
	default:
		return errors.ErrUnsupported
	}
	return w.describe("clone", call(func() error { return reflink.Clone(w.fd, offset, source, fromOffset, size) }))
}

// Truncate sets the file's size.
func (w *Writer) Truncate(size int64) error {
	return w.describe("truncate", call(func() error { return unix.Ftruncate(w.fd, size) }))
}

// SetAttr changes the file.
func (w *Writer) SetAttr(attr Attr) error {
	return w.describe("set attributes", attr.apply(w.fd, 0, w.view))
}

// StartSync starts writing the file to disk without waiting, so that Sync has
// less to do. Sync reports any failure.
func (w *Writer) StartSync() { _ = unix.SyncFileRange(w.fd, 0, 0, unix.SYNC_FILE_RANGE_WRITE) }

// Sync makes the file durable.
func (w *Writer) Sync() error {
	return w.describe("sync", call(func() error { return unix.Fsync(w.fd) }))
}

// Close releases the file. A draft that has no name yet is gone.
func (w *Writer) Close() error { return w.describe("close", closeOnce(&w.fd)) }

func (w *Writer) describe(op string, err error) error { return describe(op, string(w.name), err) }
