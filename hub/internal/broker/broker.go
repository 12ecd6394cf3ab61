// Package broker manages works and tickets from their submission until their receipts are forgotten. Every change of
// state is a function of package work, which the store applies in one transaction. The broker then tells the spool,
// the provider and any caller that is waiting.
//
// A live read takes none of those steps. live.go relays it, and receipts.go stores its receipt afterwards.
package broker

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"go.uber.org/zap"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/audit"
	"example.com/sluice/hub/internal/auth"
	"example.com/sluice/hub/internal/batch"
	"example.com/sluice/hub/internal/cluster"
	"example.com/sluice/hub/internal/fleet"
	"example.com/sluice/hub/internal/monitor"
	"example.com/sluice/hub/internal/spool"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/hub/internal/wake"
	"example.com/sluice/hub/internal/work"
	"example.com/sluice/internal/backoff"
)

// Limits are the broker's times and sizes.
type Limits struct {
	TicketTTL, MaxTicketTTL time.Duration
	// WorkTimeout bounds a work's life, and how long its output can be kept.
	WorkTimeout time.Duration
	// NoProgress is how long an attached work may be without its caller before it is canceled.
	NoProgress time.Duration
	// BundleTTL is how long a bundle is kept by default, and MaxBundleTTL is the most that a caller can ask for.
	BundleTTL, MaxBundleTTL time.Duration
	// Keep is how long a detached output is kept by default. Receipts is how long a receipt is kept.
	Keep, Receipts time.Duration
	// LiveReceipts is how many receipts of live reads each key keeps.
	LiveReceipts int
	BlobBytes    int64
	// Tickets limits a sandbox's unused upload tickets. Bearers limits the concurrent transfers of one ticket.
	Tickets, Bearers int
	// EphemeralTTL is how long an ephemeral provider may be offline.
	EphemeralTTL time.Duration
}

// Parts holds a broker's dependencies.
type Parts struct {
	Store   *store.Store
	Cluster cluster.Cluster
	Spool   spool.Spool
	Fleet   *fleet.Fleet
	Keys    *auth.Keys
	// Limits returns the limits that are in force. A reload can change all but NoProgress at any time, so a function
	// that checks a limit and quotes it in an error must call Limits only once.
	Limits  func() Limits
	Now     func() time.Time
	Log     *zap.Logger
	Monitor *monitor.Monitor
}

// Broker is safe for concurrent use.
type Broker struct {
	Parts
	signals   wake.Signals
	callers   callerTracker
	delivered deliveries
	live      *liveRecords
	// unstored has the requests that wait for their provider to come online. They can be listed and shown, but
	// not waited for or canceled.
	unstored sync.Map
	// endedKeys has the latest Seq of each revoked key whose work the sweeper has ended. The sweeper, which alone uses
	// it, ends a key's work again only if that Seq has changed.
	endedKeys map[string]int64
}

// New returns a broker that resumes the open work of the hub's previous run.
func New(ctx context.Context, parts Parts) (*Broker, error) {
	started := parts.Now()
	b := &Broker{Parts: parts}
	b.live = newLiveRecords(parts.Store, parts.Log)
	b.callers.now = parts.Now
	b.callers.since = func() time.Time { return latest(started, b.Cluster.ConnectedSince()) }
	b.Cluster.RegisterBroker(cluster.BrokerHooks{
		WorkChanged:    b.signals.Signal,
		AnyWorkChanged: b.signals.SignalAll,
		CallerSubjects: callerSubjects,
		LocalVisits:    b.callers.changes,
		MergeVisits:    b.callers.merge,
		VisitRetention: b.Limits().NoProgress,
	})
	if err := b.Spool.Recover(ctx, b.Store); err != nil {
		return nil, err
	}
	// A hub whose store takes no writes must start all the same. The sweeper tries both steps again.
	err := errors.Join(b.Store.MakeDue(ctx, ""), b.endRevokedKeys(ctx))
	if errors.Is(err, store.ErrUnavailable) {
		b.Log.Warn("cannot check the open work after the start; trying again", zap.Error(err))
		err = nil
	}
	return b, err
}

const pageSize = 100

var errNoWork = copywork.Errorf(copywork.NotFound, "there is no such work").
	WithRemedy("`sluice work ls` lists the work of this key. Receipts are forgotten after a while.")

