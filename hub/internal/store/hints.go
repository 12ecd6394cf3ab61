package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// A hint says that a provider has reported a sandbox of some name. It may be out of date. The hints of a provider that
// has left its pool stay until the provider reports again or is removed, and no lookup finds them.

// HintedProviders returns the providers of a pool that have reported a sandbox of this name.
func (s *Store) HintedProviders(ctx context.Context, pool, sandbox string) ([]Provider, error) {
	// Given a join, PostgreSQL visits every provider for as long as it has no statistics of the hints.
	return all[Provider](ctx, s, `SELECT (SELECT record FROM providers WHERE id = hints.provider) FROM hints
		WHERE sandbox = ? AND (SELECT pool FROM providers WHERE id = hints.provider) = ? ORDER BY provider`, sandbox, pool)
}

// SetHints makes a provider's hints those of the given sandboxes, and returns how many it has added or dropped. It
// writes only the differences, in short transactions that do not hold up other writers.
func (s *Store) SetHints(ctx context.Context, provider string, sandboxes []string) (changed int, err error) {
	stored, err := column[string](ctx, s, `SELECT sandbox FROM hints WHERE provider = ?`, provider)
	if err != nil {
		return 0, err
	}
	// Dropping comes first, so that a provider stays within its limit even if its link ends in between.
	dropped := difference(stored, sandboxes)
	if err := s.changeHints(ctx, provider, dropped, dropHints); err != nil {
		return 0, err
	}
	added := difference(sandboxes, stored)
	err = s.changeHints(ctx, provider, added, addHints)
	return len(dropped) + len(added), err
}

// difference returns the names that are in all and not in except.
func difference(all, except []string) []string {
	excepted := make(map[string]bool, len(except))
	for _, name := range except {
		excepted[name] = true
	}
	return slices.DeleteFunc(slices.Clone(all), func(name string) bool { return excepted[name] })
}

// hintBatch is how many hints one transaction changes.
const hintBatch = 128

// These statements take a provider, and then hintBatch sandboxes.
var (
	addHints  = `INSERT INTO hints (provider, sandbox) VALUES ` + forEachInBatch("(?1, ?%d)") + ` ON CONFLICT DO NOTHING`
	dropHints = `DELETE FROM hints WHERE provider = ?1 AND sandbox IN (` + forEachInBatch("?%d") + `)`
)

// forEachInBatch returns a list that has format once for the number of each sandbox's parameter.
func forEachInBatch(format string) string {
	items := make([]string, hintBatch)
	for i := range items {
		items[i] = fmt.Sprintf(format, i+2)
	}
	return strings.Join(items, ", ")
}

// changeHints runs addHints or dropHints for any number of sandboxes.
func (s *Store) changeHints(ctx context.Context, provider string, sandboxes []string, statement string) error {
	for batch := range slices.Chunk(sandboxes, hintBatch) {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		// A short batch repeats its last name, so that the engines need to compile only one form of the statement.
		args := []any{provider}
		for i := range hintBatch {
			args = append(args, batch[min(i, len(batch)-1)])
		}
		err := s.transact(ctx, func(ctx context.Context, tx transaction) error {
			// The lock on the provider's row keeps a removal from leaving hints behind.
			_, err := one[Provider](ctx, tx, selectProvider+tx.forUpdate(), provider)
			if errors.Is(err, ErrNotFound) {
				return ErrUnchanged
			}
			if err != nil {
				return err
			}
			return tx.exec(ctx, statement, args...)
		})
		if err != nil {
			return err
		}
	}
	return nil
}
