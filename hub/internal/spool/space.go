package spool

import (
	"cmp"
	"sync"

	"golang.org/x/sys/unix"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/config"
)

// ledger divides the disk of a [Directory] among the owners of its blobs.
//
// A writer that announces its length gets a reservation, which other writers cannot use. An announcement costs its
// sender nothing, so one owner's reservations are at most half of the room that others have not reserved. A blob
// that is larger than its reservation writes the rest into unreserved room.
type ledger struct {
	dir    string
	limits Limits

	mu       sync.Mutex
	owners   map[string]usage
	reserved int64
}

// usage is what a blob, or all of one owner's blobs, count for.
type usage struct {
	// stored counts the bytes on the disk, and so leaves out holes.
	stored int64
	// announced counts the bytes that are still to come and are charged to the quota already.
	announced int64
	reserved  int64
}

// account is one blob's entry in a ledger. The blob's lock guards it.
type account struct {
	owner string
	// quota is the owner's own quota, or 0 if it has the hub's.
	quota int64
	usage
	// output says that an agent writes the blob. Its length is not charged to the quota ahead of its bytes.
	output bool
	// oversized says that the writer announced more than the disk has room for, so it fits only if it has holes.
	oversized bool
}

// diskRoom is how many bytes the spool may still take, and how many must stay free after that.
type diskRoom struct{ bytes, floor int64 }

func (l *ledger) room() (diskRoom, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(l.dir, &stat); err != nil {
		return diskRoom{}, err
	}
	return l.limits.roomIn(stat), nil
}

// roomIn counts blocks in f_frsize. On virtiofs and some other filesystems, f_bsize is hundreds of times larger.
func (l Limits) roomIn(stat unix.Statfs_t) diskRoom {
	floor := config.Floor(l.FreeFloor, int64(stat.Blocks)*stat.Frsize)
	return diskRoom{max(int64(stat.Bavail)*stat.Frsize-floor, 0), floor}
}

func (r diskRoom) exceeded() error {
	const format = "the hub's spool has room for %d more bytes, since %d must stay free (min_free_bytes)"
	return copywork.Errorf(copywork.NoSpace, format, r.bytes, r.floor).
		WithRemedy("Free some space on the hub, then try again.")
}

func (r diskRoom) taken(reserved int64) *copywork.Error {
	const format = "the hub's spool has room for %d more bytes, but %d are reserved for other transfers under way"
	return copywork.Errorf(copywork.Busy, format, r.bytes, reserved).
		WithRemedy("Try again when they have ended. `sluice work ls` lists them, and all keys' for an admin.")
}

// announce decides on a new blob of the given length, which is 0 if unknown, and charges the length of an upload
// to its owner's quota.
func (l *ledger) announce(a *account, length int64) error {
	room, err := l.room()
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case !a.output && length > max(l.quotaLeft(a), 0):
		return l.limits.overQuota(a.owner, a.quota)
	case room.bytes == 0:
		return room.exceeded()
	case length > room.bytes:
		a.oversized = true
	case a.output:
	case length > max(room.bytes-l.reserved, 0):
		return room.taken(l.reserved)
	default:
		l.record(a, usage{announced: length})
	}
	return nil
}

// reserve sets room aside for the bytes that a writer has yet to send, as far as its owner's share allows.
func (l *ledger) reserve(a *account, remaining int64) error {
	if remaining <= 0 {
		return nil
	}
	room, err := l.room()
	if err != nil || remaining > room.bytes {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	own := l.owners[a.owner].reserved
	share := (room.bytes - (l.reserved - own)) / 2
	next := a.usage
	next.reserved = max(min(remaining, share-(own-a.reserved)), 0)
	l.record(a, next)
	return nil
}

// unreserve gives up a blob's reservation.
func (l *ledger) unreserve(a *account) {
	l.set(a, usage{stored: a.stored, announced: a.announced})
}

// charge counts cost more bytes on the disk, if the limits allow. With them, the blob has size of its length bytes.
func (l *ledger) charge(a *account, cost, size, length int64) error {
	room, err := l.room()
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	remaining := max(length-size, 0)
	next := usage{
		stored:    a.stored + cost,
		announced: min(max(a.announced-cost, 0), remaining),
		reserved:  min(max(a.reserved-cost, 0), remaining),
	}
	others := l.reserved - a.reserved
	switch {
	case cost > a.announced && cost-a.announced > l.quotaLeft(a):
		return l.limits.overQuota(a.owner, a.quota)
	case cost > room.bytes, a.oversized && !mayFit(next.stored, size, remaining, room.bytes-cost):
		return room.exceeded()
	case cost > a.reserved && cost > room.bytes-others:
		if a.output { // the reservations will end, so the agent should try again
			return &DiskError{Cause: room.taken(others)}
		}
		return room.taken(others)
	}
	l.record(a, next)
	return nil
}

// mayFit reports whether the remaining bytes of a blob fit the room, if they have as many holes as the bytes so
// far. That refuses a dense blob early. A sparse file often starts with data, so the first few MiB are not judged.
func mayFit(stored, size, remaining, room int64) bool {
	const sample = 16 << 20
	if stored <= min(sample, room) {
		return true
	}
	return float64(stored)/float64(size)*float64(remaining) <= float64(room)
}

func (l *ledger) quotaLeft(a *account) int64 {
	used := l.owners[a.owner]
	return cmp.Or(a.quota, l.limits.Quota) - used.stored - used.announced
}

// set changes what a blob counts for, without asking the limits.
func (l *ledger) set(a *account, to usage) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.record(a, to)
}

func (l *ledger) record(a *account, to usage) {
	total := l.owners[a.owner]
	total.stored += to.stored - a.stored
	total.announced += to.announced - a.announced
	total.reserved += to.reserved - a.reserved
	l.reserved += to.reserved - a.reserved
	l.owners[a.owner] = total
	if total == (usage{}) {
		delete(l.owners, a.owner)
	}
	a.usage = to
}
