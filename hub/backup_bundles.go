package hub

import (
	"context"
	"errors"
	"io/fs"
	"math"
	"path"
	"path/filepath"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/spool"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/hub/internal/work"
)

// unlimitedSpool is for copying blobs, which were within the limits when they arrived.
var unlimitedSpool = spool.Limits{Quota: math.MaxInt64}

// backUpBundles adds the blob of each bundle that the store's snapshot in scratch has. A bundle that has been removed
// since the snapshot is left out, and a restore then treats it as removed.
func (c Config) backUpBundles(ctx context.Context, db *store.Store, scratch string, out backupWriter) error {
	add, err := c.bundleAdder(ctx, db, scratch, out)
	if err != nil {
		return err
	}
	return withStore(ctx, filepath.Join(scratch, storeFile), func(snapshot *store.Store) error {
		return snapshot.EachSpooled(ctx, func(w work.Work) error {
			if !w.HasBundle() {
				return nil
			}
			err := add(w)
			if errors.Is(err, fs.ErrNotExist) || errors.Is(err, spool.ErrGone) {
				err = checkRemoved(ctx, db, w.ID)
			}
			if err != nil {
				return copywork.AsError(err).Within("cannot back up the bundle " + w.ID)
			}
			return ctx.Err()
		})
	})
}

// checkRemoved fails if the running hub still has a bundle whose bytes are missing.
func checkRemoved(ctx context.Context, db *store.Store, id string) error {
	w, err := db.Work(ctx, id)
	switch {
	case errors.Is(err, store.ErrNotFound):
		return nil
	case err == nil && w.HasBundle():
		return copywork.Errorf(copywork.NotFound, "its bytes are missing from the spool").
			WithRemedy("Remove it with `sluice bundle rm`, or back up with --without-bundles.")
	}
	return err
}

// bundleAdder returns a function that adds one bundle to the backup. A single hub's file never changes once it is
// sealed, and is added as it is. A replica's bundle is first copied from the bucket to such a file in scratch.
func (c Config) bundleAdder(
	ctx context.Context,
	db *store.Store,
	scratch string,
	out backupWriter,
) (func(work.Work) error, error) {
	addFrom := func(stateDir string, w work.Work) error {
		return out.add(path.Join(spoolDir, w.ID), filepath.Join(stateDir, spoolDir, w.ID))
	}
	if !c.isReplica() {
		return func(w work.Work) error { return addFrom(c.StateDir, w) }, nil
	}
	bucket, err := c.openBucket(ctx, db, unlimitedSpool)
	if err != nil {
		return nil, err
	}
	directory, err := spool.Open(filepath.Join(scratch, spoolDir), unlimitedSpool)
	return func(w work.Work) error {
		directory.Add(w)
		_, err := spool.Copy(ctx, directory, bucket, w)
		if err == nil {
			err = addFrom(scratch, w)
		}
		w.Blob = nil // This makes the directory delete its copy, so that scratch holds one bundle at a time.
		return errors.Join(err, directory.Reconcile(w))
	}, err
}
