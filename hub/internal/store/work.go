package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"slices"
	"time"

	"example.com/sluice/hub/internal/audit"
	"example.com/sluice/hub/internal/work"
)

// Load counts open work.
type Load struct {
	// Provider and Sandbox count the open work that has a place in the order, on the provider and in the sandbox.
	Provider, Sandbox int
	// Unclaimed counts the sandbox's unused upload tickets. It is set only when the new work is an upload ticket.
	Unclaimed int
}

// AddWork stores w if checkLoad accepts the load that w would join. If the idempotency key was used before, AddWork
// returns the earlier work instead. If the store has no room for w, the error is a [Refusal].
func (s *Store) AddWork(
	ctx context.Context,
	w work.Work,
	idempotency IdempotencyKey,
	checkLoad func(Load) error,
) (work.Work, error) {
	var charged charge
	committed := func() {}
	err := s.transactOnWork(ctx, func(ctx context.Context, tx transaction) error {
		earlier, err := idempotency.register(ctx, tx, w.ID)
		if err == nil && earlier != "" {
			w, err = s.work(ctx, tx, earlier)
		}
		if err != nil || earlier != "" {
			return err
		}
		if err := lockOrder(ctx, tx, w.Provider); err != nil {
			return err
		}
		load, err := loadOf(ctx, tx, w)
		if err == nil && w.Seq == 0 {
			err = tx.query(ctx, into(&load.Unclaimed), `SELECT count(*) FROM work
				WHERE open = 1 AND provider = ? AND seq = 0 AND sandbox = ?`, w.Provider, w.Sandbox)
		}
		if err != nil {
			return err
		}
		if err := checkLoad(load); err != nil {
			return err
		}
		if err := s.indexBundle(ctx, tx, w); err != nil {
			return err
		}
		record, err := s.encode(ctx, tx, &w)
		if err != nil {
			return err
		}
		if err := s.reserve(ctx, tx, w); err != nil {
			return err
		}
		charged = chargeOf(w)
		committed = s.remember(w)
		if err := tx.audit(ctx, audit.OfTransition(ctx, work.Work{}, w)...); err != nil {
			return err
		}
		return insertWork(ctx, tx, w, record)
	})
	if err != nil {
		s.usage.add(w.Account(), charged.negated())
		return w, err
	}
	committed()
	return w, nil
}

// LoadOf returns the load that w would join.
func (s *Store) LoadOf(ctx context.Context, w work.Work) (Load, error) { return loadOf(ctx, s, w) }

func loadOf(ctx context.Context, q querier, w work.Work) (load Load, err error) {
	err = q.query(ctx, into(&load.Provider, &load.Sandbox),
		`SELECT count(*), count(*) FILTER (WHERE sandbox = ?) FROM work
		WHERE open = 1 AND provider = ? AND seq > 0`, w.Sandbox, w.Provider)
	return load, err
}

// ChangeWork applies one transition to the stored work, atomically. It stores the audit records that follow from the
// transition, and any that it is given. If edit returns [ErrUnchanged], it stores nothing.
func (s *Store) ChangeWork(
	ctx context.Context, id string, edit func(*work.Work) error, records ...*audit.Record,
) (w work.Work, err error) {
	var growth charge
	committed := func() {}
	err = s.transactOnWork(ctx, func(ctx context.Context, tx transaction) (err error) {
		if w, err = s.work(ctx, tx, id); err != nil {
			return err
		}
		before := w
		if err := edit(&w); err != nil {
			return err
		}
		if err := unindexBundle(ctx, tx, before, w); err != nil {
			return err
		}
		if err := tx.audit(ctx, append(audit.OfTransition(ctx, before, w), records...)...); err != nil {
			return err
		}
		err = s.updateWork(ctx, tx, &w)
		growth = chargeOf(w).plus(chargeOf(before).negated())
		committed = s.remember(w)
		return err
	})
	if err == nil {
		s.usage.add(w.Account(), growth)
		committed()
	}
	return w, err
}

