package store

import (
	"context"
	"database/sql"
	"time"
)

// Visit says that a caller is waiting on a subject, such as a work, or was waiting on it.
type Visit struct {
	Subject string
	Present bool
	// Until is when the caller left. While the caller is present, Until is the end of a lease.
	Until time.Time
}

// RecordVisits records visits to this replica.
func (p *Peers) RecordVisits(ctx context.Context, visits []Visit) error {
	subjects := make([]string, len(visits))
	until := make([]int64, len(visits))
	present := make([]bool, len(visits))
	for i, v := range visits {
		subjects[i] = v.Subject
		until[i] = v.Until.UnixMilli()
		present[i] = v.Present
	}
	return p.store.change(ctx, `INSERT INTO visits (replica, subject, until, present)
		SELECT ?, * FROM unnest(?::text[], ?::bigint[], ?::boolean[])
		ON CONFLICT (subject, replica) DO UPDATE SET until = excluded.until, present = excluded.present`,
		p.ID, subjects, until, present)
}

// Visits returns the visits that subjects have had on the other replicas.
func (p *Peers) Visits(ctx context.Context, subjects []string) (visits []Visit, err error) {
	err = p.store.query(ctx, func(rows *sql.Rows) error {
		var v Visit
		var until int64
		err := rows.Scan(&v.Subject, &v.Present, &until)
		v.Until = time.UnixMilli(until).UTC()
		visits = append(visits, v)
		return err
	}, `SELECT subject, present, until FROM visits WHERE subject = ANY(?) AND replica <> ?`, subjects, p.ID)
	return visits, err
}

// ForgetVisits drops the visits that ended before a time.
func (p *Peers) ForgetVisits(ctx context.Context, before time.Time) error {
	return p.store.change(ctx, `DELETE FROM visits
		WHERE ctid IN (SELECT ctid FROM visits WHERE until < ? FOR UPDATE SKIP LOCKED)`, before.UnixMilli())
}
