package readfile

import (
	"context"
	"errors"
	"slices"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/transient"
	"example.com/sluice/internal/tree"
)

// A program goes on writing to its log after the log was renamed, until it is told to open the new one. So a follow
// stays with the old file until that has been quiet for a while.
const (
	// quietIfWritten applies once the new file has bytes, which suggests that the writer has moved to it.
	quietIfWritten = 200 * time.Millisecond
	quietIfEmpty   = 2 * time.Second
	// maxOverlap keeps a writer that never leaves the old file from hiding the bytes of the new one.
	maxOverlap = 5 * time.Second
	// maxSuccessors bounds the descriptors of a follow whose file is replaced faster than its caller reads.
	maxSuccessors = 4
)

// successor is a file that has taken the followed path. It is held open, because it may be rotated in turn before
// the follow gets to it.
type successor struct {
	file  tree.Reader
	info  tree.Info
	found time.Time
}

// isAbsent reports whether err says that the path has no regular file that can be opened at present.
func isAbsent(err error) bool {
	return slices.ContainsFunc([]copywork.Code{
		copywork.NotFound, copywork.Symlink, copywork.IsADirectory, copywork.NotADirectory, copywork.NotRegular,
	}, func(code copywork.Code) bool { return errors.Is(err, code) })
}

func (f *Follow) openSuccessor() error {
	file, info, err := f.volume.OpenFile(f.req.Path)
	if err != nil {
		return err
	}
	if f.isNewest(info.ID) {
		return file.Close()
	}
	f.lastActive = time.Now()
	f.successors = append(f.successors, successor{file: file, info: info, found: f.lastActive})
	return nil
}

// isNewest reports whether id is the last file that the follow has opened. An open file keeps its number to itself.
// Its birth time is not compared, because an overlay changes that at the first write to a file of the image.
func (f *Follow) isNewest(id tree.FileID) bool {
	if n := len(f.successors); n > 0 {
		return f.successors[n-1].info.ID.Inode == id.Inode
	}
	return f.file != nil && f.at.file.Inode == id.Inode
}

// checkPath opens the file at the path, if that is a new one.
func (f *Follow) checkPath() error {
	there, err := f.volume.Lookup(f.req.Path)
	if err == nil && there.Exists && !f.isNewest(there.ID) && len(f.successors) < maxSuccessors {
		err = f.openSuccessor()
	}
	if there.Exists && f.file != nil && f.at.file.Inode == there.ID.Inode {
		f.at.file = there.ID // Later cursors need the present birth time.
	}
	f.continueIfSameFile()
	if isAbsent(err) || errors.Is(err, copywork.Busy) {
		return nil // The next step looks again. A lease and a shortage of descriptors are both busy.
	}
	return err
}

// continueIfSameFile lets a resumed follow go on from its cursor if the path has the cursor's own file.
func (f *Follow) continueIfSameFile() {
	if f.file == nil && len(f.successors) > 0 && f.successors[0].info.ID == f.at.file {
		at := f.at
		f.takeSuccessor()
		f.at = at
	}
}

// takeSuccessor moves the cursor to the start of the next file.
func (f *Follow) takeSuccessor() {
	if f.file != nil {
		_ = f.file.Close()
	}
	f.file = f.successors[0].file
	f.at = cursor{file: f.successors[0].info.ID}
	f.successors = slices.Delete(f.successors, 0, 1)
	f.receipt.Files++
}

// rotationIsDue reports whether a follow that has reached the end of its file should move to the next.
func (f *Follow) rotationIsDue() (bool, error) {
	if len(f.successors) == 0 {
		return false, nil
	}
	quiet := time.Since(f.lastActive)
	if f.file == nil || len(f.successors) > 1 || quiet >= quietIfEmpty {
		return true, nil
	}
	next := f.successors[0]
	if quiet < quietIfWritten && time.Since(next.found) < maxOverlap {
		return false, nil
	}
	return hasByteAt(next.file, 0)
}

// seekToCursor finds the file of a resumed follow. If that file was rotated during the interruption, it has another
// name in the same directory, or is gone.
func (f *Follow) seekToCursor(ctx context.Context) error {
	f.continueIfSameFile()
	if f.file != nil {
		return nil
	}
	err := f.volume.WithDir(f.req.Path.Dir(), func(dir tree.Dir) error { return f.findRenamed(ctx, dir) })
	if isAbsent(err) {
		return nil
	}
	return err
}

func (f *Follow) findRenamed(ctx context.Context, dir tree.Dir) error {
	errFound := errors.New("the file was found")
	meter := tree.Meter{Limits: f.volume.Limits}
	walker := tree.NewWalker()
	err := walker.Each(ctx, dir, func(name string) error {
		if err := meter.AddEntry(name); err != nil {
			return err
		}
		if err := f.tryRenamed(dir, name); err != nil || f.file == nil {
			return err
		}
		return errFound
	})
	if errors.Is(err, errFound) {
		return nil
	}
	return err
}

// tryRenamed makes name the followed file if it is the file of the cursor.
func (f *Follow) tryRenamed(dir tree.Dir, name string) error {
	info, err := dir.Lstat(name)
	if err != nil || info.ID != f.at.file {
		return transient.Only(err)
	}
	file, info, err := dir.Open(name)
	if err != nil {
		return transient.Only(err)
	}
	// Where the filesystem keeps no birth times, only the fingerprint tells the file from a later one with its number.
	_, intact, err := f.readAround(file, 0)
	if err != nil || !intact || info.ID != f.at.file {
		_ = file.Close()
		return err
	}
	f.file = file
	f.receipt.Files++
	return nil
}
