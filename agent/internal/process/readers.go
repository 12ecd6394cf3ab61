package process

import (
	"cmp"
	"slices"
	"sync"
	"time"
)

// readers are the attachments that acknowledge a process's output. A command in the foreground waits for one of their
// clients, the lead, which is the first that attaches. If the lead stays away while another is attached, that one takes
// its place, so that the command does not wait for a client that has died.
type readers struct {
	output *Buffer
	// takeoverAfter is how long the lead has to come back, counted while another client is attached.
	takeoverAfter time.Duration

	mu       sync.Mutex
	attached []*reader
	lead     string
	// takeover is running while only other clients than the lead are attached.
	takeover *time.Timer
}

type reader struct {
	client string
	acked  int64
}

// join adds an attachment of client, which has the output up to offset.
func (r *readers) join(client string, offset int64) (acknowledge func(offset int64), leave func()) {
	joined := &reader{client: client, acked: offset}
	r.change(func() {
		r.attached = append(r.attached, joined)
		r.lead = cmp.Or(r.lead, client)
	})
	acknowledge = func(offset int64) { r.change(func() { joined.acked = offset }) }
	leave = func() {
		r.change(func() { r.attached = slices.DeleteFunc(r.attached, func(a *reader) bool { return a == joined }) })
	}
	return acknowledge, leave
}

// change calls edit under the lock. It then passes the lead's acknowledgements on, or prepares a takeover.
func (r *readers) change(edit func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	edit()
	needsLead := len(r.attached) > 0
	for _, a := range r.attached {
		if a.client == r.lead {
			r.output.acknowledge(a.acked)
			needsLead = false
		}
	}
	switch {
	case needsLead && r.takeover == nil:
		r.takeover = time.AfterFunc(r.takeoverAfter, func() { r.change(r.takeOver) })
	case !needsLead && r.takeover != nil:
		r.takeover.Stop()
		r.takeover = nil
	}
}

func (r *readers) takeOver() {
	if r.takeover != nil {
		r.lead = r.attached[0].client
	}
}