// remember notes the record that a transaction is storing. The caller calls the result if the transaction commits.
func (s *Store) remember(w work.Work) (committed func()) {
	if !s.isSingle() {
		return func() {}
	}
	return s.latestWork.write(w)
}

// lockOrder keeps other transactions from adding to a provider's order until this one commits. The provider's works
// therefore become visible in order of Seq, and a reader that has seen one work has missed no earlier work.
func lockOrder(ctx context.Context, tx transaction, provider string) error {
	return tx.lock(ctx, "order "+provider)
}

// encode gives a work its Seq, if it asks for one, and returns its record.
func (s *Store) encode(ctx context.Context, tx transaction, w *work.Work) (record string, err error) {
	if w.Seq == work.Enqueue {
		if err := lockOrder(ctx, tx, w.Provider); err != nil {
			return "", err
		}
		if w.Seq, err = tx.nextSeq(ctx); err != nil {
			return "", err
		}
	}
	record, err = s.workCache.encode(*w)
	w.RecordSize = int64(len(record))
	return record, err
}

func insertWork(ctx context.Context, tx transaction, w work.Work, record string) error {
	return tx.exec(ctx, `INSERT INTO work (record, id, key_id, provider, sandbox, seq, open, spooled, due)
		VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)`,
		record, w.ID, w.Key, w.Provider, w.Sandbox, w.Seq, flag(w.Open()), flag(w.Spooled()), w.Due.UnixMilli())
}

func (s *Store) updateWork(ctx context.Context, tx transaction, w *work.Work) error {
	record, err := s.encode(ctx, tx, w)
	if err != nil {
		return err
	}
	return tx.exec(ctx, `UPDATE work SET record = ?, seq = ?, open = ?, spooled = ?, due = ? WHERE id = ?`,
		record, w.Seq, flag(w.Open()), flag(w.Spooled()), w.Due.UnixMilli(), w.ID)
}

// ForgetWork deletes works that have ended.
func (s *Store) ForgetWork(ctx context.Context, ids []string) error {
	return s.transact(ctx, func(ctx context.Context, tx transaction) error {
		// Sorting makes two sweepers lock rows in the same order, so that they cannot deadlock.
		for _, id := range slices.Sorted(slices.Values(ids)) {
			if err := tx.exec(ctx, `DELETE FROM work WHERE id = ? AND open = 0`, id); err != nil {
				return err
			}
		}
		return nil
	})
}

func (s *Store) works(ctx context.Context, q querier, query string, args ...any) ([]work.Work, error) {
	return decoded(ctx, q, s.workCache.decode, query, args...)
}

func (s *Store) work(ctx context.Context, q querier, id string) (work.Work, error) {
	return first(s.works(ctx, q, `SELECT record FROM work WHERE id = ?`+q.forUpdate(), id))
}

// Work returns the work with this id.
func (s *Store) Work(ctx context.Context, id string) (work.Work, error) {
	if w, found := s.latestWork.get(id); found {
		return w, nil
	}
	return s.work(ctx, s, id)
}

// WorkToOffer returns a provider's open work after a place in the order.
func (s *Store) WorkToOffer(ctx context.Context, provider string, afterSeq int64, limit int) ([]work.Work, error) {
	isEmpty := func(page []work.Work) bool { return len(page) == 0 }
	key := cacheKey{"work to offer", provider, afterSeq}
	return cachedIn(s, &s.offerCache, key, isEmpty, func() ([]work.Work, error) {
		return s.works(ctx, s, `SELECT record FROM work WHERE open = 1 AND provider = ? AND seq > ? ORDER BY seq`+limitClause,
			provider, afterSeq, limit)
	})
}

// WorkDue returns work that the sweeper should look at.
func (s *Store) WorkDue(ctx context.Context, now time.Time, limit int) ([]work.Work, error) {
	return s.works(ctx, s, `SELECT record FROM work WHERE due <= ? ORDER BY due`+limitClause, now.UnixMilli(), limit)
}

