package store

import (
	"context"
	"encoding/json"

	"example.com/sluice/hub/internal/work"
)

// AddLiveReceipts stores live reads that have ended. If the disk is at its floor, the error is a [Refusal].
// It is safe to repeat.
func (s *Store) AddLiveReceipts(ctx context.Context, reads []work.Work) error {
	records := make([]string, len(reads))
	var size int64
	for i, w := range reads {
		record, err := json.Marshal(w)
		if err != nil {
			return err
		}
		records[i] = string(record)
		size += int64(len(record)) + rowOverhead
	}
	return s.transact(ctx, func(ctx context.Context, tx transaction) error {
		if err := s.checkRoom(ctx, tx, size); err != nil {
			return err
		}
		for i, w := range reads {
			err := tx.exec(ctx, `INSERT INTO work (record, id, key_id, provider, sandbox, seq, open, spooled, due)
				VALUES (?, ?, ?, ?, ?, -2, 0, 0, ?) ON CONFLICT (id) DO NOTHING`,
				records[i], w.ID, w.Key, w.Provider, w.Sandbox, w.Due.UnixMilli())
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// TrimLiveReceipts deletes a key's receipts of live reads, except for the newest keep. It takes a few at a time, so
// that other transactions need not wait for long.
func (s *Store) TrimLiveReceipts(ctx context.Context, key string, keep int) error {
	const batch = 500
	// The value of work.Live is written out, since a parameter would keep the engines from using the partial index.
	newest, err := column[string](ctx, s, `SELECT id FROM work WHERE seq = -2 AND key_id = ?
		ORDER BY id DESC LIMIT 1 OFFSET CAST(? AS BIGINT)`, key, keep)
	if err != nil || len(newest) == 0 {
		return err
	}
	for {
		ids, err := column[string](ctx, s, `SELECT id FROM work WHERE seq = -2 AND key_id = ? AND id <= ?
			ORDER BY id`+limitClause, key, newest[0], batch)
		if err != nil || len(ids) == 0 {
			return err
		}
		err = s.change(ctx, `DELETE FROM work WHERE seq = -2 AND key_id = ? AND id <= ?`, key, ids[len(ids)-1])
		if err != nil {
			return err
		}
	}
}
