package hub

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strconv"

	"go.uber.org/zap"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/audit"
	"example.com/sluice/hub/internal/ca"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/internal/durable"
	"example.com/sluice/internal/wire"
)

// InitOptions describes a new hub.
type InitOptions struct {
	StateDir string
	// Host is the name or address by which the hub is reached. If it is a loopback address, the hub listens only on
	// that address.
	Host string
	// A port of 0 is chosen anew at each start.
	APIPort, LinkPort int
}

// Init makes a hub's state directory: its CA, its store, hub.toml, and client.toml
// with the first admin key. It refuses a directory that holds a hub already.
func Init(ctx context.Context, opts InitOptions) error {
	bind := ""
	if opts.Host == "localhost" {
		bind = "127.0.0.1"
	} else if net.ParseIP(opts.Host).IsLoopback() {
		bind = opts.Host
	}
	cfg, err := Config{
		StateDir:   opts.StateDir,
		Host:       opts.Host,
		APIListen:  net.JoinHostPort(bind, strconv.Itoa(opts.APIPort)),
		LinkListen: net.JoinHostPort(bind, strconv.Itoa(opts.LinkPort)),
	}.prepare()
	if err != nil {
		return copywork.AsError(err).WithRemedy("Correct --host or the ports.")
	}
	return create(cfg.StateDir, func(draft string) error { return cfg.initialize(ctx, draft) })
}

// create calls fill to write a new hub's files. fill must write the store to the path draft, and create gives the
// store its real name last. Until then the directory does not count as a hub, so a command that was interrupted can
// simply be run again.
func create(stateDir string, fill func(draft string) error) error {
	if err := durable.MkdirAll(stateDir); err != nil {
		return err
	}
	unlock, err := durable.Lock(stateDir, "hub")
	if err != nil {
		return err
	}
	defer unlock()
	draft := filepath.Join(stateDir, storeFile+".new")
	final := filepath.Join(stateDir, storeFile)
	switch {
	case exists(final), exists(filepath.Join(stateDir, migratedFile)):
		return copywork.Errorf(copywork.Conflict, "%s holds a hub already", stateDir).
			WithRemedy("Start it with `sluice-hub serve`, or choose an empty directory.")
	case exists(filepath.Join(stateDir, caDir)) && !exists(draft):
		return copywork.Errorf(copywork.Conflict, "%s has a hub's CA, but no store", stateDir).
			WithRemedy("Move the directory aside, then restore a backup or start anew.")
	}
	for _, journal := range []string{draft + "-wal", draft + "-shm", final + "-wal", final + "-shm"} {
		// Such a journal belongs to another database, and SQLite would apply it to this one.
		if err := os.Remove(journal); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if err := durable.WriteFile(draft, nil); err != nil {
		return err
	}
	if err := fill(draft); err != nil {
		return err
	}
	if err := os.Rename(draft, final); err != nil {
		return err
	}
	return durable.SyncDir(stateDir)
}

func (c Config) initialize(ctx context.Context, draft string) error {
	if err := ca.Create(c.path(caDir)); err != nil {
		return err
	}
	var key string
	err := withStore(ctx, draft, func(db *store.Store) (err error) {
		key, err = addAdminKey(ctx, db)
		return err
	})
	if err != nil {
		return err
	}
	root, err := os.ReadFile(CAFile(c.StateDir))
	return errors.Join(err,
		durable.WriteFile(c.path(configFile), fmt.Appendf(nil, configTemplate, c.Host, c.APIListen, c.LinkListen)),
		durable.WriteFile(c.path(clientFile), fmt.Appendf(nil, "url = %q\nkey = %q\nca = %q\n", c.apiURL(), key, root)))
}

const configTemplate = `# The name or address by which clients and hosts reach this hub.
host = %q
api_listen = %q
link_listen = %q

# public_url = "https://files.example.com"    # if a proxy is in front of the API
# tls_cert = "/etc/ssl/hub/fullchain.pem"     # a public certificate for the API
# tls_key = "/etc/ssl/hub/key.pem"
# cors_origins = ["https://app.example.com"]  # pages that may use tickets
# trusted_proxies = ["10.0.0.0/8"]            # proxies whose X-Forwarded-For is believed
# metrics_listen = "127.0.0.1:7445"           # for Prometheus
`

// AdminKey makes a new admin key, and returns its secret. It needs only the hub's
// disk and store, and works while the hub runs.
func AdminKey(ctx context.Context, stateDir string) (string, error) {
	db, err := storeOf(ctx, stateDir)
	if err != nil {
		return "", err
	}
	defer db.Close()
	auditCommands(db, stateDir)
	return addAdminKey(ctx, db)
}

// addAdminKey makes a key that never expires, whatever max_key_ttl says.
func addAdminKey(ctx context.Context, db *store.Store) (secret string, err error) {
	key := store.Key{Credential: store.Credential{Created: db.Now()}, Name: "admin", Allow: []string{string(wire.Admin)}}
	_, token, err := db.Keys().Issue(ctx, key, store.IdempotencyKey{}, func(made store.Key) *audit.Record {
		return audit.New(ctx, audit.EventAdminKeyCreated, zap.String("id", made.ID), operatorField())
	})
	return token.Reveal(), err
}

// commandConfig returns the config with which a command opens a hub's store. It reads hub.toml only if the hub is a
// replica.
func commandConfig(stateDir string) (cfg Config, err error) {
	cfg.StateDir, err = filepath.Abs(stateDir)
	if err != nil || exists(cfg.path(storeFile)) {
		return cfg, err
	}
	if cfg, err = LoadConfig(stateDir, ""); err != nil {
		return cfg, err
	}
	return cfg.prepare()
}

// storeOf opens a hub's store for a command.
func storeOf(ctx context.Context, stateDir string) (*store.Store, error) {
	cfg, err := commandConfig(stateDir)
	if err != nil {
		return nil, err
	}
	return cfg.openStore(ctx)
}

func withStore(ctx context.Context, path string, use func(*store.Store) error) error {
	path, err := filepath.Abs(path)
	if err != nil {
		return err
	}
	db, err := store.Open(ctx, path)
	if err != nil {
		return err
	}
	return errors.Join(use(db), db.Close())
}

// CAFile returns the path of a hub's root certificate, which curl takes as --cacert.
func CAFile(stateDir string) string { return ca.RootFile(filepath.Join(stateDir, caDir)) }

func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// requireHub checks that the state directory has what this kind of hub keeps there.
func (c Config) requireHub() error {
	switch {
	case exists(c.path(storeFile)), c.isReplica() && exists(c.path(caDir)):
		return nil
	case exists(c.path(migratedFile)):
		return copywork.Errorf(copywork.NotFound, "the hub in %s has moved to PostgreSQL, and its config names no store",
			c.StateDir).
			WithRemedy("Set store and spool in hub.toml, as they were for `sluice-hub migrate`.")
	}
	return copywork.Errorf(copywork.NotFound, "%s holds no hub", c.StateDir).
		WithRemedy("Make one with `sluice-hub init --state-dir DIR --host NAME`. " +
			"A replica needs a copy of hub.toml and of the folder ca.")
}
