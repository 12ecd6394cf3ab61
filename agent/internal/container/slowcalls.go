package container

import (
	"sync/atomic"
	"time"
)

// SlowCall is how long a call may take before its engine counts as stalled.
const SlowCall = time.Second

// SlowCalls counts the calls to one engine that are under way, and have taken longer than [SlowCall]. The zero value is
// ready for use, by several goroutines at once.
type SlowCalls struct{ count atomic.Int32 }

// Begin starts to time a call. The caller must call end once the call has returned.
func (s *SlowCalls) Begin() (end func()) {
	timer := time.AfterFunc(SlowCall, func() { s.count.Add(1) })
	return func() {
		if !timer.Stop() {
			s.count.Add(-1)
		}
	}
}

// Any reports whether a slow call is under way.
func (s *SlowCalls) Any() bool { return s.count.Load() > 0 }
