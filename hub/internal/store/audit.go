package store

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"strings"
	"time"

	"example.com/sluice/hub/internal/audit"
)

// This file adds and deletes audit records. auditquery.go finds them.

const auditColumns = `id, part, event, class, key_id, sandbox, provider, cover,
	calls, failures, bytes_in, bytes_out, record`

// OnAudit makes the store call committed for each audit record that it has stored together with a change. Call it
// before any concurrent use.
func (s *Store) OnAudit(committed func(*audit.Record)) { s.onAudit = committed }

// audit stores the records of the change that the transaction makes.
func (tx transaction) audit(ctx context.Context, records ...*audit.Record) error {
	*tx.audited = append(*tx.audited, records...)
	return insertAudit(ctx, tx, records)
}

func (s *Store) auditCommitted(records []*audit.Record) {
	s.countForTrimming(records)
	if s.onAudit == nil {
		return
	}
	for _, record := range records {
		s.onAudit(record)
	}
}

// Audit stores the record of a change that was made outside the store.
func (s *Store) Audit(ctx context.Context, record *audit.Record) error {
	return s.transactOnWork(ctx, func(ctx context.Context, tx transaction) error { return tx.audit(ctx, record) })
}

// AddAuditBatch stores records that the audit log has already. If the disk is at its floor, the error is a [Refusal].
// It is safe to repeat.
func (s *Store) AddAuditBatch(ctx context.Context, records []*audit.Record) error {
	var size int64
	for _, record := range records {
		size += int64(len(record.Line())) + rowOverhead
	}
	err := s.transactOnWork(ctx, func(ctx context.Context, tx transaction) error {
		if err := s.checkRoom(ctx, tx, size); err != nil {
			return err
		}
		return insertAudit(ctx, tx, records)
	})
	if err == nil {
		s.countForTrimming(records)
	}
	return err
}

func insertAudit(ctx context.Context, tx transaction, records []*audit.Record) error {
	var rows [][]any
	for _, r := range records {
		covers := r.Covers
		if len(covers) == 0 {
			covers = []audit.Cover{""}
		}
		line := strings.TrimSuffix(string(r.Line()), "\n")
		usage := r.Usage
		for part, cover := range covers {
			rows = append(rows, []any{
				r.ID, int64(part), r.Event.String(), int64(r.Class), r.Actor.Key, r.Sandbox, r.Provider, string(cover),
				usage.Calls, usage.Failures, usage.BytesIn, usage.BytesOut, line,
			})
			line = ""
			usage = audit.Usage{}
		}
	}
	return insertUnlessPresent(ctx, tx, `audit (`+auditColumns+`)`, rows)
}

// auditGroup is the records of one class that one key has. The key is "" for those that name none.
type auditGroup struct {
	key   string
	class audit.Class
}

func (s *Store) countForTrimming(records []*audit.Record) {
	for _, record := range records {
		s.untrimmedAudit.Add(auditGroup{record.Actor.Key, record.Class})
	}
}

// AuditRetention says which audit records the store keeps.
type AuditRetention struct {
	Age time.Duration
	// Count is how many records of each class a key keeps.
	Count int
}

// TrimAudit deletes the audit records that are too old, and the oldest of each group that has too many. Counting a
// group takes time, so unless all is set, it waits until a group has grown by a tenth of its limit.
func (s *Store) TrimAudit(ctx context.Context, keep AuditRetention, all bool) error {
	err := s.deleteAudit(ctx, conditions{}, audit.FirstID(time.Now().Add(-keep.Age)))
	groups := s.untrimmedAudit.Take(keep.Count / 10)
	if all {
		groups = nil
		err = errors.Join(err, searcher{s}.query(ctx, func(rows *sql.Rows) error {
			var group auditGroup
			err := rows.Scan(&group.key, &group.class)
			groups = append(groups, group)
			return err
		}, `SELECT key_id, class FROM audit GROUP BY key_id, class HAVING count(*) > ?`, keep.Count))
	}
	for _, group := range groups {
		err = errors.Join(err, s.trimAuditGroup(ctx, group, keep.Count))
	}
	return err
}

func (s *Store) trimAuditGroup(ctx context.Context, group auditGroup, keep int) error {
	where := conditions{}.and(`key_id = ?`, group.key).and(`class = ?`, int64(group.class))
	oldestKept, err := column[string](ctx, searcher{s},
		`SELECT id FROM audit`+where.String()+` ORDER BY id DESC LIMIT 1 OFFSET CAST(? AS BIGINT)`,
		append(slices.Clip(where.args), keep-1)...)
	if err != nil || len(oldestKept) == 0 {
		return err
	}
	return s.deleteAudit(ctx, where, oldestKept[0])
}

// deleteAudit deletes the matching records whose ids sort below before. It takes a few at a time, so that other
// transactions need not wait for long.
func (s *Store) deleteAudit(ctx context.Context, where conditions, before string) error {
	const batch = 500
	older := where.and(`id < ?`, before)
	for ctx.Err() == nil {
		ids, err := column[string](ctx, s, `SELECT id FROM audit`+older.String()+` ORDER BY id`+limitClause,
			append(slices.Clip(older.args), batch)...)
		if err != nil || len(ids) == 0 {
			return err
		}
		oldest := where.and(`id <= ?`, ids[len(ids)-1])
		err = s.transactOnWork(ctx, func(ctx context.Context, tx transaction) error {
			// Without the lock, two replicas could deadlock on each other's rows.
			if err := tx.lock(ctx, "trim audit"); err != nil {
				return err
			}
			return tx.exec(ctx, `DELETE FROM audit`+oldest.String(), oldest.args...)
		})
		if err != nil {
			return err
		}
	}
	return nil
}
