package store

import (
	"context"
	"database/sql"
	"math"
	"sync"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/disk"
	"example.com/sluice/hub/internal/work"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/config"
)

// Limits bounds what callers may add to the store. They apply only to new records, so that work which has been
// acknowledged can always end.
type Limits struct {
	// Quota is how much the records of one key's open works, and of those with inline blobs, may take.
	Quota int64
	// Bundles is how many bundles one key may have.
	Bundles int
	// FreeFloor is how much of SQLite's filesystem stays free; see [config.Floor].
	FreeFloor *config.Size
}

// Limit sets the limits of a store, which has none when it is opened. Call it before any concurrent use.
func (s *Store) Limit(limits Limits) { s.limits = &limits }

// Refusal is the error for a record that does not fit within the limits.
type Refusal struct {
	// Account is the account that has used up its share, or "" if the disk has no room for anyone.
	Account string
	cause   *copywork.Error
}

func (r Refusal) Error() string { return r.cause.Error() }
func (r Refusal) Unwrap() error { return r.cause }

const (
	// rowOverhead stands for a work's other columns, its index entries and its idempotency key.
	rowOverhead = 512
	// outputReservation is the most that an inline output adds to a record, in base64.
	outputReservation = blob.InlineSize * 4 / 3
)

// charge is what some works count for: the bytes that they have, and those set aside for outputs yet to come.
type charge struct{ stored, reserved int64 }

func (c charge) plus(d charge) charge { return charge{c.stored + d.stored, c.reserved + d.reserved} }
func (c charge) negated() charge      { return charge{-c.stored, -c.reserved} }

// chargeOf returns what w counts for, as it was last read or written. A bare receipt is free: a key cannot delete its
// receipts, so charging for them would lock the key out until they expire. [Store.measure] must count the same works.
func chargeOf(w work.Work) charge {
	if !w.Open() && (w.Blob == nil || len(w.Blob.Content) == 0) {
		return charge{}
	}
	c := charge{stored: w.RecordSize + rowOverhead}
	if w.Open() && w.Op().HasOutput() {
		c.reserved = outputReservation
	}
	return c
}

// ledger adds up charges.
type ledger struct {
	byAccount map[string]charge
	reserved  int64 // for all accounts
}

func (l *ledger) add(account string, c charge) {
	if l.byAccount == nil {
		l.byAccount = map[string]charge{}
	}
	l.byAccount[account] = l.byAccount[account].plus(c)
	l.reserved += c.reserved
}

// usage estimates how much of the store each key takes. A counter in the database would make all of a key's
// transactions wait for one row. So this process adds its own changes to a periodic measurement, which catches up
// with what other replicas have done.
type usage struct {
	mu      sync.Mutex
	current ledger
	recent  ledger // the changes since the latest measurement began
}

func (u *usage) add(account string, c charge) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.addLocked(account, c)
}

func (u *usage) addLocked(account string, c charge) {
	u.current.add(account, c)
	u.recent.add(account, c)
}

// capacity is what an engine's disk allows.
type capacity struct {
	// room is how much the store may grow, and space describes the disk, for the error when a record needs more.
	room  int64
	space disk.Space
	// share is the most that one key may take.
	share int64
}

var unlimited = capacity{room: math.MaxInt64, share: math.MaxInt64}

// checkFloor refuses a small record that belongs to no key's share, if the disk is at its floor.
func (s *Store) checkFloor(ctx context.Context, tx transaction) error {
	return s.checkRoom(ctx, tx, rowOverhead)
}

func (s *Store) checkRoom(ctx context.Context, tx transaction, size int64) error {
	free, err := s.capacity(ctx, tx, s.limits)
	if err == nil && free.room < size {
		return Refusal{cause: free.space.AtFloor("store")}
	}
	return err
}

