// Package progress records how far a work or a live call has come, and what it waits for, so that the agent can tell
// the hub without asking the goroutine that does the work.
package progress

import (
	"sync/atomic"

	"example.com/sluice/copywork"
)

// Reason is something other than a work for which a work can wait.
type Reason uint32

// The reasons. Each stands for the [copywork.WaitReason] of the same name.
const (
	Link Reason = 1 << iota
	Caller
	Engine
	Slot
)

// Tracker is the record of one work. It is safe for concurrent use, and takes no lock. The zero Tracker is ready to
// use, and a nil Tracker ignores what it is told.
type Tracker struct {
	received atomic.Int64
	// reasons is a set, because a command can wait for the link in one goroutine and for its engine in another.
	reasons atomic.Uint32
	other   atomic.Pointer[string]
}

// SetReceived records how many bytes of the work's input have arrived.
func (t *Tracker) SetReceived(n int64) {
	if t != nil {
		t.received.Store(n)
	}
}

// BeginWait records that the work waits for a reason, until EndWait is called for that reason.
func (t *Tracker) BeginWait(reason Reason) {
	if t != nil {
		t.reasons.Or(uint32(reason))
	}
}

// EndWait undoes any number of calls of BeginWait.
func (t *Tracker) EndWait(reason Reason) {
	if t != nil {
		t.reasons.And(^uint32(reason))
	}
}

// BeginWaitForWork records that the work waits for the work with the given id, until EndWaitForWork is called.
func (t *Tracker) BeginWaitForWork(id string) {
	if t != nil {
		t.other.Store(&id)
	}
}

// EndWaitForWork undoes BeginWaitForWork.
func (t *Tracker) EndWaitForWork() {
	if t != nil {
		t.other.Store(nil)
	}
}

// EndAllWaits records that the work waits for nothing.
func (t *Tracker) EndAllWaits() {
	t.EndWait(^Reason(0))
	t.EndWaitForWork()
}

// Received returns the count that was last set.
func (t *Tracker) Received() int64 { return t.received.Load() }

// WaitingFor returns what the work waits for, or the zero Wait.
func (t *Tracker) WaitingFor() copywork.Wait {
	if other := t.other.Load(); other != nil {
		return copywork.Wait{Reason: copywork.WaitWork, Work: *other}
	}
	switch reasons := Reason(t.reasons.Load()); {
	case reasons&Link != 0:
		return copywork.Wait{Reason: copywork.WaitLink}
	case reasons&Caller != 0:
		return copywork.Wait{Reason: copywork.WaitCaller}
	case reasons&Engine != 0:
		return copywork.Wait{Reason: copywork.WaitEngine}
	case reasons&Slot != 0:
		return copywork.Wait{Reason: copywork.WaitSlot}
	}
	return copywork.Wait{}
}
