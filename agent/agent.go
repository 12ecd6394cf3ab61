// Package agent runs the Sluice agent, which dials the hub, commits each work to its queue, and runs the work in a
// sandbox. It listens on no port unless metrics are configured, and changes no process-wide state, so it can be
// embedded in another program. It needs Linux.
//
// A work passes through session.go (the link), accept.go (the queue), package sched (when it runs), worker.go (its
// run and report), and package runner (what it does in the sandbox). A live call goes from session.go through
// live.go straight to package runner. query.go says what either waits for, and reload.go changes the config.
package agent

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"example.com/sluice/agent/internal/process"
	"example.com/sluice/agent/internal/runner"
	"example.com/sluice/agent/internal/sched"
	"example.com/sluice/agent/internal/source"
	"example.com/sluice/copywork"
	"example.com/sluice/enroll"
	"example.com/sluice/guestfs"
	"example.com/sluice/internal/backoff"
	"example.com/sluice/internal/durable"
	"example.com/sluice/queue"
)

// Options are what the embedding program supplies.
type Options struct {
	// Log may be nil.
	Log *zap.Logger
	// Version is shown to the hub's operators.
	Version string
	// Ready, if set, is called once the agent has started, whether or not its hub
	// can be reached.
	Ready func()
	// Alive, if set, is called every second, unless the agent's scheduler is stuck. It suits a watchdog, because
	// neither a guest's filesystem nor the hub can delay it.
	Alive func()
	// Online, if set, is called each time the link comes up.
	Online func()
	// Reload, if set, delivers new versions of the config. The agent applies the sources and the limits that can change
	// while it runs, and logs which other settings need a restart. It logs and ignores a config that fails [Config.Check].
	Reload <-chan Config
}

type agent struct {
	// cfg is the config with which the agent started, fitted to the limit on open files. Its reloadable settings may be
	// out of date. current has those as they are now, and is not fitted.
	cfg       Config
	current   *atomic.Pointer[Config]
	opts      Options
	log       *zap.Logger
	queue     *queue.Queue
	hub       *hub
	runner    *runner.Runner
	scheduler *sched.Scheduler
	// ctx ends when the agent begins to stop.
	ctx     context.Context
	lookups lookups
	live    livePermits
	health  *health
	names   *nameReporter
	metrics meters
	// reenrollAfter is the earliest time for the next attempt to enroll again. Only stayLinked uses it.
	reenrollAfter time.Time
	// tasks counts every goroutine that may touch the queue.
	tasks sync.WaitGroup
}

const queueFile = "queue.db"

// Run serves until ctx ends. It then finishes what has begun to publish, leaves
// all other work in the queue for the next start, and returns nil. A host that has
// no identity enrolls first, with the token in cfg.TokenFile.
func Run(ctx context.Context, cfg Config, opts Options) error {
	if opts.Ready != nil {
		opts.Ready = sync.OnceFunc(opts.Ready)
	}
	var current atomic.Pointer[Config]
	current.Store(&cfg)
	for {
		if err := run(ctx, &current, opts); !errors.Is(err, errReenrolled) {
			return err
		}
	}
}

// run serves under one identity. It keeps current up to date, so that a reload outlasts that identity.
func run(ctx context.Context, current *atomic.Pointer[Config], opts Options) error {
	cfg, sources, err := current.Load().prepare()
	if err != nil {
		return err
	}
	current.Store(&cfg)
	if err := cfg.checkStart(); err != nil {
		return err
	}
	identity, token, err := cfg.credentials()
	if err != nil {
		return err
	}
	a := newAgent(current, sources, opts)
	// The queue's lock also keeps two agents from enrolling at once.
	if err := runner.Retry(ctx, false, a.openQueue); err != nil {
		return err
	}
	defer a.queue.Close()
	if err := a.openCache(); err != nil {
		return err
	}
	defer a.runner.Cache.Close()
	err = a.supervise(ctx, func(ctx context.Context) error { return a.serve(ctx, identity, token) })
	a.health.ended(err)
	a.publishStatus()
	return err
}

// newAgent returns an agent that has opened nothing yet. The config in current has its defaults.
func newAgent(current *atomic.Pointer[Config], sources *source.Set, opts Options) *agent {
	cfg := *current.Load()
	a := &agent{
		cfg:     cfg,
		current: current,
		opts:    opts,
		log:     opts.Log,
		health:  newHealth(opts.Version),
		lookups: newLookups(),
		names:   newNameReporter(),
	}
	if a.log == nil {
		a.log = zap.NewNop()
	}
	a.fitToFileLimit()
	a.live = newLivePermits(a.cfg.Live.MaxStreams)
	a.metrics = newMeters(a)
	a.runner = &runner.Runner{Processes: process.NewTable(a.cfg.Commands.forTable(a.cfg.Slots))}
	a.runner.Configure(cfg.settings(sources))
	return a
}