// reserve charges a new work to its account, or returns a [Refusal].
func (s *Store) reserve(ctx context.Context, tx transaction, w work.Work) error {
	account := w.Account()
	c := chargeOf(w)
	if s.limits == nil {
		s.usage.add(account, c)
		return nil
	}
	free, err := s.capacity(ctx, tx, s.limits)
	if err != nil {
		return err
	}
	share, limit := s.limits.Quota, "quota_bytes"
	if w.Quota != 0 {
		share, limit = w.Quota, "the key's own quota"
	}
	if free.share < share {
		share, limit = free.share, "a quarter of the disk"
	}
	s.usage.mu.Lock()
	defer s.usage.mu.Unlock()
	used := s.usage.current.byAccount[account]
	need := c.stored + c.reserved
	switch {
	case need > free.room:
		return Refusal{cause: free.space.AtFloor("store")}
	case used.stored >= share:
		return Refusal{account, copywork.Errorf(copywork.LimitExceeded,
			"the open works and small copies of %s take its limit of %d bytes in the hub's store (%s)",
			account, share, limit).
			WithRemedy("Wait for its works to end and its kept outputs to expire, or raise that limit.")}
	case used.stored+used.reserved >= share:
		return Refusal{account, copywork.Errorf(copywork.Busy,
			"the outputs of the open works of %s may take its limit of %d bytes in the hub's store (%s)",
			account, share, limit).WithRemedy("Try again when some have ended.")}
	case need+max(s.usage.current.reserved, 0) > free.room:
		return Refusal{cause: copywork.Errorf(copywork.Busy,
			"the room that the hub's store has left is reserved for the outputs of open works (min_free_bytes)").
			WithRemedy("Try again when some have ended.")}
	}
	s.usage.addLocked(account, c)
	return nil
}

// measure replaces the estimate of each key's usage by what the database holds.
func (s *Store) measure(ctx context.Context) error {
	s.usage.mu.Lock()
	s.usage.recent = ledger{}
	s.usage.mu.Unlock()
	snapshot, err := s.snapshot(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = snapshot.Rollback() }() // it only read
	var measured ledger
	err = eachRow(ctx, snapshot, func(rows *sql.Rows) error {
		var key, subject string
		var works, bytes int64
		err := rows.Scan(&key, &subject, &works, &bytes)
		measured.add(work.Account(key, subject), charge{stored: bytes + works*rowOverhead})
		return err
	}, `SELECT key_id, coalesce((SELECT subject FROM keys WHERE keys.id = key_id), ''),
		count(*), CAST(sum(octet_length(record)) AS BIGINT) FROM work
		WHERE open = 1 OR record LIKE '%"content":"%' GROUP BY key_id`)
	if err != nil {
		return err
	}
	err = eachRow(ctx, snapshot, func(rows *sql.Rows) error {
		var record sql.RawBytes
		var w work.Work
		if err := rows.Scan(&record); err != nil {
			return err
		}
		err := s.workCache.decode(record, &w)
		measured.add(w.Account(), charge{reserved: chargeOf(w).reserved})
		return err
	}, `SELECT record FROM work WHERE open = 1 AND seq > 0 AND spooled = 1`)
	if err != nil {
		return err
	}
	s.usage.mu.Lock()
	defer s.usage.mu.Unlock()
	for account, c := range s.usage.recent.byAccount {
		measured.add(account, c)
	}
	s.usage.current = measured
	return nil
}

func eachRow(ctx context.Context, tx *sql.Tx, scan func(*sql.Rows) error, query string) error {
	rows, err := tx.QueryContext(ctx, query)
	if err != nil {
		return err
	}
	return scanRows(rows, scan, func(err error) error { return err })
}

// Maintain measures each key's usage, and gives unused space back to the disk, until ctx ends. The store must have
// limits. Maintain calls onError for each task that fails, at most once a minute.
func (s *Store) Maintain(ctx context.Context, onError func(error)) {
	var running sync.WaitGroup
	if e, ok := s.engine.(*sqliteEngine); ok {
		reclaim := func(ctx context.Context) error { return e.reclaim(ctx, s.limits.FreeFloor) }
		shrink := periodicTask{what: "shrink the store", interval: time.Second, do: reclaim}
		running.Go(func() { shrink.run(ctx, onError) })
	}
	var next time.Time
	measure := func(ctx context.Context) error {
		began := time.Now()
		if began.Before(next) {
			return nil
		}
		err := s.measure(ctx)
		// A measurement reads every record, so a large store is measured less often.
		const restFactor = 100
		next = began.Add(min(restFactor*time.Since(began), time.Hour))
		return err
	}
	periodicTask{what: "measure the store", interval: Poll, do: measure}.run(ctx, onError)
	running.Wait()
}
