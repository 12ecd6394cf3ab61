package queue

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"strconv"
	"strings"
	"syscall"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/durable"
)

// version covers the buckets, the records, and the plans and reports in them.
const version = 1

var (
	versionKey = []byte("version")
	idKey      = []byte("id")

	errDamaged = errors.New("the queue file is damaged")
)

// Open opens the queue at path, or makes one. A damaged file is set aside and a
// new queue, with a new ID, takes its place. A file from a later version, or one
// that cannot be read, is refused untouched.
func Open(path string) (*Queue, error) {
	q, err := open(path)
	if !errors.Is(err, errDamaged) {
		return q, err
	}
	aside := path + ".damaged-" + time.Now().UTC().Format("20060102T150405.000")
	if err := os.Rename(path, aside); err != nil {
		return nil, err
	}
	if q, err = open(path); err == nil {
		q.setAside = aside
	}
	return q, err
}

func options() *bolt.Options {
	// Without a timeout, a second agent would wait on the lock for ever.
	return &bolt.Options{Timeout: 500 * time.Millisecond, FreelistType: bolt.FreelistMapType}
}

func open(path string) (*Queue, error) {
	err := readThrough(path)
	if errors.Is(err, fs.ErrNotExist) {
		err = create(path)
	}
	if err != nil {
		return nil, err
	}
	q := &Queue{path: path}
	err = surviving(func() (err error) {
		if q.db, err = bolt.Open(path, 0o600, options()); err != nil {
			return explainOpen(path, err)
		}
		if err := q.db.View(func(tx *bolt.Tx) error { return q.verify(path, tx) }); err != nil {
			return err
		}
		return verifyMetaPages(path, q.db.Info().PageSize)
	})
	if err == nil {
		return q, nil
	}
	if q.db != nil {
		_ = q.db.Close()
	}
	return nil, err
}

// readThrough reads the whole file. bbolt reads through a memory map, where a read that fails looks like damage.
func readThrough(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = io.Copy(io.Discard, f)
	return err
}

func explainOpen(path string, err error) error {
	if errors.Is(err, bolterrors.ErrTimeout) {
		return copywork.Errorf(copywork.Conflict, "another agent is running on the state directory %s", filepath.Dir(path)).
			WithRemedy("Stop it first, or give this agent a state directory of its own.")
	}
	err = withErrno(err)
	if _, isSystem := errors.AsType[syscall.Errno](err); isSystem {
		return err
	}
	// bbolt also calls a file invalid if it has failed to read the root records.
	if errors.Is(err, bolterrors.ErrInvalid) {
		switch metaErr := verifyMetaPages(path, os.Getpagesize()); {
		case metaErr == nil:
			return fmt.Errorf("%s is intact, but could not be opened: %w", path, err)
		case !errors.Is(metaErr, errDamaged):
			return metaErr
		}
	}
	return fmt.Errorf("%w: %w", errDamaged, err)
}

// surviving runs read. bbolt panics on a bad page, and faults on a short file.
func surviving(read func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: %v", errDamaged, cause)
		}
	}()
	return read()
}

// verify reads every page now, while damage can still be survived.
func (q *Queue) verify(path string, tx *bolt.Tx) error {
	meta := tx.Bucket(metaBucket)
	if meta == nil {
		return errDamaged
	}
	found, err := strconv.Atoi(string(meta.Get(versionKey)))
	if err == nil && found > version {
		return copywork.Errorf(copywork.Unsupported, "%s has format version %d, and this agent knows only %d", path, found, version).
			WithRemedy("Run the newer agent that wrote it. The file was not changed.")
	}
	if q.id = string(meta.Get(idKey)); err != nil || copywork.CheckLabel("id", q.id) != nil {
		return errDamaged
	}
	records := func(key, value []byte) error {
		if r, err := decode(value); err != nil || r.Work.ID != string(key) {
			return errDamaged
		}
		return nil
	}
	others := func(_, _ []byte) error { return nil }
	err = errors.Join(tx.Bucket(openBucket).ForEach(records), tx.Bucket(retiredBucket).ForEach(records),
		tx.Bucket(inputBucket).ForEach(others), tx.Bucket(expiryBucket).ForEach(others))
	if err != nil {
		return err
	}
	return verifyPages(tx)
}

// verifyPages checks the lengths of pages and the list of free ones, which only a write
// would otherwise look at.
func verifyPages(tx *bolt.Tx) (err error) {
	pages, free := int(tx.Size())/tx.DB().Info().PageSize, 0
	for id := 2; id < pages; id++ {
		switch page, err := tx.Page(id); {
		case err != nil:
			return err
		case page.Type == "free":
			free++
		case id+page.OverflowCount >= pages: // Check would take for ever
			return errDamaged
		default:
			id += page.OverflowCount
		}
	}
	if free != tx.DB().Stats().FreePageN {
		return errDamaged
	}
	for fault := range tx.Check() {
		err = fmt.Errorf("%w: %w", errDamaged, fault)
	}
	return err
}

// verifyMetaPages checks both of bbolt's root records. With one damaged, bbolt goes
// back to the other in silence, and the commit that is lost may have been a plan.
func verifyMetaPages(path string, pageSize int) error {
	const pageHeader, metaSize = 16, 56
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	for page := range 2 {
		var meta [metaSize + 8]byte
		_, err := f.ReadAt(meta[:], int64(page*pageSize+pageHeader))
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		sum := fnv.New64a()
		if sum.Write(meta[:metaSize]); err != nil || sum.Sum64() != binary.NativeEndian.Uint64(meta[metaSize:]) {
			return errDamaged
		}
	}
	return nil
}

// create builds the file under another name, so that a crash leaves no half of one.
func create(path string) error {
	id := strings.ToLower(rand.Text())
	draft := path + ".new-" + id
	defer os.Remove(draft)
	db, err := bolt.Open(draft, 0o600, options())
	if err != nil {
		return err
	}
	err = db.Update(func(tx *bolt.Tx) error {
		for _, name := range [][]byte{metaBucket, openBucket, inputBucket, retiredBucket, expiryBucket} {
			if _, err := tx.CreateBucket(name); err != nil {
				return err
			}
		}
		meta := tx.Bucket(metaBucket)
		return errors.Join(meta.Put(versionKey, []byte(strconv.Itoa(version))), meta.Put(idKey, []byte(id)))
	})
	if err = errors.Join(err, db.Close()); err != nil {
		return withErrno(err)
	}
	// Unlike a rename, a link cannot replace the queue that another agent just made.
	if err := os.Link(draft, path); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return durable.SyncDir(filepath.Dir(path))
}
