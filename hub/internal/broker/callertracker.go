package broker

import (
	"sync"
	"time"

	"example.com/sluice/hub/internal/store"
	"example.com/sluice/hub/internal/work"
)

// callerTracker knows which works have a caller waiting for them, or had one recently.
type callerTracker struct {
	now func() time.Time
	// since returns the time from which callers have been able to connect: the hub's start, or the end of an outage.
	since func() time.Time

	mu     sync.Mutex
	visits map[string]*visit
}

// visit describes the callers of one work or ticket.
type visit struct {
	// present counts the callers on this replica, and left is when the latest one left.
	present int
	left    time.Time
	// changed is when a caller last arrived or left, by this process's own clock.
	changed time.Time
	// elsewhere says that another replica had a caller at the latest poll. seen is when any other last had one.
	elsewhere bool
	seen      time.Time
	// sent is how far this replica has sent the work's output, or nil if it has not begun to.
	sent *int64
}

func (c *callerTracker) visit(id string) *visit {
	if c.visits == nil {
		c.visits = map[string]*visit{}
	}
	if c.visits[id] == nil {
		c.visits[id] = &visit{}
	}
	return c.visits[id]
}

func (c *callerTracker) arrive(id string) (leave func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	v := c.visit(id)
	v.present++
	v.changed = time.Now()
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		v.present--
		v.left = c.now()
		v.changed = time.Now()
	}
}

// count returns how many callers a work has on this replica.
func (c *callerTracker) count(id string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	if v := c.visits[id]; v != nil {
		return v.present
	}
	return 0
}

func (c *callerTracker) noteSent(id string, offset int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if v := c.visits[id]; v != nil {
		v.sent = &offset
	}
}

func (c *callerTracker) sent(id string) *int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	if v := c.visits[id]; v != nil {
		return v.sent
	}
	return nil
}

// lastSeen returns when a work last had a caller, which is now if it has one. A restart of the hub counts as a visit,
// because it disconnected every caller.
func (c *callerTracker) lastSeen(id string) (when time.Time, present bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	v := c.visits[id]
	switch {
	case v == nil:
		return c.since(), false
	case v.present > 0 || v.elsewhere:
		return c.now(), true
	}
	return latest(c.since(), latest(v.left, v.seen)), false
}

func (c *callerTracker) forgetBefore(t time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for id, v := range c.visits {
		if v.present == 0 && latest(v.left, v.seen).Before(t) {
			delete(c.visits, id)
		}
	}
}

// changes returns the visits to this replica that have changed since a time. With renew, it also returns every visit
// whose caller is still present.
func (c *callerTracker) changes(since time.Time, renew bool) (visits []store.Visit) {
	c.mu.Lock()
	defer c.mu.Unlock()
	lease := c.now().Add(store.Lease)
	for id, v := range c.visits {
		switch changed := !v.changed.IsZero() && !v.changed.Before(since); {
		case v.present > 0 && (changed || renew):
			visits = append(visits, store.Visit{Subject: id, Present: true, Until: lease})
		case changed:
			visits = append(visits, store.Visit{Subject: id, Until: v.left})
		}
	}
	return visits
}

// merge records all the visits that the given subjects have had on other replicas.
func (c *callerTracker) merge(subjects []string, visits []store.Visit) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, id := range subjects {
		if v := c.visits[id]; v != nil {
			v.elsewhere = false
		}
	}
	now := c.now()
	for _, remote := range visits {
		v := c.visit(remote.Subject)
		if remote.Present && remote.Until.After(now) {
			v.elsewhere = true
			v.seen = now
		} else {
			v.seen = latest(v.seen, remote.Until)
		}
	}
}

// callerSubjects returns the subjects under which a work's callers are tracked, or nil if they no longer matter.
func callerSubjects(w work.Work) []string {
	if w.Phase() == work.Finished && !w.Ticket.Claimed {
		return nil
	}
	return []string{w.ID, bearerOf(w.ID)}
}
