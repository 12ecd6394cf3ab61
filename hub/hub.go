// Package hub runs the Sluice hub: the HTTPS API for clients and the gRPC link for
// agents, over one store and one spool. This package only wires them together.
package hub

import (
	"cmp"
	"context"
	"errors"
	"net"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/auth"
	"example.com/sluice/hub/internal/broker"
	"example.com/sluice/hub/internal/cluster"
	"example.com/sluice/hub/internal/fleet"
	"example.com/sluice/hub/internal/history"
	"example.com/sluice/hub/internal/httpapi"
	"example.com/sluice/hub/internal/linkapi"
	"example.com/sluice/hub/internal/monitor"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/internal/durable"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/transient"
)

// Options are what the embedding program supplies.
type Options struct {
	// Log may be nil.
	Log     *zap.Logger
	Version string
	// Ready, if set, is called once both ports are listening.
	Ready func(Addresses)
	// Alive, if set, is called every second after Ready, unless the hub is stuck. It suits a watchdog, because neither
	// the store nor a peer can delay it.
	Alive func()
	// Reload, if set, delivers new configs. The hub applies the settings that can change while it runs, and logs which
	// of the others differ. If the channel is closed, the hub keeps the settings that it has.
	Reload <-chan Config
}

// Addresses says where a running hub is reached.
type Addresses struct {
	// URL is the API's. Link is a host and port.
	URL, Link string
}

// Run serves until ctx ends, and then returns nil. Open work is kept for the next run.
func Run(ctx context.Context, cfg Config, opts Options) error {
	cfg, err := cfg.prepare()
	if err != nil {
		return err
	}
	if opts.Log == nil {
		opts.Log = zap.NewNop()
	}
	if err := cfg.requireHub(); err != nil {
		return err
	}
	settings, err := newLiveSettings(cfg)
	if err != nil {
		return err
	}
	unlock, err := durable.Lock(cfg.StateDir, "hub") // Two hubs would delete each other's blobs.
	if err != nil {
		return err
	}
	defer unlock()
	db, err := cfg.openStore(ctx)
	if err != nil {
		return err
	}
	defer db.Close()
	replicas := cluster.Single()
	if cfg.isReplica() {
		if replicas, err = cluster.Join(ctx, db, opts.Log); err != nil {
			return err
		}
	}
	apiListener, err := listen(ctx, "api_listen", &cfg.APIListen)
	if err != nil {
		return err
	}
	defer apiListener.Close()
	linkListener, err := listen(ctx, "link_listen", &cfg.LinkListen)
	if err != nil {
		return err
	}
	defer linkListener.Close()
	return serve(ctx, cfg, settings, opts, db, replicas, apiListener, linkListener)
}

// listen listens on address, and replaces it by the actual address, which differs if its port was 0.
func listen(ctx context.Context, key string, address *string) (net.Listener, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", *address)
	if transient.Is(err) {
		return nil, copywork.AsError(err)
	}
	if err != nil {
		return nil, copywork.Errorf(copywork.Conflict, "%v", err).
			WithRemedy("Stop what has the port, or change " + key + " in hub.toml.")
	}
	*address = listener.Addr().String()
	return listener, nil
}