// load returns a work if visible accepts it. A work that belongs to someone else gives the same error as a work that
// does not exist.
func (b *Broker) load(ctx context.Context, id string, visible func(work.Work) bool) (work.Work, error) {
	w, err := b.Store.Work(ctx, id)
	if errors.Is(err, store.ErrNotFound) {
		w, err = b.loadLive(ctx, id)
	}
	if errors.Is(err, store.ErrNotFound) || err == nil && !visible(w) {
		return work.Work{}, errNoWork
	}
	return w, err
}

func anyWork(work.Work) bool { return true }

// Work returns a work that key may read the output of, cancel or signal: its own, or that of a key which it manages.
func (b *Broker) Work(ctx context.Context, key auth.Key, id string) (work.Work, error) {
	return b.find(ctx, id, func(w work.Work) (bool, error) { return b.Keys.Manages(ctx, key, w.Key) })
}

// Observe returns a work whose receipt key may see.
func (b *Broker) Observe(ctx context.Context, key auth.Key, id string) (work.Work, error) {
	if waiting, found := b.unstored.Load(id); found {
		if seen, err := b.Keys.SeesWork(ctx, key, waiting.(work.Work)); seen || err != nil {
			return waiting.(work.Work), err
		}
	}
	return b.find(ctx, id, func(w work.Work) (bool, error) { return b.Keys.SeesWork(ctx, key, w) })
}

// find waits for a receipt that may be on its way from another replica. It waits just as long for a work that is not
// visible, so that the two cannot be told apart.
func (b *Broker) find(ctx context.Context, id string, isVisible func(work.Work) (bool, error)) (work.Work, error) {
	deadline := time.Now().Add(b.Cluster.ReceiptLag())
	delays := backoff.Backoff{Min: batch.Delay / 4, Max: batch.Delay}
	for {
		var lookupErr error
		w, err := b.load(ctx, id, func(w work.Work) (visible bool) {
			visible, lookupErr = isVisible(w)
			return visible
		})
		err = cmp.Or(lookupErr, err)
		if !errors.Is(err, errNoWork) || !time.Now().Before(deadline) {
			return w, err
		}
		if err := delays.Wait(ctx); err != nil {
			return w, err
		}
	}
}

// change applies a transition in the store, and then tells everything outside the store that depends on the work.
//
// The given audit records are kept unless the transition fails. They share the transition's commit. If the transition
// leaves the work unchanged, there is no commit, and they are stored in a batch like the records of reads.
func (b *Broker) change(
	ctx context.Context,
	id string,
	transition func(w *work.Work, now time.Time) error,
	records ...*audit.Record,
) (work.Work, error) {
	var before work.Work
	var unchanged bool
	w, err := b.Store.ChangeWork(ctx, id, func(w *work.Work) error {
		now := b.Now()
		before = *w
		if err := transition(w, now); err != nil {
			unchanged = errors.Is(err, work.ErrUnchanged)
			return err
		}
		w.Due = b.nextDue(*w, now)
		return nil
	}, records...)
	if errors.Is(err, store.ErrNotFound) {
		err = errNoWork
	}
	if err != nil {
		return w, err
	}
	if unchanged {
		for _, record := range records {
			b.Monitor.Record(record)
		}
	}
	if before.Spooled() {
		b.reconcileBlob(w)
	}
	if w.Blob == nil {
		b.delivered.forget(id)
	}
	switch {
	case (w.Cancel != before.Cancel || w.SkipGrace != before.SkipGrace || w.Detached != before.Detached) && w.Seq > 0:
		b.Fleet.Notify(w.Provider, id)
	case w.Seq != before.Seq:
		b.Fleet.Notify(w.Provider, "")
	}
	if before.Open() && !w.Open() {
		b.Monitor.WorkEnded(w)
	}
	b.signals.Signal(id)
	b.Cluster.Publish(store.WorkChanged, id)
	b.tidyBundle(ctx, before, w)
	return w, nil
}

// reconcileBlob makes the spool agree with a work's record.
func (b *Broker) reconcileBlob(w work.Work) {
	if err := b.Spool.Reconcile(w); err != nil {
		b.Log.Warn("cannot remove a blob from the spool yet", zap.String("work", w.ID), zap.Error(err))
	}
}
