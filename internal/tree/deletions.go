package tree

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"io/fs"
)

// maxHeldList bounds a list of what to delete that is held in memory because the disk is full.
// It is enough for about 200,000 entries.
const maxHeldList = 8 << 20

// bringsDeletions reports whether hdr, the first of a tar, is that of a sync's list of what to delete.
func (s *Staged) bringsDeletions(hdr *tar.Header) bool {
	return s.sync != nil && s.sync.mayDelete && hdr.Name == doomedEntry
}

// receiveDeletions checks a list of what to delete, and makes it durable beside the staged tree, so that a restart
// can finish the deletions. If the disk has no room for the list, it is held in memory.
func (s *Staged) receiveDeletions(list io.Reader, size int64) error {
	at := s.v.show(s.plan.Anchor)
	var w Writer
	err := s.floor.take(size + 2*entryCost) // the list's inode, and the staging directory
	if err == nil {
		w, err = s.anchor.Draft(doomedName(s.job.ID))
	}
	switch {
	case isFull(err) && size <= maxHeldList:
		s.sync.noRoom = s.v.explain(at, err)
		var held bytes.Buffer
		_, err = s.checkDeletions(io.TeeReader(list, &held))
		s.sync.list = held.Bytes()
	case err == nil:
		defer w.Close()
		err = s.stageDeletions(w, list)
	}
	if err != nil {
		return s.v.explain(at, err)
	}
	return nil
}

// checkDeletions reads a list to its end. It reports whether every user may see the names in it.
func (s *Staged) checkDeletions(list io.Reader) (public bool, err error) {
	records := readRecords(list, s.v.Limits)
	public = s.plan.Anchor == s.plan.Target
	for records.depth > 0 {
		if r := records.ahead; r.kind.isDir() && !isPublic(r.mode|fs.ModeDir) {
			public = false
		}
		records.advance()
	}
	return public, records.finish()
}

func (s *Staged) stageDeletions(w Writer, list io.Reader) error {
	public, err := s.checkDeletions(io.TeeReader(list, io.NewOffsetWriter(w, 0)))
	if err != nil {
		return err
	}
	// The list never belongs to the sandbox's user, who could otherwise add to it.
	if public {
		if err := w.SetAttr(Attr{Mode: 0o444}); err != nil {
			return err
		}
	}
	if err := w.Link(); err != nil {
		return err
	}
	if err := errors.Join(s.syncStaged(w), s.syncStaged(s.anchor)); err != nil {
		return err
	}
	info, err := s.anchor.Lstat(doomedName(s.job.ID))
	if errors.Is(err, fs.ErrNotExist) {
		return ErrDisturbed
	}
	s.plan.Doomed = &info.ID
	return err
}
