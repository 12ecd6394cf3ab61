package process

import "time"

// holder is the client whose acknowledgements let a foreground command go on. That is the first client to ask for it.
type holder struct {
	client string
	// attached counts the client's attachments, and left is when the last of them ended.
	attached int
	left     time.Time
}

// takeoverAfter is how long a holder must have been away before another client can take its place.
const takeoverAfter = 10 * time.Second

// hold makes client the holder, if it can be, until leave is called. It returns nil if another client is the holder.
func (p *Process) hold(client string) (leave func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	h := &p.holder
	if vacant := h.attached == 0 && time.Since(h.left) > takeoverAfter; !vacant && h.client != client {
		return nil
	}
	h.client = client
	h.attached++
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		h.attached--
		h.left = time.Now()
	}
}
