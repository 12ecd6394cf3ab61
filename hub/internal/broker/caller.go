package broker

import (
	"context"
	"errors"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/auth"
	"example.com/sluice/hub/internal/work"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/wire"
)

// This file has what a caller can do with a work that exists: wait for it, cancel it, and leave it.

// ErrCallerGone is the reason for canceling a work whose caller has disconnected.
var ErrCallerGone = copywork.Errorf(copywork.Canceled, "its client disconnected")

// Attend records that a work has a caller, until leave is called. Work that needs its caller lives that long.
func (b *Broker) Attend(id string) (leave func()) { return b.callers.arrive(id) }

// AttendAs is Attend for a key that may not be the work's own. An admin who only watches another key's
// attached work does not keep it alive, and an observer keeps no work alive.
func (b *Broker) AttendAs(key auth.Key, w work.Work) (leave func()) {
	takesOver := w.Detached && key.Allows(wire.Admin)
	if w.Key != key.ID && !takesOver {
		return func() {}
	}
	return b.Attend(w.ID)
}

// Reload returns a work's current record.
func (b *Broker) Reload(ctx context.Context, id string) (work.Work, error) {
	return b.load(ctx, id, anyWork)
}

// Await returns a work once it has ended, or once until accepts it. until may be nil.
// If ctx ends first, Await returns the work as it stands, and the cause.
func (b *Broker) Await(ctx context.Context, id string, until func(work.Work) bool) (w work.Work, err error) {
	err = b.signals.Until(ctx, id, func() (done bool, err error) {
		w, err = b.load(ctx, id, anyWork)
		if err != nil {
			return true, err
		}
		return !w.Open() || (until != nil && until(w)), nil
	})
	return w, err
}

// AwaitFor returns a work once it has ended, or as it stands after the timeout.
func (b *Broker) AwaitFor(ctx context.Context, w work.Work, timeout time.Duration) (work.Work, error) {
	if timeout == 0 || !w.Open() {
		return w, nil
	}
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, blob.ErrNotYet)
	defer cancel()
	w, err := b.Await(ctx, w.ID, nil)
	if errors.Is(err, blob.ErrNotYet) {
		err = nil
	}
	return w, err
}

// AwaitAccepted returns a work once it has ended or its agent has accepted it, which for a process means started it.
func (b *Broker) AwaitAccepted(ctx context.Context, id string) (work.Work, error) {
	return b.Await(ctx, id, func(w work.Work) bool { return w.Accepted })
}

// AwaitStaged returns a work once it has ended or is staged.
func (b *Broker) AwaitStaged(ctx context.Context, id string) (work.Work, error) {
	return b.Await(ctx, id, func(w work.Work) bool { return w.Phase() == work.Staged })
}

// AwaitSmallChange gives a new work a moment to end, if it is an attached change that has all its bytes.
// Its caller is then saved the request for the receipt.
func (b *Broker) AwaitSmallChange(ctx context.Context, w work.Work) (work.Work, error) {
	if !w.Open() || w.Detached || w.Op().HasOutput() || w.AwaitsInput() {
		return w, nil
	}
	defer b.Attend(w.ID)()
	return b.AwaitFor(ctx, w, time.Second)
}

// Cancel asks that a work end for the given reason. The agent decides, because it may be publishing already.
func (b *Broker) Cancel(ctx context.Context, id string, why *copywork.Error) (work.Work, error) {
	return b.change(ctx, id, func(w *work.Work, now time.Time) error {
		return work.Cancel(w, why, b.online(*w), now)
	})
}

// Withdraw cancels a work at a caller's request, and waits up to timeout for the agent's decision.
// With mayRetry, the work's idempotency key can then start a new attempt.
func (b *Broker) Withdraw(
	ctx context.Context,
	key auth.Key,
	id string,
	mayRetry bool,
	timeout time.Duration,
) (work.Work, error) {
	why := copywork.Errorf(copywork.Canceled, "a caller canceled the work, with the key %s", key.Label())
	if read, isLive := b.live.findOpen(id); isLive {
		read.cancel(why)
		return b.AwaitFor(ctx, read.work, timeout)
	}
	w, err := b.change(ctx, id, func(w *work.Work, now time.Time) error {
		if mayRetry {
			return work.Abandon(w, why, b.online(*w), now)
		}
		return work.Cancel(w, why, b.online(*w), now)
	})
	if err != nil {
		return w, err
	}
	w, err = b.AwaitFor(ctx, w, timeout)
	if err == nil && w.Ticket.Issued && !w.Open() {
		// A download ticket outlives its work. Dropping the output withdraws the ticket.
		err = b.Release(ctx, id)
	}
	return w, err
}

// CallerFailed handles a request for a work that has ended with err. If the caller has disconnected and cannot come
// back, CallerFailed cancels the work.
func (b *Broker) CallerFailed(ctx context.Context, w work.Work, canComeBack bool, err error) {
	if errors.Is(err, context.Canceled) && !canComeBack && w.ID != "" {
		b.cancelAndWait(ctx, w.ID, ErrCallerGone)
	}
}

// cancelAndWait cancels a work even if ctx has ended. It gives the agent a moment to remove the work's
// temporary files before the caller hears of the failure.
func (b *Broker) cancelAndWait(ctx context.Context, id string, why *copywork.Error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	if _, err := b.Cancel(ctx, id, why); err == nil {
		_, _ = b.Await(ctx, id, nil)
	}
}

func (b *Broker) online(w work.Work) bool {
	return w.Seq != work.NoAgent && b.Fleet.Presence(w.Provider).Link != nil
}
