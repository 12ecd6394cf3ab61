package store

import (
	"cmp"
	"context"
	"database/sql"
	"math"
	"slices"
	"strings"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/audit"
)

// AuditQuery chooses audit records. A field that is zero chooses all.
type AuditQuery struct {
	Owners Owners
	// Key narrows Owners to one key.
	Key   string
	Event string
	// Path chooses the records that cover this path, or something below it.
	Path *copywork.Path
	// SandboxGlob is a glob on the sandbox's name. The store may return records that it does not match.
	SandboxGlob string
	// Since is included, and Until is not.
	Since, Until time.Time
}

// AuditRow is a stored audit record.
type AuditRow struct {
	ID, Key, Sandbox, Provider string
	// JSON is the record as the audit log has it.
	JSON []byte
}

func (q AuditQuery) conditions(before string) conditions {
	before = cmp.Or(before, "~")
	if !q.Until.IsZero() {
		before = min(before, audit.FirstID(q.Until))
	}
	return conditions{}.
		and(`id < ?`, before).
		andIfSet(`id >= ?`, audit.FirstID(q.Since)).
		ownedBy(`key_id`, q.Owners).
		andIfSet(`key_id = ?`, q.Key).
		andIfSet(`event = ?`, q.Event).
		andIfSet(`sandbox LIKE ?`, likeGlob(q.SandboxGlob))
}

// AuditBefore returns up to limit audit records, newest first, starting below the id before. If before is "", it starts
// at the newest. more says whether there may be older records that match.
func (s *Store) AuditBefore(
	ctx context.Context, q AuditQuery, before string, limit int,
) (rows []AuditRow, more bool, err error) {
	branches, err := s.auditBranches(ctx, q, before)
	if err != nil {
		return nil, false, err
	}
	// A branch that has filled its limit may have further ids, which those of the other branches must not pass.
	var ids []string
	var oldestSure string
	for _, branch := range branches {
		statement := `SELECT id FROM ` + branch.rows + branch.where.String() + ` ORDER BY id DESC` + limitClause
		args := slices.Concat(branch.rowsArgs, branch.where.args, []any{limit})
		found, err := column[string](ctx, searcher{s}, statement, args...)
		if err != nil {
			return nil, false, err
		}
		if len(found) == limit {
			oldestSure = max(oldestSure, found[limit-1])
		}
		ids = append(ids, found...)
	}
	ids = slices.DeleteFunc(ids, func(id string) bool { return id < oldestSure })
	slices.SortFunc(ids, func(a, b string) int { return strings.Compare(b, a) })
	ids = slices.Compact(ids)
	rows, err = s.auditRows(ctx, ids[:min(len(ids), limit)])
	return rows, oldestSure != "" || len(ids) > limit, err
}

// auditBranch is a part of a query that an index can answer quickly.
type auditBranch struct {
	// rows is the table or a subquery, and rowsArgs has the values of its parameters.
	rows     string
	rowsArgs []any
	where    conditions
}

// auditBranches splits a query into branches. Each is written so that its plan does not depend on the engine's
// statistics, which SQLite lacks, and which in PostgreSQL lag behind a burst of records.
func (s *Store) auditBranches(ctx context.Context, q AuditQuery, before string) (branches []auditBranch, err error) {
	where := q.conditions(before)
	if q.Path == nil {
		return q.newestFirst(where), nil
	}
	for _, cover := range audit.Above(*q.Path) {
		branches = append(branches, auditBranch{rows: "audit", where: where.and(`cover = ?`, string(cover))})
	}
	// The index of covers does not give the records inside the path in order of time, so they all have to be sorted. If
	// they are many, it is quicker to go through the newest records.
	const many = 20_000
	first, end := audit.Inside(*q.Path)
	var count int
	err = searcher{s}.query(ctx, into(&count), `SELECT count(*) FROM `+coversInRange, string(first), string(end), many)
	if count < many {
		all := []any{string(first), string(end), int64(math.MaxInt32)}
		return append(branches, auditBranch{rows: coversInRange, rowsArgs: all, where: where}), err
	}
	// Neither engine uses an index for a CASE, and PostgreSQL expects it to be true of half the rows.
	where = where.and(`CASE WHEN cover >= ? AND cover < ? THEN TRUE END`, string(first), string(end))
	return append(branches, q.newestFirst(where)...), err
}

// coversInRange is a subquery that reads the index of covers. Its limit keeps the engines from merging it into the outer
// query, for which they might choose another index.
const coversInRange = `(SELECT id, event, key_id, sandbox FROM audit WHERE cover >= ? AND cover < ?` +
	limitClause + `) AS inside`

// newestFirst returns branches that go through the records from the newest: those of q's key, if it has one.
func (q AuditQuery) newestFirst(where conditions) (branches []auditBranch) {
	if q.Key == "" && q.Owners.Key == "" {
		return []auditBranch{{rows: "audit", where: where}}
	}
	for _, class := range audit.Classes() {
		branches = append(branches, auditBranch{rows: "audit", where: where.and(`class = ?`, int64(class))})
	}
	return branches
}

// auditRows returns the records that have the given ids, newest first. The ids must be in that order.
func (s *Store) auditRows(ctx context.Context, ids []string) (found []AuditRow, err error) {
	scan := func(rows *sql.Rows) error {
		var row AuditRow
		err := rows.Scan(&row.ID, &row.Key, &row.Sandbox, &row.Provider, &row.JSON)
		found = append(found, row)
		return err
	}
	for chunk := range slices.Chunk(ids, rowsPerStatement) {
		args := make([]any, len(chunk))
		for i, id := range chunk {
			args[i] = id
		}
		err := s.query(ctx, scan, `SELECT id, key_id, sandbox, provider, record FROM audit
			WHERE part = 0 AND id IN `+placeholders(len(chunk))+` ORDER BY id DESC`, args...)
		if err != nil {
			return nil, err
		}
	}
	return found, nil
}

// UsageRow adds up the works that one key has had in one sandbox.
type UsageRow struct {
	Key, Sandbox, Provider string
	audit.Usage
}

// EachUsage calls add for the works in the audit records that q chooses. It does not look at q.Path. add must not use
// the store.
func (s *Store) EachUsage(ctx context.Context, q AuditQuery, add func(UsageRow)) error {
	where := q.conditions("").and(`calls > 0`)
	return searcher{s}.query(ctx, func(rows *sql.Rows) error {
		var row UsageRow
		err := rows.Scan(&row.Key, &row.Sandbox, &row.Provider, &row.Calls, &row.Failures, &row.BytesIn, &row.BytesOut)
		add(row)
		return err
	}, `SELECT key_id, sandbox, provider, count(*), CAST(sum(failures) AS BIGINT), CAST(sum(bytes_in) AS BIGINT),
		CAST(sum(bytes_out) AS BIGINT) FROM audit`+where.String()+` GROUP BY key_id, sandbox, provider`, where.args...)
}
