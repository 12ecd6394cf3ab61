package hub

import (
	"archive/tar"
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"time"

	"go.uber.org/zap"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/audit"
	"example.com/sluice/hub/internal/broker"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/internal/durable"
	"example.com/sluice/internal/transient"
)

// Restored describes a hub that Restore has made.
type Restored struct {
	// BackupMade is the moment that the hub has gone back to. Keys, tokens and hosts that
	// were revoked after it are trusted again.
	BackupMade time.Time `json:"backup_made"`
	// FailedWork counts the work that was open then.
	FailedWork int `json:"failed_work"`
	// LostBundles counts the bundles whose bytes the backup did not have.
	LostBundles int `json:"lost_bundles"`
	// HeldProviders counts the hosts that cannot link until they are admitted.
	HeldProviders int `json:"held_providers"`
}

// Restore makes a hub from a backup in stateDir, which must not hold a hub. It fails the work that was open and
// invalidates all tickets, so that nothing is done twice.
func Restore(ctx context.Context, stateDir, file string) (Restored, error) {
	return restore(ctx, stateDir, file, false)
}

// RestoreHoldingLinks is [Restore], but lets no host link until an operator has admitted it. A host that was revoked
// after the backup can then be revoked again before it gets any work.
func RestoreHoldingLinks(ctx context.Context, stateDir, file string) (Restored, error) {
	return restore(ctx, stateDir, file, true)
}

func restore(ctx context.Context, stateDir, file string, holdLinks bool) (r Restored, err error) {
	// The first pass only verifies, so that a damaged backup leaves no files behind.
	_, err = readBackup(file, func(_ string, fill func(io.Writer) error) error { return fill(io.Discard) })
	if err != nil {
		return r, err
	}
	hasBlob := func(id string) bool { return exists(filepath.Join(stateDir, spoolDir, id)) }
	err = create(stateDir, func(draft string) (err error) {
		r.BackupMade, err = readBackup(file, func(name string, fill func(io.Writer) error) error {
			path := filepath.Join(stateDir, name)
			if name == storeFile {
				path = draft
			}
			return errors.Join(durable.MkdirAll(filepath.Dir(path)), durable.Write(path, fill))
		})
		if err != nil {
			return err
		}
		return withStore(ctx, draft, func(db *store.Store) error {
			auditCommands(db, stateDir)
			lost, err := broker.AfterRestore(ctx, db, hasBlob)
			r.FailedWork = lost.Works
			r.LostBundles = lost.Bundles
			if err == nil && holdLinks {
				r.HeldProviders, err = db.HoldProviders(ctx)
			}
			if err != nil {
				return err
			}
			return db.Audit(ctx, audit.New(ctx, audit.EventHubRestored,
				zap.Time("backup_made", r.BackupMade),
				zap.Int("held_providers", r.HeldProviders),
				operatorField()))
		})
	})
	return r, err
}

// readBackup hands each file to save, and checks them all against the manifest.
func readBackup(file string, save func(name string, fill func(io.Writer) error) error) (made time.Time, err error) {
	f, err := os.Open(file)
	if err != nil {
		return made, err
	}
	defer f.Close()
	bad := copywork.Errorf(copywork.BadArchive, "%s is not a whole backup from `sluice-hub backup`", file).
		WithRemedy("Use another backup, uncompressed.")
	in := tar.NewReader(f)
	sums := map[string]string{}
	hdr, err := in.Next()
	for ; err == nil && hdr.Name != manifestFile; hdr, err = in.Next() {
		if !backedUp.MatchString(hdr.Name) {
			continue // This may be a file of a later version, which the manifest will show.
		}
		err := save(hdr.Name, func(w io.Writer) (err error) {
			sums[hdr.Name], err = copyHashed(w, in)
			return err
		})
		if errors.Is(err, io.ErrUnexpectedEOF) {
			return made, bad
		} else if err != nil {
			return made, err
		}
	}
	var m manifest
	if err == nil {
		err = json.NewDecoder(in).Decode(&m)
	}
	switch {
	case transient.Is(err):
		return made, err
	case err != nil:
		return made, bad
	case m.Version > backupVersion:
		return made, copywork.Errorf(copywork.Unsupported, "%s has format version %d, and this hub knows only %d", file,
			m.Version, backupVersion).
			WithRemedy("Restore it with the newer hub that wrote it.")
	case !maps.Equal(sums, m.SHA256) || sums[storeFile] == "":
		return made, bad
	}
	return m.Made, nil
}
