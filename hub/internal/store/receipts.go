package store

import (
	"context"
	"encoding/json"
	"errors"

	"example.com/sluice/hub/internal/work"
)

// AddLiveReceipts stores live reads that have ended. If the disk is at its floor, the error is a [Refusal].
// It is safe to repeat.
func (s *Store) AddLiveReceipts(ctx context.Context, reads []work.Work) error {
	rows := make([][]any, len(reads))
	var size int64
	for i, w := range reads {
		record, err := json.Marshal(w)
		if err != nil {
			return err
		}
		rows[i] = []any{string(record), w.ID, w.Key, w.Provider, w.Sandbox, w.Due.UnixMilli(), w.Seq, 0, 0}
		size += int64(len(record)) + rowOverhead
	}
	err := s.transactOnWork(ctx, func(ctx context.Context, tx transaction) error {
		if err := s.checkRoom(ctx, tx, size); err != nil {
			return err
		}
		return insertUnlessPresent(ctx, tx, `work (record, id, key_id, provider, sandbox, due, seq, open, spooled)`, rows)
	})
	if err != nil {
		return err
	}
	for _, w := range reads {
		s.untrimmedReceipts.Add(w.Key)
	}
	return nil
}

// These statements write out the value of work.Live, since a parameter would keep the engines from using the partial
// index work_live.
const (
	selectNewestToTrim = `SELECT id FROM work WHERE seq = -2 AND key_id = ?
		ORDER BY id DESC LIMIT 1 OFFSET CAST(? AS BIGINT)`
	selectOldestToTrim = `SELECT id FROM work WHERE seq = -2 AND key_id = ? AND id <= ? ORDER BY id` + limitClause
	deleteTrimmed      = `DELETE FROM work WHERE seq = -2 AND key_id = ? AND id <= ?`
)

// TrimLiveReceipts deletes the receipts of live reads, except for the newest keep of each key. It looks only at the keys
// for which this process has added receipts. Finding a key's oldest receipts takes time, so unless all is set, it waits
// until a key has gained a tenth of its limit.
func (s *Store) TrimLiveReceipts(ctx context.Context, keep int, all bool) (err error) {
	least := keep / 10
	if all {
		least = 0
	}
	for _, key := range s.untrimmedReceipts.Take(least) {
		err = errors.Join(err, s.trimReceiptsOf(ctx, key, keep))
	}
	return err
}

// trimReceiptsOf deletes a few receipts at a time, so that other transactions need not wait for long.
func (s *Store) trimReceiptsOf(ctx context.Context, key string, keep int) error {
	const batch = 500
	newest, err := column[string](ctx, s, selectNewestToTrim, key, keep)
	if err != nil || len(newest) == 0 {
		return err
	}
	for {
		ids, err := column[string](ctx, s, selectOldestToTrim, key, newest[0], batch)
		if err != nil || len(ids) == 0 {
			return err
		}
		if err := s.change(ctx, deleteTrimmed, key, ids[len(ids)-1]); err != nil {
			return err
		}
	}
}
