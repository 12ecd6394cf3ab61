package spool

import (
	"cmp"
	"fmt"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/blob"
)

// This file has the rules of the hold, which both kinds of spool apply.

// Begin asks for the hold on a blob.
type Begin struct {
	Head
	// Assign makes the spool number the hold, in order of arrival. The hold becomes a new attempt if Restart is set,
	// and otherwise the next try of the current attempt.
	Assign, Restart bool
	// Offset, if set, must be the size of the generation so far.
	Offset *int64
	// Limit is the largest size of the blob, and TooLarge is the error for a larger blob.
	Limit    int64
	TooLarge error
	// Output says that the blob is a provider's output. A sandbox's file may be mostly holes, so the length of an
	// output is not held against any limit on space. Only the bytes that are stored count.
	Output bool
	// OnFlow is called when the blob gets its first bytes.
	OnFlow func()
}

// OffsetError says that a writer did not resume at the offset where the blob ends.
type OffsetError struct{ Have int64 }

func (e OffsetError) Error() string {
	return fmt.Sprintf("the hub has %d bytes of this upload", e.Have)
}

// linger is how long a released hold keeps other writers out, which covers the gap between two requests of one writer.
const linger = 2 * time.Second

// holdState is the state of a blob at the moment when a writer asks for its hold.
type holdState struct {
	Status
	frozen bool
	// writing says that a writer has the hold. Otherwise, idle is how long ago the hold was released.
	writing bool
	idle    time.Duration
}

// grant returns an error unless a writer may begin, and reports whether the writer resumes the current generation.
func (s holdState) grant(begin *Begin) (resume bool, err error) {
	var have int64
	if s.Generation != "" {
		if resume, err = s.compare(begin); err != nil {
			return false, err
		}
	}
	if resume {
		have = s.Size
	}
	switch {
	case s.frozen && !resume:
		return false, blob.ErrHeld
	case begin.Offset != nil && *begin.Offset != have:
		return false, OffsetError{have}
	case begin.Length > begin.Limit:
		return false, begin.TooLarge
	}
	return resume, nil
}

// compare decides between the current hold and the hold that is asked for, which it numbers if begin.Assign is set.
func (s holdState) compare(begin *Begin) (resume bool, err error) {
	asked, current := &begin.Hold, s.Hold
	if asked.Writer != current.Writer {
		if s.writing || s.idle < linger {
			return false, blob.ErrHeld
		}
		return false, nil
	}
	if begin.Assign {
		asked.Attempt = current.Attempt
		asked.Try = current.Try + 1
		if begin.Restart {
			asked.Attempt++
		}
	}
	switch sameAttempt := asked.Attempt == current.Attempt; {
	case asked.Attempt < current.Attempt:
		return false, blob.ErrStale
	case sameAttempt && asked.Try <= current.Try && s.writing:
		return false, blob.ErrHeld
	default:
		return sameAttempt, nil
	}
}

// resumed adds what a later connection declares to a generation's head. A directory keeps the additions only in
// memory.
func resumed(head, later Head) Head {
	head.Hold.Try = max(head.Hold.Try, later.Hold.Try)
	head.Length = cmp.Or(head.Length, later.Length)
	head.SHA256 = cmp.Or(head.SHA256, later.SHA256)
	return head
}

// allows returns an error unless a generation may grow to size.
func (begin Begin) allows(head Head, size int64) error {
	switch {
	case size > begin.Limit:
		return begin.TooLarge
	case head.Length > 0 && size > head.Length:
		return copywork.Errorf(copywork.InvalidRequest, "more bytes came than the %d that were announced", head.Length)
	}
	return nil
}

// matches returns blob.ErrStale unless the blob is the one that seal describes.
func (s Status) matches(seal blob.Seal) error {
	if s.Generation == "" || s.Generation != seal.Generation || s.Size != seal.Size {
		return blob.ErrStale
	}
	return nil
}
