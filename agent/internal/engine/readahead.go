package engine

import (
	"bytes"
	"io"
	"sync"
	"time"
)

// maxAhead is several times what the engines and their pipes hold of a command's output.
const maxAhead = 8 << 20

// readAhead buffers the rest of a command's output once the command has ended, however slowly the output is consumed.
// Docker drops any output that it could not send within two seconds of the command's end. Until its last write has
// been read, it also can neither stop nor remove the container.
type readAhead struct {
	mu    sync.Mutex
	from  io.Reader
	ahead bytes.Buffer
	err   error
}

func (r *readAhead) Read(p []byte) (n int, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ahead.Len() > 0 {
		return r.ahead.Read(p)
	}
	if r.err == nil {
		n, r.err = r.from.Read(p)
	}
	return n, r.err
}

// watch fills the buffer whenever the consumer is behind and the command has exited, until done is closed.
func (r *readAhead) watch(done <-chan struct{}, exited func() bool) {
	for tick := time.Tick(100 * time.Millisecond); ; {
		select {
		case <-done:
			return
		case <-tick:
		}
		// A reader that holds the lock is waiting for the engine, so it is not behind. Waiting for that reader, and not
		// for the next tick, lets an idle command cost no time.
		isBehind := r.mu.TryLock()
		if !isBehind {
			r.mu.Lock()
		}
		r.mu.Unlock()
		for more := isBehind && exited(); more; {
			more = r.take()
		}
	}
}

// take reads once from the engine into the buffer, and reports whether it is worth calling again.
func (r *readAhead) take() (more bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.err != nil || r.ahead.Len() >= maxAhead {
		return false
	}
	r.ahead.Grow(64 << 10)
	free := r.ahead.AvailableBuffer()[:64<<10]
	var n int
	n, r.err = r.from.Read(free)
	r.ahead.Write(free[:n])
	return true
}
