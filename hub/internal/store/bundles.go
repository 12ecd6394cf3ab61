package store

import (
	"cmp"
	"context"
	"errors"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/work"
)

// A bundle's record is that of the work which made it. The tables bundles and placements are only indexes of those
// records, and change in the same transactions.

// ErrBundleGone says that a new work would place a bundle that has been removed.
var ErrBundleGone = errors.New("the bundle is gone")

// indexBundle adds a new work to the indexes, if it makes or places a bundle.
func (s *Store) indexBundle(ctx context.Context, tx transaction, w work.Work) error {
	switch {
	case w.Bundle != nil:
		if err := s.checkNewBundle(ctx, tx, w); err != nil {
			return err
		}
		return tx.exec(ctx, `INSERT INTO bundles (id, key_id, name) VALUES (?, ?, ?)`, w.ID, w.Key, w.Bundle.Name)
	case w.Input != nil:
		// This locks the bundle's row, so a removal either comes first or sees the new placement.
		source, err := s.work(ctx, tx, w.Input.Bundle)
		if errors.Is(err, ErrNotFound) || err == nil && !source.HasBundle() {
			return ErrBundleGone
		}
		if err != nil {
			return err
		}
		return tx.exec(ctx, `INSERT INTO placements (id, bundle_id) VALUES (?, ?)`, w.ID, w.Input.Bundle)
	}
	return nil
}

// checkNewBundle refuses a bundle whose name is taken, or whose key has too many.
func (s *Store) checkNewBundle(ctx context.Context, tx transaction, w work.Work) error {
	if err := tx.lock(ctx, "bundles "+w.Key); err != nil {
		return err
	}
	if name := w.Bundle.Name; name != "" {
		ids, err := column[string](ctx, tx, `SELECT id FROM bundles WHERE key_id = ? AND name = ?`, w.Key, name)
		if err != nil {
			return err
		}
		if len(ids) > 0 {
			return copywork.Errorf(copywork.NameTaken, "this key's bundle %s already has the name %s", ids[0], name).
				WithRemedy("Choose another name, or remove that bundle with `sluice bundle rm`. " +
					"If it is still being made, end that with `sluice work cancel " + ids[0] + "`.")
		}
	}
	if s.limits == nil {
		return nil
	}
	var count int
	err := tx.query(ctx, into(&count), `SELECT count(*) FROM bundles WHERE key_id = ?`, w.Key)
	if err == nil && count >= s.limits.Bundles {
		return copywork.Errorf(copywork.LimitExceeded, "this key has %d bundles, which is its limit (max_bundles)", count).
			WithRemedy("Remove some with `sluice bundle rm`, or raise max_bundles under [limits] in hub.toml.")
	}
	return err
}

// unindexBundle takes a changed work out of the indexes in which it no longer belongs.
func unindexBundle(ctx context.Context, tx transaction, before, after work.Work) error {
	switch {
	case before.ClaimsBundle() && !after.ClaimsBundle():
		return tx.exec(ctx, `DELETE FROM bundles WHERE id = ?`, after.ID)
	case after.Input != nil && before.Open() && !after.Open():
		return tx.exec(ctx, `DELETE FROM placements WHERE id = ?`, after.ID)
	}
	return nil
}

// BundleNamed returns the work that has, or is making, a key's bundle of this name.
func (s *Store) BundleNamed(ctx context.Context, key, name string) (work.Work, error) {
	const query = `SELECT record FROM bundles JOIN work USING (id) WHERE bundles.key_id = ? AND name = ?`
	return first(s.works(ctx, s, query, key, name))
}

// BundlesBefore returns the works that have a key's complete bundles, newest first, starting below the id before.
// If key is "", it returns those of all keys. If before is "", it starts at the newest.
func (s *Store) BundlesBefore(ctx context.Context, key, before string, limit int) ([]work.Work, error) {
	const query = `SELECT record FROM bundles JOIN work USING (id) WHERE open = 0 AND bundles.id < ?`
	const order = ` ORDER BY bundles.id DESC` + limitClause
	before = cmp.Or(before, "~")
	if key == "" {
		return s.works(ctx, s, query+order, before, limit)
	}
	return s.works(ctx, s, query+` AND bundles.key_id = ?`+order, before, key, limit)
}

// BundleInUse reports whether an open work places the bundle.
func (s *Store) BundleInUse(ctx context.Context, id string) (bool, error) {
	ids, err := column[string](ctx, s, `SELECT id FROM placements WHERE bundle_id = ? LIMIT 1`, id)
	return len(ids) > 0, err
}

// KeysWithBundles returns the keys that have a bundle or are making one.
func (s *Store) KeysWithBundles(ctx context.Context) ([]Key, error) {
	return all[Key](ctx, s, `SELECT record FROM keys WHERE EXISTS (SELECT 1 FROM bundles WHERE key_id = keys.id)`)
}
