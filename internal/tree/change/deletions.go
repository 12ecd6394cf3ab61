package change

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"io/fs"

	"example.com/sluice/internal/tree"
	"example.com/sluice/internal/tree/internal/record"
)

// maxListInMemory bounds a list of what to delete that is held in memory because the disk is full.
// It is enough for about 200,000 entries.
const maxListInMemory = 8 << 20

// isDeletionList reports whether hdr, the first of a tar, is that of a sync's list of what to delete.
func (s *Staged) isDeletionList(hdr *tar.Header) bool {
	return s.sync != nil && s.sync.MayDelete && hdr.Name == record.DeletionsEntry
}

// receiveDeletions checks a list of what to delete, and makes it durable beside the staged tree, so that a restart
// can finish the deletions. If the disk has no room for the list, it is held in memory.
func (s *Staged) receiveDeletions(list io.Reader, size int64) error {
	at := s.v.Show(s.plan.Anchor)
	var w tree.Writer
	err := s.floor.reserve(size + 2*entryCost) // the list's inode, and the staging directory
	if err == nil {
		w, err = s.anchor.Draft(deletionsName(s.job.ID))
	}
	switch {
	case isFull(err) && size <= maxListInMemory:
		s.sync.noRoom = s.v.Explain(at, err)
		var held bytes.Buffer
		_, err = s.checkDeletions(io.TeeReader(list, &held))
		s.sync.list = held.Bytes()
	case err == nil:
		defer w.Close()
		err = s.writeDeletions(w, list)
	}
	if err != nil {
		return s.v.Explain(at, err)
	}
	return nil
}

// checkDeletions reads a list to its end. It reports whether every user may see the names in it.
func (s *Staged) checkDeletions(list io.Reader) (public bool, err error) {
	records := record.NewReader(list, s.v.Limits)
	public = s.plan.Anchor == s.plan.Target
	for r := range records.All() {
		if r.Kind.IsDir() && !isPublic(r.Mode|fs.ModeDir) {
			public = false
		}
	}
	return public, records.Finish()
}

func (s *Staged) writeDeletions(w tree.Writer, list io.Reader) error {
	public, err := s.checkDeletions(io.TeeReader(list, io.NewOffsetWriter(w, 0)))
	if err != nil {
		return err
	}
	// The list never belongs to the sandbox's user, who could otherwise add to it.
	if public {
		if err := w.SetAttr(tree.Attr{Mode: 0o444}); err != nil {
			return err
		}
	}
	if err := w.Link(); err != nil {
		return err
	}
	if err := errors.Join(s.syncTemp(w), s.syncTemp(s.anchor)); err != nil {
		return err
	}
	info, err := s.anchor.Lstat(deletionsName(s.job.ID))
	if errors.Is(err, fs.ErrNotExist) {
		return tree.ErrDisturbed
	}
	s.plan.Deletions = &info.ID
	return err
}

func deletionsName(id string) string { return stagingName(id) + "-doomed" }
