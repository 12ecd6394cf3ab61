package spool

import (
	"cmp"
	"fmt"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/blob"
)

// The rules of the hold, which both spools apply.

// Begin asks for the hold on a blob.
type Begin struct {
	Head
	// Assign has the spool number the hold, in order of arrival: as a new attempt
	// if Restart is set, else as the next try.
	Assign, Restart bool
	// Offset, if set, must be the size of the generation so far.
	Offset *int64
	// Limit bounds the blob, and TooLarge is the error beyond it.
	Limit    int64
	TooLarge error
	// Output says that the blob is a provider's output. A sandbox's file may be mostly holes, so the length of an
	// output is not held against any limit on space. Only the bytes that are stored count.
	Output bool
	// OnFlow is called when the blob gets its first bytes.
	OnFlow func()
}

// OffsetError says that a writer would not go on where the blob ends.
type OffsetError struct{ Have int64 }

func (e OffsetError) Error() string {
	return fmt.Sprintf("the hub has %d bytes of this upload", e.Have)
}

// linger keeps a rival out between two requests of one writer.
const linger = 2 * time.Second

// standing is how a blob stands when its hold is asked for.
type standing struct {
	Status
	frozen bool
	// writing says that a writer has the hold. If none has, idle is for how long.
	writing bool
	idle    time.Duration
}

// admit says whether a writer may begin, and whether the generation goes on.
func (s standing) admit(begin *Begin) (resume bool, err error) {
	var have int64
	if s.Generation != "" {
		if resume, err = s.rank(begin); err != nil {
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

func (s standing) rank(begin *Begin) (resume bool, err error) {
	asked, current := &begin.Hold, s.Hold
	if asked.Writer != current.Writer {
		if s.writing || s.idle < linger {
			return false, blob.ErrHeld
		}
		return false, nil
	}
	if begin.Assign {
		asked.Attempt, asked.Try = current.Attempt, current.Try+1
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

// resumed adds to a generation's head what a later connection declares. A directory has
// that only in memory.
func resumed(head, later Head) Head {
	head.Hold.Try = max(head.Hold.Try, later.Hold.Try)
	head.Length, head.SHA256 = cmp.Or(head.Length, later.Length), cmp.Or(head.SHA256, later.SHA256)
	return head
}

// allows says whether a generation may grow to size.
func (begin Begin) allows(head Head, size int64) error {
	switch {
	case size > begin.Limit:
		return begin.TooLarge
	case head.Length > 0 && size > head.Length:
		return copywork.Errorf(copywork.InvalidRequest, "more bytes came than the %d that were announced", head.Length)
	}
	return nil
}

// matches says whether a blob is the one that seal describes.
func (s Status) matches(seal blob.Seal) error {
	if s.Generation == "" || s.Generation != seal.Generation || s.Size != seal.Size {
		return blob.ErrStale
	}
	return nil
}
