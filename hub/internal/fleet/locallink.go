package fleet

import (
	"context"
	"maps"
	"slices"
	"sync"

	"example.com/sluice/internal/live"
)

// localLink is the route to an agent whose control stream is in this process. It is a mailbox, which the goroutine
// that serves the stream empties.
type localLink struct {
	// Wake has a value when there may be work to offer.
	Wake chan struct{}
	// Queries carries the queries that are to be sent to the agent.
	Queries chan Query
	Live    *LiveCalls
	Names   *NameReports

	mu          sync.Mutex
	changed     map[string]struct{} // the ids of works
	lastQueryID uint64
	pending     map[uint64]chan Answer // by the id of the query
}

// Notify implements cluster.Route.
func (l *localLink) Notify(workID string) {
	if workID == "" {
		l.MarkChanged()
	} else {
		l.MarkChanged(workID)
	}
}

// MarkChanged notes that some works have changed, and wakes the goroutine that serves the stream.
func (l *localLink) MarkChanged(works ...string) {
	l.mu.Lock()
	for _, id := range works {
		l.changed[id] = struct{}{}
	}
	l.mu.Unlock()
	signal(l.Wake)
}

// TakeChanges returns the ids of the works that have changed since the last call.
func (l *localLink) TakeChanges() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	defer clear(l.changed)
	return slices.Collect(maps.Keys(l.changed))
}

// Call implements cluster.Route.
func (l *localLink) Call(_ context.Context, call live.Call) (live.Stream, error) {
	return l.Live.begin(call), nil
}

// Ask implements cluster.Route.
func (l *localLink) Ask(ctx context.Context, query Query) (Answer, error) {
	reply := make(chan Answer, 1)
	l.mu.Lock()
	l.lastQueryID++
	query.ID = l.lastQueryID
	l.pending[query.ID] = reply
	l.mu.Unlock()
	defer l.Answer(query.ID, Answer{}) // This drops the pending entry if the agent has not answered.
	send := l.Queries
	for {
		select {
		case send <- query:
			send = nil
		case answer := <-reply:
			return answer, nil
		case <-ctx.Done():
			return Answer{}, context.Cause(ctx)
		}
	}
}

// Answer hands the agent's reply to the caller that is waiting for it, if there still is one.
func (l *localLink) Answer(queryID uint64, answer Answer) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if reply := l.pending[queryID]; reply != nil {
		reply <- answer
		delete(l.pending, queryID)
	}
}
