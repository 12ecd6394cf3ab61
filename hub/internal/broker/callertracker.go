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

func (a *callerTracker) visit(id string) *visit {
	if a.visits == nil {
		a.visits = map[string]*visit{}
	}
	if a.visits[id] == nil {
		a.visits[id] = &visit{}
	}
	return a.visits[id]
}

func (a *callerTracker) arrive(id string) (leave func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	v := a.visit(id)
	v.present = v.present + 1
	v.changed = time.Now()
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		v.present = v.present - 1
		v.left = a.now()
		v.changed = time.Now()
	}
}

// count returns how many callers a work has on this replica.
func (a *callerTracker) count(id string) int {
	a.mu.Lock()
	defer a.mu.Unlock()
	if v := a.visits[id]; v != nil {
		return v.present
	}
	return 0
}

func (a *callerTracker) noteSent(id string, offset int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if v := a.visits[id]; v != nil {
		v.sent = &offset
	}
}

func (a *callerTracker) sent(id string) *int64 {
	a.mu.Lock()
	defer a.mu.Unlock()
	if v := a.visits[id]; v != nil {
		return v.sent
	}
	return nil
}

// lastSeen returns when a work last had a caller, which is now if it has one. A restart of the hub counts as a visit,
// because it disconnected every caller.
func (a *callerTracker) lastSeen(id string) (when time.Time, present bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	v := a.visits[id]
	switch {
	case v == nil:
		return a.since(), false
	case v.present > 0 || v.elsewhere:
		return a.now(), true
	}
	return latest(a.since(), latest(v.left, v.seen)), false
}

func (a *callerTracker) forgetBefore(t time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for id, v := range a.visits {
		if v.present == 0 && latest(v.left, v.seen).Before(t) {
			delete(a.visits, id)
		}
	}
}

// changes returns the visits to this replica that have changed since a time. With renew, it also returns every visit
// whose caller is still present.
func (a *callerTracker) changes(since time.Time, renew bool) (visits []store.Visit) {
	a.mu.Lock()
	defer a.mu.Unlock()
	lease := a.now().Add(store.Lease)
	for id, v := range a.visits {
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
func (a *callerTracker) merge(subjects []string, visits []store.Visit) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, id := range subjects {
		if v := a.visits[id]; v != nil {
			v.elsewhere = false
		}
	}
	now := a.now()
	for _, remote := range visits {
		v := a.visit(remote.Subject)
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
