package hub

import (
	"context"
	"errors"
	"path"
	"time"

	"go.uber.org/zap"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/ca"
	"example.com/sluice/hub/internal/cluster"
	"example.com/sluice/hub/internal/disk"
	"example.com/sluice/hub/internal/relay"
	"example.com/sluice/hub/internal/spool"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/internal/config"
	"example.com/sluice/internal/link"
)

// This file chooses the engines: SQLite and a directory for one hub, or PostgreSQL and
// a bucket for a replica.

// defaultDrain is shorter than the 30 seconds after which Kubernetes kills a pod.
const defaultDrain = Duration(25 * time.Second)

func (c Config) isReplica() bool { return c.Store != "" }

// checkEngines quotes none of the URLs, which may hold a password.
func (c Config) checkEngines() error {
	switch {
	case (c.Store == "") != (c.Spool == ""):
		return config.Invalid("store and spool",
			"give both or neither: replicas share a database and a bucket, and one hub needs none")
	case !c.isReplica() && (c.S3Endpoint+c.S3Region != "" || c.S3Role || c.Drain != 0):
		return config.Invalid("store and spool",
			"s3_endpoint, s3_region, s3_role and drain are for a replica, which needs these two")
	case !c.isReplica() && c.RelayAddress != "":
		return config.Invalid("relay_address", "it is for a replica, which needs store and spool")
	case !c.isReplica():
		return nil
	case c.RelayAddress != "" && !config.IsAddress(c.RelayAddress):
		return config.Invalid("relay_address", "%q is not HOST:PORT, such as hub-1.internal:7444", c.RelayAddress)
	}
	if err := store.CheckURL(c.Store); err != nil {
		return config.Invalid("store", "%v", err)
	}
	if _, _, err := spool.SplitURL(c.Spool); err != nil {
		return config.Invalid("spool", "%v", err)
	}
	if _, err := spool.ParseEndpoint(c.S3Endpoint); err != nil {
		return config.Invalid("s3_endpoint", "%v", err)
	}
	return nil
}

func (c Config) relayConfig(authority *ca.CA, log *zap.Logger) cluster.RelayConfig {
	return cluster.RelayConfig{
		Address:   c.RelayAddress,
		IsReplica: authority.IsReplica,
		Config: relay.Config{
			Root:        authority.Root(),
			Certificate: authority.ReplicaCertificate(),
			OnUnreachable: func(address string, why error) {
				log.Warn("cannot reach another replica", zap.String("address", address), zap.Error(why))
			},
		},
	}
}

// openStore opens the store of a hub that has been fully initialized or migrated. c must have been prepared.
func (c Config) openStore(ctx context.Context) (*store.Store, error) {
	if err := c.requireHub(); err != nil {
		return nil, err
	}
	if !c.isReplica() {
		return store.Open(ctx, c.path(storeFile))
	}
	if exists(c.path(storeFile)) {
		return nil, copywork.Errorf(copywork.InvalidRequest, "hub.toml names a store, and %s still holds a single hub's",
			c.path(storeFile)).
			WithRemedy("Move it there with `sluice-hub migrate`. A further replica needs only hub.toml and the folder ca.")
	}
	db, err := store.OpenPostgres(ctx, c.Store)
	if err != nil {
		return nil, err
	}
	home, err := db.Home(ctx)
	if errors.Is(err, store.ErrNotFound) || err == nil && !home.Ready {
		err = copywork.Errorf(copywork.InvalidRequest, "the database that store names holds no hub").
			WithRemedy("Check store in hub.toml, or run `sluice-hub migrate` to its end where the hub has run so far.")
	}
	if err == nil {
		err = c.checkHome(home)
	}
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return db, nil
}

// home returns the record that a database must have in order to be this hub's.
func (c Config) home() (store.Home, error) {
	root, _, err := ca.Read(c.path(caDir))
	if err != nil {
		return store.Home{}, err
	}
	bucket, prefix, err := spool.SplitURL(c.Spool)
	return store.Home{Root: link.Fingerprint(root), Spool: "s3://" + path.Join(bucket, prefix)}, err
}

func (c Config) checkHome(found store.Home) error {
	switch own, err := c.home(); {
	case err != nil:
		return err
	case found.Root != own.Root:
		return copywork.Errorf(copywork.InvalidRequest,
			"the database that store names belongs to a hub with another CA than the one in %s", c.path(caDir)).
			WithRemedy("Each replica needs a copy of the first one's folder ca. Another hub needs a database of its own.")
	case found.Ready && found.Spool != own.Spool:
		return config.Invalid("spool", "this hub's blobs are in %s, and all of its replicas must say so", found.Spool)
	}
	return nil
}

func (c Config) openSpool(ctx context.Context, db *store.Store) (spool.Spool, error) {
	limits := spool.Limits{Quota: int64(c.Limits.QuotaBytes), FreeFloor: c.Limits.MinFreeBytes}
	if !c.isReplica() {
		return spool.Open(c.path(spoolDir), limits)
	}
	return c.openBucket(ctx, db, limits)
}

// floorOf returns min_free_bytes if dir is on the spool's filesystem, and otherwise nil, for the default. The setting
// is chosen for the spool's disk, and may be more than the whole of another. The spool must have been opened.
func (c Config) floorOf(dir string) *Size {
	if c.isReplica() || !disk.Same(dir, c.path(spoolDir)) {
		return nil
	}
	return c.Limits.MinFreeBytes
}

func (c Config) openBucket(ctx context.Context, db *store.Store, limits spool.Limits) (spool.Spool, error) {
	home, err := db.Home(ctx)
	if err != nil {
		return nil, err
	}
	return spool.OpenBucket(ctx, db, c.bucketLocation(), home.ID, limits)
}

func (c Config) bucketLocation() spool.Location {
	return spool.Location{URL: c.Spool, Endpoint: c.S3Endpoint, Region: c.S3Region, Role: c.S3Role}
}
