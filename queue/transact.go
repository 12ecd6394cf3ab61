package queue

import (
	"errors"
	"fmt"
	"strings"
	"syscall"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

// view runs body in a read-only transaction.
func (q *Queue) view(body func(*bolt.Tx) error) error { return q.transact((*bolt.DB).View, body) }

// transact runs body in a transaction of the given kind, which is bbolt's View or Update.
func (q *Queue) transact(kind func(*bolt.DB, func(*bolt.Tx) error) error, body func(*bolt.Tx) error) error {
	try := func() (*bolt.DB, error) {
		q.mu.RLock()
		defer q.mu.RUnlock()
		return q.db, kind(q.db, body)
	}
	db, err := try()
	// If memory runs short as the file grows, bbolt is left without its memory map,
	// and refuses every later transaction.
	if errors.Is(err, bolterrors.ErrInvalidMapping) || errors.Is(err, bolterrors.ErrDatabaseNotOpen) {
		err = q.reopen(db)
		if err == nil {
			_, err = try()
		}
	}
	return withErrno(err)
}

// reopen replaces the broken handle with a new one, unless another goroutine has done so already.
func (q *Queue) reopen(broken *bolt.DB) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed {
		return bolterrors.ErrDatabaseNotOpen
	}
	if q.db != broken {
		return nil
	}
	_ = broken.Close() // it has nothing to write
	db, err := bolt.Open(q.path, 0o600, options())
	if err == nil {
		q.db = db
	}
	return err
}

// withErrno makes err wrap a transient errno that bbolt has reduced to text, as bbolt does when the file cannot grow.
func withErrno(err error) error {
	if err == nil {
		return nil
	}
	for _, errno := range []syscall.Errno{syscall.EIO, syscall.ENOSPC, syscall.EDQUOT, syscall.ENOMEM} {
		if start, found := strings.CutSuffix(err.Error(), errno.Error()); found && !errors.Is(err, errno) {
			return fmt.Errorf("%s%w", start, errno)
		}
	}
	return err
}
