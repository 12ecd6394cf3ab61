package budget

import (
	"container/list"
	"io"
	"sync"
	"time"

	"example.com/sluice/copywork"
)

// Port is one of the hub's two ports.
type Port int

// The ports.
const (
	API Port = iota
	Link
)

const (
	// evictionGrace is how long a connection is safe in a full table. It gives a real caller time for its handshake.
	evictionGrace = time.Second
	// maxUnauthenticated bounds the memory of the API's unauthenticated connections, however many descriptors
	// there are. The link port has its own, smaller, bound.
	maxUnauthenticated = 4096
)

// Table bounds the connections of both ports together.
//
// A connection is pinned while it serves a key's request or belongs to a provider. Any other connection is closed
// when a new one needs its descriptor. Only a part of the table can be pinned, so a new connection always gets in.
type Table struct {
	limit       func() int
	maxRequests int

	mu sync.Mutex
	// These lists hold the connections that are not pinned, the oldest first.
	unauthenticated [2]list.List // by port
	idle            list.List

	pinned   [2]int         // by port
	requests map[string]int // by owner
}

// Slot is the place of one connection in a [Table].
type Slot struct {
	table *Table
	port  Port
	conn  io.Closer

	// The table's lock guards the rest.
	queue   *list.List // nil while the slot is pinned, and once it is released
	element *list.Element
	since   time.Time
	pinned  bool
	owner   string
}

// newTable returns a table for as many connections as limit says, of which at most maxRequests serve a request.
func newTable(limit func() int, maxRequests int) *Table {
	return &Table{limit: limit, maxRequests: maxRequests, requests: map[string]int{}}
}

// Add counts a connection that has just been accepted. If the table is full, Add closes another connection, and may
// wait for a second to do so. Meanwhile further connections wait in the kernel, where they take no descriptor.
func (t *Table) Add(port Port, conn io.Closer) *Slot {
	slot := &Slot{table: t, port: port, conn: conn}
	for {
		evicted, wait := t.tryAdd(slot)
		switch {
		case evicted != nil:
			_ = evicted.Close()
		case wait > 0:
			time.Sleep(min(wait, 10*time.Millisecond)) // another connection may end sooner
		default:
			return slot
		}
	}
}

// tryAdd adds the slot, or returns a connection to close first, or says how long to wait.
func (t *Table) tryAdd(slot *Slot) (evicted io.Closer, wait time.Duration) {
	limit := t.limit()
	t.mu.Lock()
	defer t.mu.Unlock()
	if slot.port == API && t.unauthenticated[API].Len() >= maxUnauthenticated {
		return oldest(&t.unauthenticated[API]).evict(), 0
	}
	if t.idle.Len() > t.maxRequests {
		return oldest(&t.idle).evict(), 0
	}
	victim := t.victim(limit)
	if victim == nil {
		slot.enqueue(&t.unauthenticated[slot.port])
		return nil, 0
	}
	if wait := evictionGrace - time.Since(victim.since); wait > 0 {
		return nil, wait
	}
	return victim.evict(), 0
}

// victim returns the connection that must make room for a new one, or nil if there is room.
func (t *Table) victim(limit int) *Slot {
	api, link := &t.unauthenticated[API], &t.unauthenticated[Link]
	authenticated := t.pinned[API] + t.pinned[Link] + t.idle.Len()
	switch {
	case authenticated+api.Len()+link.Len() < limit:
		return nil
	case authenticated > sevenEighths(limit) && t.idle.Len() > 0:
		return oldest(&t.idle)
	case link.Len() > api.Len(): // a crowd at one port does not disturb the handshakes at the other
		return oldest(link)
	}
	return oldest(api)
}

// oldest returns nil for an empty queue.
func oldest(queue *list.List) *Slot {
	if queue.Len() == 0 {
		return nil
	}
	return queue.Front().Value.(*Slot)
}

// sevenEighths leaves an eighth of n for another use.
func sevenEighths(n int) int { return n - n/8 }

// room returns how many more connections of a port can be pinned, as far as descriptors go.
func (t *Table) room(port Port) int {
	both := sevenEighths(t.limit())
	return min(sevenEighths(both)-t.pinned[port], both-t.pinned[API]-t.pinned[Link])
}

const raiseDescriptors = "raise the hub's limit on open files (LimitNOFILE)"

// PinRequest keeps the connection open for a request of the owner, until [Slot.Idle].
// It refuses if the owner has its share of the requests that the hub can serve at once.
func (s *Slot) PinRequest(owner string) error {
	t := s.table
	t.mu.Lock()
	defer t.mu.Unlock()
	room := t.room(API)
	resource := "open files"
	remedy := raiseDescriptors
	if inMemory := t.maxRequests - t.pinned[API]; inMemory < room {
		room = inMemory
		resource = "memory"
		remedy = "give the hub more memory with GOMEMLIMIT"
	}
	if !withinShare(int64(t.requests[owner]+1), int64(room-1)) {
		const format = "%s has %d of the hub's %d requests under way, which is its share of the hub's limit on %s"
		return copywork.Errorf(copywork.Busy, format, owner, t.requests[owner], t.pinned[API], resource).
			WithRemedy("Try again when some have ended, or " + remedy + ".")
	}
	s.pin(owner)
	return nil
}

// PinLink keeps a provider's connection open until [Slot.Release]. It refuses if there is no room for another.
func (s *Slot) PinLink() error {
	t := s.table
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.room(Link) <= 0 {
		const format = "providers have %d connections, which is their share of the hub's limit on open files"
		return copywork.Errorf(copywork.Busy, format, t.pinned[Link]).
			WithRemedy("Add a replica, or " + raiseDescriptors + ".")
	}
	s.pin("")
	return nil
}

// PinReplica keeps another replica's connection open until [Slot.Release]. It needs no room in the providers' share,
// because replicas are few.
func (s *Slot) PinReplica() {
	s.table.mu.Lock()
	defer s.table.mu.Unlock()
	s.pin("")
}

// Authenticated notes that the connection has shown a key or a ticket, so unauthenticated ones do not push it out.
func (s *Slot) Authenticated() {
	s.table.mu.Lock()
	defer s.table.mu.Unlock()
	if s.queue != nil {
		s.leave()
		s.enqueue(&s.table.idle)
	}
}

// Idle notes that the request for which the connection was pinned has ended.
func (s *Slot) Idle() {
	s.table.mu.Lock()
	defer s.table.mu.Unlock()
	if s.pinned {
		s.leave()
		s.enqueue(&s.table.idle)
	}
}

// Release notes that the connection is closed. It may be called more than once.
func (s *Slot) Release() {
	s.table.mu.Lock()
	defer s.table.mu.Unlock()
	s.leave()
}

func (s *Slot) enqueue(queue *list.List) {
	s.queue = queue
	s.element = queue.PushBack(s)
	s.since = time.Now()
}

// pin does nothing to a slot whose connection has been closed.
func (s *Slot) pin(owner string) {
	if s.queue == nil {
		return
	}
	s.leave()
	s.pinned = true
	s.owner = owner
	s.table.pinned[s.port]++
	s.table.requests[owner]++
}

func (s *Slot) evict() io.Closer {
	s.leave()
	return s.conn
}

// leave takes the slot out of whatever counts it.
func (s *Slot) leave() {
	t := s.table
	if s.queue != nil {
		s.queue.Remove(s.element)
		s.queue = nil
	}
	if s.pinned {
		s.pinned = false
		t.pinned[s.port]--
		t.requests[s.owner]--
		if t.requests[s.owner] == 0 {
			delete(t.requests, s.owner)
		}
	}
}
