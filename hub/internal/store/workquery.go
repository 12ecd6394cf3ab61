package store

import (
	"cmp"
	"context"
	"encoding/json"
	"strings"

	"example.com/sluice/hub/internal/work"
)

// WorkQuery chooses works. A field that is zero chooses all.
type WorkQuery struct {
	Owners Owners
	// Key narrows Owners to one key.
	Key      string
	Provider string
	Open     bool

	// The store may return works that the remaining fields do not match.
	SandboxGlob     string
	Kind, RequestID string
	// FinalState is the state in which the work has ended.
	FinalState string
}

// WorkBefore returns works, newest first, starting below the id before. If before is "", it starts at the newest.
func (s *Store) WorkBefore(ctx context.Context, q WorkQuery, before string, limit int) ([]work.Work, error) {
	id, key := `id`, `key_id`
	var where conditions
	var from querier = s
	if q.Open {
		// Open works are few. These expressions keep SQLite from using any index but theirs.
		id, key = `id || ''`, `key_id || ''`
		where = where.and(`open = 1`)
	} else if q != (WorkQuery{Owners: Owners{Key: q.Owners.Key}}) {
		from = searcher{s}
	}
	where = where.
		and(id+` < ?`, cmp.Or(before, "~")).
		ownedBy(key, q.Owners).
		andIfSet(key+` = ?`, q.Key).
		andIfSet(`provider = ?`, q.Provider).
		andIfSet(`sandbox LIKE ?`, likeGlob(q.SandboxGlob)).
		andIfSet(`record LIKE ?`, likeField("kind", q.Kind)).
		andIfSet(`record LIKE ?`, likeField("state", q.FinalState)).
		andIfSet(`record LIKE ?`, likeField("request_id", q.RequestID))
	statement := `SELECT record FROM work` + where.String() + ` ORDER BY ` + id + ` DESC` + limitClause
	return s.works(ctx, from, statement, append(where.args, limit)...)
}

// likeField returns a LIKE pattern that matches every JSON record with the given field, and perhaps others. It returns
// "" if the value is "".
func likeField(name, value string) string {
	if value == "" {
		return ""
	}
	quoted, _ := json.Marshal(value) // A string always marshals.
	// Only PostgreSQL takes a backslash for an escape, so the pattern has a wildcard in its place.
	return `%"` + name + `":` + strings.ReplaceAll(string(quoted), `\`, "_") + `%`
}
