package broker

import (
	"sync"
	"time"

	"example.com/sluice/hub/internal/store"
	"example.com/sluice/hub/internal/work"
)

// attendance knows which works have a caller, or had one lately.
type attendance struct {
	now func() time.Time
	// since is from when on callers could have come: the start, or the end of an outage.
	since func() time.Time

	mu     sync.Mutex
	visits map[string]*visit
}

type visit struct {
	present int
	left    time.Time
	// changed is when a caller last came or went here, by this process's own clock.
	changed time.Time
	// elsewhere says that another replica had a caller when last asked, and seen when any last had.
	elsewhere bool
	seen      time.Time
}

func (a *attendance) visit(id string) *visit {
	if a.visits == nil {
		a.visits = map[string]*visit{}
	}
	if a.visits[id] == nil {
		a.visits[id] = &visit{}
	}
	return a.visits[id]
}

func (a *attendance) arrive(id string) (leave func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	v := a.visit(id)
	v.present, v.changed = v.present+1, time.Now()
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		v.present, v.left, v.changed = v.present-1, a.now(), time.Now()
	}
}

// count returns how many callers a work has here.
func (a *attendance) count(id string) int {
	a.mu.Lock()
	defer a.mu.Unlock()
	if v := a.visits[id]; v != nil {
		return v.present
	}
	return 0
}

// lastSeen returns now for a work that has a caller. A restart counts as a visit,
// since it cut every caller off.
func (a *attendance) lastSeen(id string) (when time.Time, present bool) {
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

func (a *attendance) forgetBefore(t time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for id, v := range a.visits {
		if v.present == 0 && latest(v.left, v.seen).Before(t) {
			delete(a.visits, id)
		}
	}
}

// news returns the visits here that have changed since a time. With renew, it adds
// all that last.
func (a *attendance) news(since time.Time, renew bool) (visits []store.Visit) {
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

// hear takes in all the visits that some subjects have had on other replicas.
func (a *attendance) hear(subjects []string, visits []store.Visit) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, id := range subjects {
		if v := a.visits[id]; v != nil {
			v.elsewhere = false
		}
	}
	now := a.now()
	for _, far := range visits {
		if v := a.visit(far.Subject); far.Present && far.Until.After(now) {
			v.elsewhere, v.seen = true, now
		} else {
			v.seen = latest(v.seen, far.Until)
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
