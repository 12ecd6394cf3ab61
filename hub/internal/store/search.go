package store

import (
	"context"
	"database/sql"
	"regexp"
	"slices"
	"strings"
)

// This file has what the filtered lists of work and of audit records share.

// searcher is a querier for the statements that may read a whole table.
type searcher struct{ *Store }

func (s searcher) query(ctx context.Context, scan func(*sql.Rows) error, statement string, args ...any) error {
	select {
	case s.searches <- struct{}{}:
		defer func() { <-s.searches }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	return s.search(ctx, scan, statement, args...)
}

// conditions is a WHERE clause, with the values of its parameters.
type conditions struct {
	terms []string
	args  []any
}

// and returns c with one more term.
func (c conditions) and(term string, args ...any) conditions {
	return conditions{append(slices.Clip(c.terms), term), append(slices.Clip(c.args), args...)}
}

// andIfSet is and for a term with one parameter. It leaves the term out if the value is "".
func (c conditions) andIfSet(term, value string) conditions {
	if value == "" {
		return c
	}
	return c.and(term, value)
}

func (c conditions) String() string { return " WHERE " + strings.Join(c.terms, " AND ") }

// Owners chooses records by the key that they belong to. The zero value chooses those of all keys.
type Owners struct {
	Key string
	// Descendants adds the keys that Key has made, those that they have made, and so on.
	Descendants bool
}

// selectFamily selects the id that is its parameter, and the ids of that key's descendants.
const selectFamily = `WITH RECURSIVE family (id) AS (
	SELECT id FROM keys WHERE id = ? UNION ALL SELECT keys.id FROM keys JOIN family ON keys.creator = family.id
) SELECT id FROM family`

// ownedBy returns c with the term that chooses owners, whose ids are in the given column.
func (c conditions) ownedBy(column string, owners Owners) conditions {
	if owners.Descendants {
		return c.and(column+` IN (`+selectFamily+`)`, owners.Key)
	}
	return c.andIfSet(column+` = ?`, owners.Key)
}

var globWildcard = regexp.MustCompile(`\*|\?|\[[^]]*]`)

// ReplaceWildcards returns glob with text in place of each star, question mark and character class.
func ReplaceWildcards(glob, text string) string {
	return globWildcard.ReplaceAllLiteralString(glob, text)
}

// likeGlob returns a LIKE pattern that matches every name which a glob matches, and perhaps others.
func likeGlob(glob string) string { return ReplaceWildcards(glob, "%") }
