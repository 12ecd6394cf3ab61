package broker

import (
	"example.com/sluice/hub/internal/budget"
	"example.com/sluice/internal/live"
)

// maxWindow is the most data that one live read has on its way, or waiting for its caller.
const maxWindow = 4 << 20

// window is the flow control of one live read. Every read has live.InitialCredit, which is enough to make progress.
// It borrows more, to keep a long line busy, only while the budget has some to spare.
type window struct {
	borrowed int64
	// granted is the credit that the agent has been given beyond the initial credit.
	granted int64
}

// grow borrows as much as it can of what a window of the given size lacks.
func (w *window) grow(owner string, size int64) {
	for more := size - live.InitialCredit - w.borrowed; more >= live.InitialCredit; more /= 2 {
		if budget.Live.TryTake(owner, more) {
			w.borrowed += more
			return
		}
	}
}

// creditAfter returns the new credit that is due once the caller has taken this many bytes in all. A little
// credit is saved up, so that a keystroke's echo does not cost another message.
func (w *window) creditAfter(taken int64) int64 {
	credit := taken + w.borrowed - w.granted
	if credit < live.InitialCredit/8 {
		return 0
	}
	w.granted += credit
	return credit
}

func (w *window) release(owner string) {
	if w.borrowed > 0 {
		budget.Live.Release(owner, w.borrowed)
		w.borrowed = 0
	}
}
