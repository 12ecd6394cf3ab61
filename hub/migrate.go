package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sync/errgroup"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/spool"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/hub/internal/work"
	"example.com/sluice/internal/config"
	"example.com/sluice/internal/durable"
	"example.com/sluice/internal/secret"
)

// Migrated describes what Migrate has done.
type Migrated struct {
	// Already says that an earlier run had finished, and this one changed nothing.
	Already bool  `json:"already"`
	Blobs   int   `json:"blobs"`
	Bytes   int64 `json:"bytes"`
	// Damaged lists the works whose blobs were damaged before. They fail when those are read.
	Damaged []string `json:"damaged,omitempty"`
}

// Migrate moves a single hub, which must be stopped, to the store and the spool that cfg names. Hosts, keys, tickets,
// open work, bundles and kept outputs all stay valid. An interrupted run can be repeated. The old store is kept as
// hub.db.migrated.
func Migrate(ctx context.Context, cfg Config) (m Migrated, err error) {
	if cfg, err = cfg.prepare(); err != nil {
		return m, err
	}
	if !cfg.isReplica() {
		return m, config.Invalid("store and spool", "they are not set, and must say where the hub is to move")
	}
	unlock, err := durable.Lock(cfg.StateDir, "hub")
	if errors.Is(err, copywork.Conflict) {
		return m, copywork.AsError(err).WithRemedy("Stop the hub first.")
	} else if err != nil {
		return m, err
	}
	defer unlock()
	db, err := store.OpenPostgres(ctx, cfg.Store)
	if err != nil {
		return m, err
	}
	defer db.Close()
	source := cfg.path(storeFile)
	if !exists(source) {
		source = cfg.path(migratedFile) // An earlier run has already renamed the store.
	}
	home, err := db.ChangeHome(ctx, func(h *store.Home) error { return cfg.claimHome(h, source) })
	if err != nil || home.Ready {
		return Migrated{Already: err == nil}, err
	}
	err = withStore(ctx, source, func(old *store.Store) (err error) {
		m, err = cfg.move(ctx, db, old)
		return err
	})
	// The single hub's store is renamed before the replicas' is marked ready, so that the two can never both serve.
	if err == nil {
		err = os.Rename(source, cfg.path(migratedFile))
	}
	if err == nil {
		err = durable.SyncDir(cfg.StateDir)
	}
	if err == nil {
		_, err = db.ChangeHome(ctx, func(h *store.Home) error {
			h.Ready = true
			return nil
		})
	}
	if errors.Is(err, copywork.HubUnreachable) { // the operator may see the cause
		err = copywork.Errorf(copywork.HubUnreachable, "%v", err).
			WithRemedy(cmp.Or(copywork.AsError(err).Remedy, "Try again.") + " The command is safe to repeat.")
	}
	return m, err
}

// claimHome marks a database as this hub's, unless it already holds a hub.
func (c Config) claimHome(h *store.Home, source string) error {
	if h.ID != "" {
		if err := c.checkHome(*h); err != nil {
			return err
		}
	}
	switch {
	case h.Ready && source == c.path(storeFile):
		const message = "the database that store names holds this hub already, and %s would replace what has happened there"
		return copywork.Errorf(copywork.Conflict, message, source).
			WithRemedy("To go back to that file, give store a new, empty database. To add a replica, remove the file.")
	case h.Ready:
		return store.ErrUnchanged
	case source != c.path(storeFile) && (h.ID == "" || !exists(source)):
		// A store that has been migrated to another database is out of date.
		return copywork.Errorf(copywork.NotFound, "%s has no single hub's store to move", c.StateDir).
			WithRemedy("Run this where the hub has run so far. " +
				"To move replicas to another database, restore a backup of them and migrate that.")
	}
	own, err := c.home()
	own.ID = cmp.Or(h.ID, secret.NewID())
	*h = own
	return err
}

// move copies the records, and then the blobs.
func (c Config) move(ctx context.Context, db, old *store.Store) (m Migrated, err error) {
	bucket, err := c.openBucket(ctx, db, unlimitedSpool)
	if err != nil {
		return m, err
	}
	directory, err := spool.Open(c.path(spoolDir), unlimitedSpool)
	if err != nil {
		return m, err
	}
	if err := directory.Recover(ctx, old); err != nil {
		return m, err
	}
	if err := db.Import(ctx, old); err != nil {
		return m, err
	}
	const atOnce = 8
	var mu sync.Mutex
	copies, copying := errgroup.WithContext(ctx)
	copies.SetLimit(atOnce)
	err = old.EachSpooled(ctx, func(w work.Work) error {
		copies.Go(func() error {
			bytes, err := spool.Copy(copying, bucket, directory, w)
			mu.Lock()
			defer mu.Unlock()
			switch {
			case errors.Is(err, copywork.DigestMismatch):
				m.Damaged = append(m.Damaged, w.ID)
			case err != nil:
				return fmt.Errorf("the blob of work %s: %w", w.ID, err)
			case bytes > 0:
				m.Blobs++
				m.Bytes += bytes
			}
			return nil
		})
		return copying.Err()
	})
	err = cmp.Or(copies.Wait(), err)
	return m, err
}