func serve(
	ctx context.Context,
	cfg Config,
	settings *liveSettings,
	opts Options,
	db *store.Store,
	replicas cluster.Cluster,
	apiListener, linkListener net.Listener,
) error {
	at := Addresses{URL: cfg.apiURL(), Link: cmp.Or(cfg.LinkAddress, cfg.reachedAt(cfg.LinkListen))}
	authority, err := cfg.keepAuthority(opts.Log)
	if err != nil {
		return err
	}
	apiCertificate, apiErr := cfg.apiCertificate(ctx, authority.CA, opts.Log)
	linkCertificate, linkErr := authority.ServerCertificate(ctx, link.ServerName)
	blobs, spoolErr := cfg.openSpool(ctx, db)
	if err := errors.Join(apiErr, linkErr, spoolErr); err != nil {
		return err
	}
	auditLog, err := cfg.openAuditLog(opts.Log)
	if err != nil {
		return err
	}
	defer auditLog.Close()
	events := monitor.New(opts.Log, auditLog, db)
	events.LimitRefusals(auditLog.roomForRefusal)
	db.Limit(store.Limits{
		Quota:     int64(cfg.Limits.QuotaBytes),
		Bundles:   cfg.Limits.MaxBundles,
		FreeFloor: cfg.floorOf(cfg.StateDir),
	})
	replicas.RegisterRelay(cfg.relayConfig(authority.CA, opts.Log))
	providers := fleet.New(db, replicas, authority.CA, at.Link, opts.Version, db.Now)
	keys := auth.New(db, replicas, db.Now, settings.keys)
	work, err := broker.New(ctx, broker.Parts{
		Store:   db,
		Cluster: replicas,
		Spool:   blobs,
		Fleet:   providers,
		Keys:    keys,
		Limits:  settings.broker,
		Now:     db.Now,
		Log:     opts.Log,
		Monitor: events,
	})
	if err != nil {
		return err
	}
	api := &httpapi.API{
		Broker:    work,
		Fleet:     providers,
		Keys:      keys,
		PublicURL: at.URL,
		History:   &history.History{Store: db, Cluster: replicas, Keys: keys, Monitor: events},
		Settings:  settings.api,
		Drain:     time.Duration(cfg.Drain),
		Log:       opts.Log,
		Monitor:   events,
	}
	linkServer := linkapi.NewServer(linkapi.Options{
		Broker: work, Fleet: providers, Cluster: replicas, Roots: authority.Pool(), Certificate: linkCertificate,
		CertificateTTL: time.Duration(cfg.CertificateTTL), Version: opts.Version, Log: opts.Log, Monitor: events,
	})

	stopCluster := replicas.Start(ctx, func(err error) {
		opts.Log.Warn("the store or the spool has failed; trying again", zap.Error(err))
	})
	defer stopCluster()
	group, running := errgroup.WithContext(ctx)
	if cfg.MetricsListen != "" {
		listener, err := listen(ctx, "metrics_listen", &cfg.MetricsListen)
		if err != nil {
			return err
		}
		cfg.watch(work.Parts, apiCertificate, opts.Version)
		apiListener = events.Traffic(monitor.API).Listener(apiListener)
		authority.watch(events)
		group.Go(func() error { return events.Serve(running, listener, opts.Log) })
	}
	group.Go(func() error { return authority.run(running) })
	group.Go(func() error { return api.Serve(running, apiListener, apiCertificate) })
	group.Go(func() error { return linkServer.Serve(linkListener) })
	group.Go(func() error {
		<-running.Done()
		linkServer.Stop() // GracefulStop would wait for ever on the control streams
		return nil
	})
	maintenanceFailed := func(err error) { opts.Log.Warn("cannot maintain the store; trying again", zap.Error(err)) }
	for _, task := range []func(){
		func() { work.Run(running) },
		func() { db.Maintain(running, maintenanceFailed) },
		func() { keys.Run(running, maintenanceFailed) },
		func() { events.KeepStoring(running) },
		func() { events.KeepTrimming(running, settings.audit) },
		func() { settings.keepReloading(running, opts.Reload, opts.Log, events) },
	} {
		group.Go(func() error {
			task()
			return nil
		})
	}
	opts.Log.Info("serving", zap.String("url", at.URL), zap.String("link", at.Link), zap.String("version", opts.Version))
	go watchdog(running, providers, opts.Alive)
	if opts.Ready != nil {
		opts.Ready(at)
	}
	err = group.Wait()
	stopped := context.WithoutCancel(ctx)
	if err := errors.Join(work.StoreReceipts(stopped), events.StoreRecords(stopped), keys.StoreUses(stopped)); err != nil {
		opts.Log.Warn("cannot store the receipts and the audit records of the last live reads", zap.Error(err))
	}
	if ctx.Err() == nil {
		return err
	}
	return nil
}
