package hub

import (
	"context"
	"errors"
	"math"
	"time"

	"example.com/sluice/hub/internal/ca"
	"example.com/sluice/hub/internal/spool"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/internal/config"
	"example.com/sluice/internal/durable"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/secret"
	"example.com/sluice/internal/wire"
)

// Bootstrap makes the hub in stateDir from the files in dir, which something other than the hub has made, such as the
// Helm chart. If the hub exists, it only replaces hub.toml and adds the credentials that the hub has not seen before.
// So it can run before every start, and on several replicas at once.
//
// dir holds hub.toml, root.pem, root.key and admin.key. It may also hold store.url, which stands for the setting store,
// join.token, which any number of ephemeral providers can then enroll with, and join.pool, which names their pool.
func Bootstrap(ctx context.Context, stateDir, dir string) error {
	in, err := readBootstrap(dir)
	if err != nil {
		return err
	}
	in.config.StateDir = stateDir
	cfg, err := in.config.prepare()
	if err != nil {
		return err
	}
	adoptCA := func() error { return ca.Adopt(cfg.path(caDir), in.rootCert, in.rootKey) }
	isNew := !exists(cfg.path(storeFile))
	if isNew && !cfg.isReplica() {
		err := create(cfg.StateDir, func(draft string) error {
			return errors.Join(adoptCA(), withStore(ctx, draft, func(*store.Store) error { return nil }))
		})
		if err != nil {
			return err
		}
	}
	if err := durable.MkdirAll(cfg.StateDir); err != nil {
		return err
	}
	unlock, err := durable.Lock(cfg.StateDir, "hub")
	if err != nil {
		return err
	}
	defer unlock()
	if err := adoptCA(); err != nil {
		return err
	}
	if err := durable.WriteFile(cfg.path(configFile), []byte(in.configText)); err != nil {
		return err
	}
	if isNew && cfg.isReplica() {
		if err := cfg.claimEmptyDatabase(ctx); err != nil {
			return err
		}
	}
	return cfg.adoptCredentials(ctx, in)
}

// claimEmptyDatabase makes the database this hub's, unless it holds a hub or a part of one.
func (c Config) claimEmptyDatabase(ctx context.Context) error {
	db, err := store.OpenPostgres(ctx, c.Store)
	if err != nil {
		return err
	}
	defer db.Close()
	if _, err := db.Home(ctx); !errors.Is(err, store.ErrNotFound) {
		return err
	}
	own, err := c.home()
	if err != nil {
		return err
	}
	own.ID = secret.NewID()
	own.Ready = true
	// The bucket is tried first, because a mistake in spool cannot be corrected once the database has it on record.
	if _, err := spool.OpenBucket(ctx, db, c.bucketLocation(), own.ID, spool.Limits{}); err != nil {
		return err
	}
	_, err = db.ChangeHome(ctx, func(h *store.Home) error {
		if h.ID != "" {
			return store.ErrUnchanged // Another replica was first.
		}
		*h = own
		return nil
	})
	return err
}

func (c Config) adoptCredentials(ctx context.Context, in bootstrapFiles) error {
	root, _, err := ca.Read(c.path(caDir))
	if err != nil {
		return err
	}
	if in.joinToken.Secret != "" && in.joinToken.Fingerprint != link.Fingerprint(root) {
		return config.Invalid("join.token", "it is for a hub with another root than root.pem")
	}
	db, err := c.openStore(ctx)
	if err != nil {
		return err
	}
	defer db.Close()
	key, err := db.Keys().Adopt(ctx, store.Key{
		Credential: store.Credential{Created: db.Now()},
		Name:       "admin",
		Allow:      []string{string(wire.Admin)},
	}, in.adminKey)
	switch {
	case err != nil:
		return err
	case !key.Hash.Matches(in.adminKey) && key.Rotated.IsZero(): // After a rotation, the file has an old secret.
		return config.Invalid("admin.key", "the hub has another key with the id %s; give the new key a new id", key.ID)
	case in.joinToken.Secret == "":
		return nil
	}
	return adoptJoinToken(ctx, db, in, root.NotAfter)
}

func adoptJoinToken(ctx context.Context, db *store.Store, in bootstrapFiles, expires time.Time) error {
	if in.pool != "" {
		err := db.AddPool(ctx, in.pool)
		if errors.Is(err, store.ErrNameTaken) {
			return config.Invalid("join.pool", "a provider is named %s, so no pool can be", in.pool)
		}
		if err != nil {
			return err
		}
	}
	token, err := db.Tokens().Adopt(ctx, store.Token{
		Credential: store.Credential{Created: db.Now(), Expires: expires},
		Uses:       math.MaxInt32,
		Ephemeral:  true,
		Pool:       in.pool,
	}, in.joinToken.Secret)
	switch {
	case err != nil:
		return err
	case !token.Hash.Matches(in.joinToken.Secret):
		return config.Invalid("join.token", "the hub has another token with the id %s; give the new token a new id", token.ID)
	case token.Pool != in.pool:
		return config.Invalid("join.pool", "the token is for the pool %q, and another pool needs a new token", token.Pool)
	}
	return nil
}