func (c Config) checkStart() error {
	return cmp.Or(c.checkEnrollment(), c.checkMetricsListen(), checkKernel())
}

func checkKernel() error {
	if err := guestfs.Check(); err != nil {
		return copywork.Errorf(copywork.Unsupported, "this host cannot confine file access: %v", err)
	}
	return nil
}

func (a *agent) openQueue() (err error) {
	if err := durable.MkdirAll(a.cfg.StateDir); err != nil {
		return err
	}
	if a.queue, err = queue.Open(filepath.Join(a.cfg.StateDir, queueFile)); err != nil {
		return err
	}
	if aside := a.queue.SetAside(); aside != "" {
		a.log.Error("the queue file was damaged and has been set aside; the hub will end the work that was in it",
			zap.String("file", aside))
	}
	return nil
}

// supervise runs serve, together with the watchdog, the status file and the metrics.
func (a *agent) supervise(outer context.Context, serve func(context.Context) error) error {
	ctx, stop := context.WithCancelCause(context.WithoutCancel(outer))
	defer stop(runner.ErrStopped)
	defer context.AfterFunc(outer, func() { stop(runner.ErrStopped) })()
	a.ctx = ctx
	limits := sched.Limits{
		Slots:           a.cfg.Slots,
		Commands:        a.cfg.Commands.MaxRunning,
		SandboxCommands: a.cfg.Commands.perSandbox(a.cfg.Slots),
	}
	a.scheduler = sched.New(ctx, limits, func(ctx context.Context, run *sched.Run) {
		a.tasks.Go(func() { a.work(ctx, run) })
	})
	metrics, err := a.cfg.listenForMetrics(ctx)
	if err != nil {
		return err
	}

	// These keep running after ctx has ended, because a long publish may have to finish before the agent exits.
	watching, stopWatching := context.WithCancel(context.WithoutCancel(outer))
	var watchers sync.WaitGroup
	watchers.Go(func() { a.watchdog(watching) })
	watchers.Go(func() { a.keepStatus(watching) })
	if metrics != nil {
		watchers.Go(func() { a.serveMetrics(watching, metrics) })
	}
	a.tasks.Go(func() { a.takeReloads(ctx) })
	err = serve(ctx)
	stop(runner.ErrStopped)
	a.tasks.Wait()
	if a.hub != nil {
		a.hub.close()
	}
	stopWatching()
	watchers.Wait()
	return err
}

func (a *agent) serve(ctx context.Context, identity *enroll.Identity, token string) (err error) {
	ready := sync.OnceFunc(func() {
		a.publishStatus()
		if a.opts.Ready != nil {
			a.opts.Ready()
		}
	})
	if identity == nil {
		identity, err = a.join(ctx, token, ready)
		if identity == nil {
			return err
		}
	}
	a.cfg.redirect(identity)
	if a.runner.Opener, err = openerOf(identity); err != nil {
		return err
	}
	if a.hub, err = dialHub(identity); err != nil {
		return err
	}
	a.health.identified(identity)
	a.log.Info("starting", zap.String("provider", identity.Provider), zap.String("hub", identity.Address),
		zap.String("version", a.opts.Version))
	ready() // Recovery can wait a long time for guests' disks, so readiness is announced first.
	if err := a.recover(ctx); err != nil {
		return err
	}
	a.tasks.Go(func() { identity.KeepFresh(ctx, a.noteRenewal) })
	a.tasks.Go(func() { a.expire(ctx) })
	a.tasks.Go(func() { a.runner.Cache.Maintain(ctx) })
	err = a.stayLinked(ctx)
	a.scheduler.Close()
	a.log.Info("stopping")
	return err
}

// watchdog calls Alive every second, for as long as it can take the scheduler's lock. That lock is never held across
// I/O, so only a deadlock stops the calls.
func (a *agent) watchdog(ctx context.Context) {
	if a.opts.Alive == nil {
		return
	}
	for tick := time.Tick(time.Second); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
			a.scheduler.Count()
			a.opts.Alive()
		}
	}
}

func (a *agent) noteRenewal(err error) {
	a.health.renewed(err)
	if err != nil {
		a.metrics.renewalFailures.Inc()
		a.log.Warn("cannot renew the certificate", zap.Error(err))
		return
	}
	a.log.Info("renewed the certificate")
}

// expire regularly deletes old receipts from the queue, which keeps its file from growing.
func (a *agent) expire(ctx context.Context) {
	for {
		if err := a.queue.Expire(time.Now()); err != nil {
			a.log.Warn("cannot expire old receipts", zap.Error(err))
		}
		if backoff.Sleep(ctx, 10*time.Second) != nil {
			return
		}
	}
}
