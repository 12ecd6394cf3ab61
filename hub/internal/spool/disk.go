package spool

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"sync"
	"syscall"
	"time"

	"example.com/sluice/copywork"
)

// DiskError is a system call that failed on a blob's file, or a write to an output that needs room which others have
// reserved. It says nothing about the blob's bytes, and the same call may succeed later.
type DiskError struct {
	// Cause has the code no_space if the disk is full, busy if its room is reserved, and otherwise hub_unreachable.
	Cause *copywork.Error
	// Lasted is how long calls on this blob have failed with no progress between. It is 0 for the first failure.
	Lasted time.Duration
}

func (e *DiskError) Error() string { return e.Cause.Error() }
func (e *DiskError) Unwrap() error { return e.Cause }

// diskError explains the error of a system call, and returns any other error as it is. The result has none of the
// hub's own paths, and no code such as not_found that a caller would take to be about the guest's files.
func diskError(err error) error {
	errno, ok := errors.AsType[syscall.Errno](err)
	if !ok {
		return err
	}
	cause := copywork.AsError(errno).Within("the hub's spool")
	switch {
	case errno == syscall.EROFS, errno == syscall.EFBIG:
		return cause
	case cause.Code != copywork.NoSpace:
		cause.Code = copywork.HubUnreachable
		cause.Remedy = "Try again shortly. If it lasts, check the hub's disk, memory and limit on open files."
	}
	return &DiskError{Cause: cause}
}

// failures remembers since when the system calls on one blob have failed.
type failures struct {
	mu    sync.Mutex
	since time.Time
}

// explain is [diskError], and also notes the failure.
func (f *failures) explain(err error) error {
	err = diskError(err)
	failed, ok := errors.AsType[*DiskError](err)
	if !ok {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.since.IsZero() {
		f.since = time.Now()
	} else {
		failed.Lasted = time.Since(f.since)
	}
	return failed
}

// progress notes that bytes were read, written or synced.
func (f *failures) progress() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.since = time.Time{}
}

// descriptors bounds how many calls have files open. No file stays open while the spool waits for a peer, so
// any number of transfers can take turns.
type descriptors chan struct{}

// with waits for its turn, and calls use with the file open.
func (d descriptors) with(path string, flag int, use func(*os.File) error) error {
	d <- struct{}{}
	defer func() { <-d }()
	return withFile(path, flag, use)
}

func withFile(path string, flag int, use func(*os.File) error) error {
	f, err := os.OpenFile(path, flag, 0o600)
	if err != nil {
		return err
	}
	useErr := use(f)
	closeErr := f.Close()
	return cmp.Or(useErr, closeErr)
}

// removeFile succeeds if the file is absent.
func removeFile(path string) error {
	// os.Remove would go on to try rmdir, and might report the wrong one of two errors.
	if err := syscall.Unlink(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// pendingRemovals has the files that could not be removed, and tries again until they are gone.
type pendingRemovals struct {
	mu    sync.Mutex
	paths []string
}

const removeAgainAfter = time.Second

// remove removes a file that is never used again, now or later.
func (p *pendingRemovals) remove(path string) error {
	err := removeFile(path)
	if err == nil {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.paths) == 0 {
		time.AfterFunc(removeAgainAfter, p.retry)
	}
	p.paths = append(p.paths, path)
	return diskError(err)
}

func (p *pendingRemovals) retry() {
	p.mu.Lock()
	paths := p.paths
	p.paths = nil
	p.mu.Unlock()
	for _, path := range paths {
		_ = p.remove(path) // the first failure was reported
	}
}
