package queue

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/durable"
)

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
	q, err = open(path)
	if err != nil {
		return nil, err
	}
	q.setAside = aside
	return q, nil
}

func options() *bolt.Options {
	// Without a timeout, a second agent would wait on the lock for ever.
	return &bolt.Options{Timeout: 500 * time.Millisecond, FreelistType: bolt.FreelistMapType}
}

func open(path string) (*Queue, error) {
	err := checkReadable(path)
	if errors.Is(err, fs.ErrNotExist) {
		err = create(path)
	}
	if err != nil {
		return nil, err
	}
	q := &Queue{path: path}
	err = catchDamage(func() (err error) {
		q.db, err = bolt.Open(path, 0o600, options())
		if err != nil {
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

// checkReadable reads the whole file, so that an I/O error is reported as such. bbolt reads through a memory map,
// where a failed read looks like damage.
func checkReadable(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = io.Copy(io.Discard, f)
	return err
}

// explainOpen tells the reasons apart for which bbolt cannot open a file. Only damage is reported as errDamaged.
func explainOpen(path string, err error) error {
	if errors.Is(err, bolterrors.ErrTimeout) {
		return copywork.Errorf(copywork.Conflict, "another agent is running on the state directory %s", filepath.Dir(path)).
			WithRemedy("Stop it first, or give this agent a state directory of its own.")
	}
	err = withErrno(err)
	if _, isSystem := errors.AsType[syscall.Errno](err); isSystem {
		return err
	}
	// bbolt also calls a file invalid if it has merely failed to read the meta pages.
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

// create builds the file under a staging name, so that a crash cannot leave half a queue at path.
func create(path string) error {
	id := strings.ToLower(rand.Text())
	temp := path + ".new-" + id
	defer os.Remove(temp)
	db, err := bolt.Open(temp, 0o600, options())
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
		return errors.Join(setVersion(tx, firstVersion), meta.Put(idKey, []byte(id)))
	})
	if err := errors.Join(err, db.Close()); err != nil {
		return withErrno(err)
	}
	// Unlike a rename, a link cannot replace the queue that another agent just made.
	if err := os.Link(temp, path); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return durable.SyncDir(filepath.Dir(path))
}
