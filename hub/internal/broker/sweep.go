package broker

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/fleet"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/hub/internal/work"
)

const (
	sweepEvery     = 250 * time.Millisecond
	checkKeysEvery = 2 * time.Second
	// minOutage is the shortest time that accepted work waits for its provider, so that a reconnection is never
	// mistaken for an outage.
	minOutage = 10 * time.Second
)

// Run sweeps, and stores the receipts of live reads, until ctx ends.
func (b *Broker) Run(ctx context.Context) {
	var storing sync.WaitGroup
	defer storing.Wait()
	storing.Go(func() { b.live.pending.KeepFlushing(ctx) })
	ticker := time.NewTicker(sweepEvery)
	defer ticker.Stop()
	var tidied, keysChecked time.Time
	logFailure := rate.Sometimes{Interval: time.Minute}
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		limits := b.Limits()
		err := errors.Join(b.Store.RetryMakeDue(ctx), b.sweep(ctx), b.Store.TrimLiveReceipts(ctx, limits.LiveReceipts, false))
		if time.Since(keysChecked) > checkKeysEvery {
			keysChecked = time.Now()
			err = errors.Join(err, b.endRevokedKeys(ctx))
		}
		if now := b.Now(); now.Sub(tidied) > min(time.Minute, limits.EphemeralTTL/2) {
			tidied = now
			b.callers.forgetBefore(now.Add(-limits.NoProgress))
			b.delivered.forgetBefore(now.Add(-2 * limits.NoProgress))
			err = errors.Join(err, b.Store.ForgetIdempotencyKeys(ctx, now), b.removeAbandoned(ctx), b.finishBans(ctx))
			err = errors.Join(err, b.Store.TrimLiveReceipts(ctx, limits.LiveReceipts, true), b.removeRevokedBundles(ctx))
		}
		if err != nil {
			logFailure.Do(
				func() { b.Log.Error("cannot enforce timeouts or delete expired records; trying again", zap.Error(err)) },
			)
		}
	}
}

// sweep acts on every work whose time has come.
func (b *Broker) sweep(ctx context.Context) error {
	for ctx.Err() == nil {
		now := b.Now()
		horizon, ok := b.Cluster.Horizon(now)
		if !ok {
			return nil
		}
		due, err := b.Store.WorkDue(ctx, horizon, pageSize)
		if err != nil {
			return err
		}
		if err := b.Cluster.CatchUp(ctx, due); err != nil {
			return err
		}
		var forget []string
		for _, w := range due {
			if w.Phase() == work.Finished && !now.Before(b.nextDue(w, now)) {
				forget = append(forget, w.ID)
				continue
			}
			_, changeErr := b.change(ctx, w.ID, b.applyDeadline)
			if errors.Is(changeErr, store.ErrUnavailable) {
				return changeErr
			}
			err = errors.Join(err, changeErr)
		}
		if forget != nil {
			err = errors.Join(err, b.Store.ForgetWork(ctx, forget))
		}
		if err != nil || len(due) < pageSize {
			return err
		}
	}
	return nil
}

// deadline is a transition that the sweeper applies to a work at a certain time.
type deadline struct {
	at   time.Time
	then func(w *work.Work, now time.Time) error
}