// EachSpooled calls do, in order of id, for each work that may have a blob in the spool.
func (s *Store) EachSpooled(ctx context.Context, do func(work.Work) error) error {
	for after := ""; ; {
		page, err := s.works(ctx, s, `SELECT record FROM work WHERE spooled = 1 AND id > ? ORDER BY id LIMIT 100`, after)
		if err != nil || len(page) == 0 {
			return err
		}
		for _, w := range page {
			if err := do(w); err != nil {
				return err
			}
			after = w.ID
		}
	}
}

// SpooledOf returns a provider's work that may have a blob in the spool, in order of id, starting after the given id.
// That includes all of its open commands.
func (s *Store) SpooledOf(
	ctx context.Context, provider string, owners Owners, after string, limit int,
) ([]work.Work, error) {
	// The expression keeps SQLite from using work_by_key, and so from visiting every receipt.
	where := conditions{}.and(`spooled = 1 AND id > ? AND provider = ?`, after, provider).ownedBy(`key_id || ''`, owners)
	statement := `SELECT record FROM work` + where.String() + ` ORDER BY id` + limitClause
	return s.works(ctx, s, statement, append(where.args, limit)...)
}

// WorkUnfinished returns the ids of a key's work that is open, has a blob in the spool, or has a bundle. If key is "", it
// returns those of all keys.
func (s *Store) WorkUnfinished(ctx context.Context, key string) ([]string, error) {
	return column[string](ctx, s, `SELECT id FROM work WHERE open = 1 AND ?1 IN ('', key_id)
		UNION SELECT id FROM work WHERE spooled = 1 AND ?1 IN ('', key_id)
		UNION SELECT id FROM bundles WHERE ?1 IN ('', key_id)`, key)
}

// MakeDue makes the sweeper look at a provider's open work in its next pass. If provider is "", that applies to all
// open work. If MakeDue fails, [Store.RetryMakeDue] repeats it.
func (s *Store) MakeDue(ctx context.Context, provider string) error {
	err := s.transact(ctx, func(ctx context.Context, tx transaction) error {
		// Without the lock, two of these updates could deadlock on each other's rows.
		if err := tx.lock(ctx, "due"); err != nil {
			return err
		}
		if provider == "" {
			return tx.exec(ctx, `UPDATE work SET due = 0 WHERE open = 1`)
		}
		return tx.exec(ctx, `UPDATE work SET due = 0 WHERE open = 1 AND provider = ?`, provider)
	})
	if err != nil {
		s.makeDueFailed.Store(true)
	}
	return err
}

// RetryMakeDue makes all open work due, if a call of MakeDue has failed since it last did.
func (s *Store) RetryMakeDue(ctx context.Context) error {
	if !s.makeDueFailed.Swap(false) {
		return nil
	}
	return s.MakeDue(ctx, "")
}

// KeysWithOrderedWork returns the keys that have open work in a provider's order, each with its latest place there.
func (s *Store) KeysWithOrderedWork(ctx context.Context) ([]KeyWithWork, error) {
	var keys []KeyWithWork
	// Grouping by the bare column would make SQLite walk work_by_key, and so visit every receipt.
	err := s.query(ctx, func(rows *sql.Rows) error {
		var key KeyWithWork
		var record sql.RawBytes
		if err := rows.Scan(&record, &key.LastSeq); err != nil {
			return err
		}
		err := json.Unmarshal(record, &key.Key)
		keys = append(keys, key)
		return err
	}, `SELECT keys.record, busy.last FROM keys
		JOIN (SELECT key_id || '' AS id, max(seq) AS last FROM work WHERE open = 1 AND seq > 0 GROUP BY 1) busy
		USING (id)`)
	return keys, err
}

// KeyWithWork is a key that has open work.
type KeyWithWork struct {
	Key
	LastSeq int64
}