// deadlines lists a work's current deadlines. A deadline that depends on a caller or a provider moves later for as long
// as that caller or provider is connected.
func (b *Broker) deadlines(w work.Work, now time.Time) (list []deadline) {
	add := func(at time.Time, then func(*work.Work, time.Time) error) { list = append(list, deadline{at, then}) }
	canceling := func(why *copywork.Error) func(*work.Work, time.Time) error {
		return func(w *work.Work, now time.Time) error { return work.Cancel(w, why, b.online(*w), now) }
	}
	givingUp := func(why *copywork.Error) func(*work.Work, time.Time) error {
		return func(w *work.Work, now time.Time) error { return work.GiveUp(w, why, now) }
	}
	release := func(w *work.Work, _ time.Time) error { return work.Release(w) }
	if !w.Open() {
		switch {
		case w.AwaitsDrop():
			add(now.Add(dropRetry), release) // This never passes. It only makes the sweeper come back.
		case w.Blob != nil:
			add(b.keepUntil(w, now), release)
		}
		return list
	}
	if w.Phase() != work.Unclaimed && !w.IsStartedProcess() {
		// The message gives the deadline and not the setting, which a reload may have changed since.
		const message = "it had not ended by %s (work_timeout)"
		add(w.Expires, givingUp(copywork.Errorf(copywork.Expired, message, w.Expires.UTC().Format(time.RFC3339))))
	}
	if (w.NeedsProvider() || w.IsStartedProcess()) && !b.online(w) {
		wait := max(w.Wait, minOutage)
		if !w.NeedsProvider() {
			wait = b.Limits().WorkTimeout // Nothing else would end a background process whose host is gone for good.
		}
		offlineSince := latest(b.Fleet.Presence(w.Provider).Since, b.Store.AvailableSince())
		add(offlineSince.Add(wait), givingUp(cmp.Or(w.Cancel, fleet.Offline(w.Provider, wait))))
	}
	switch {
	case w.Cancel != nil:
	case w.NeedsCaller():
		add(latest(b.callerGone(w), b.Store.AvailableSince().Add(b.Limits().NoProgress)), b.abandon)
	case w.Ticket.Issued && !w.MayHaveTakenEffect():
		why := copywork.Errorf(copywork.Expired, "its ticket expired before the transfer was finished")
		add(b.keepUntil(w, now), canceling(why))
	}
	return list
}

// abandon cancels a work whose caller has not come back.
func (b *Broker) abandon(w *work.Work, now time.Time) error {
	why := copywork.Errorf(copywork.Canceled, "its client was gone for %s (no_progress)", b.Limits().NoProgress)
	return work.Abandon(w, why, b.online(*w), now)
}

// callerGone returns when a work counts as abandoned, unless a caller comes back first.
func (b *Broker) callerGone(w work.Work) time.Time {
	seen, _ := b.callers.lastSeen(w.ID)
	return latest(seen, w.Created).Add(b.Limits().NoProgress)
}

// keepUntil returns until when someone may still ask for a work's bytes.
func (b *Broker) keepUntil(w work.Work, now time.Time) time.Time {
	until := w.Ticket.Expires
	subject := bearerOf(w.ID)
	if !w.Ticket.Issued {
		if w.Keep == 0 {
			return latest(b.callerGone(w), w.Ended.Add(b.Limits().NoProgress))
		}
		until = w.Ended.Add(w.Keep)
		subject = w.ID
	}
	if _, live := b.callers.lastSeen(subject); live {
		return latest(until, now.Add(time.Second))
	}
	return until
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// nextDue returns when the sweeper must next look at a work.
func (b *Broker) nextDue(w work.Work, now time.Time) time.Time {
	list := b.deadlines(w, now)
	if w.Open() && len(list) == 0 {
		return now.Add(b.Limits().WorkTimeout) // A background process has no deadline while its provider is online.
	}
	if b.renews(w) {
		list = append(list, deadline{at: latest(w.Ticket.Expires.Add(-w.Ticket.TTL*3/4), now.Add(sweepEvery))})
	}
	if len(list) == 0 && w.MadeBundle() {
		return w.BundleExpires().Add(b.Limits().Receipts) // Until then, a caller can be told what became of the bundle.
	}
	if len(list) == 0 {
		return latest(w.Ended.Add(b.Limits().Receipts), w.Ticket.Expires)
	}
	due := list[0].at
	for _, d := range list {
		if d.at.Before(due) {
			due = d.at
		}
	}
	return due
}

// renews reports whether a ticket has a transfer under way. The sweeper keeps extending such a ticket, so that the
// transfer can still resume if the hub dies.
func (b *Broker) renews(w work.Work) bool {
	_, live := b.callers.lastSeen(bearerOf(w.ID))
	return live && w.Ticket.Claimed
}

// applyDeadline applies the first deadline that has passed. If none has, only the work's due time changes.
func (b *Broker) applyDeadline(w *work.Work, now time.Time) error {
	if b.renews(*w) {
		w.Ticket.Expires = now.Add(w.Ticket.TTL)
	}
	for _, d := range b.deadlines(*w, now) {
		if !now.Before(d.at) {
			return d.then(w, now)
		}
	}
	return nil
}
