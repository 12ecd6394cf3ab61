package broker

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"example.com/sluice/hub/internal/store"
	"example.com/sluice/hub/internal/work"
)

// A small output lives in its work's record. It stays there for no_progress after its caller has got it, because
// dropping it at once would cost each read another commit, and the caller may ask again if the reply is lost. When
// the store has no room for new work, these outputs make way.

// deliveryGrace is how long an output is kept at least after its caller's latest request.
const deliveryGrace = time.Second

// deliveries lists the inline outputs of attached works that this process has handed to their callers.
type deliveries struct {
	mu     sync.Mutex
	byWork map[string]delivery
}

type delivery struct {
	work, account string
	at            time.Time
}

// note records that w is being handed to its caller. It skips an output that the caller asked the hub to keep.
func (d *deliveries) note(w work.Work, now time.Time) {
	if w.Open() || !w.Blob.IsInline() || w.Detached || w.Keep != 0 || w.Ticket.Issued {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.byWork == nil {
		d.byWork = map[string]delivery{}
	}
	d.byWork[w.ID] = delivery{w.ID, w.Account(), now}
}

func (d *deliveries) forget(work string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.byWork, work)
}

// forgetBefore drops the entries of outputs that another replica has released.
func (d *deliveries) forgetBefore(t time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	maps.DeleteFunc(d.byWork, func(_ string, entry delivery) bool { return entry.at.Before(t) })
}

// oldestFirst returns an account's deliveries, or those of all if account is "".
func (d *deliveries) oldestFirst(account string) []delivery {
	d.mu.Lock()
	list := slices.Collect(maps.Values(d.byWork))
	d.mu.Unlock()
	list = slices.DeleteFunc(list, func(entry delivery) bool { return account != "" && entry.account != account })
	slices.SortFunc(list, func(a, b delivery) int { return a.at.Compare(b.at) })
	return list
}

// addWork stores w. If the store has no room for it, delivered outputs are released until it has, or none is left.
func (b *Broker) addWork(
	ctx context.Context,
	w work.Work,
	idempotencyKey store.IdempotencyKey,
	checkLoad func(store.Load) error,
) (work.Work, error) {
	for {
		stored, err := b.Store.AddWork(ctx, w, idempotencyKey, checkLoad)
		refusal, refused := errors.AsType[store.Refusal](err)
		if !refused {
			return stored, err
		}
		released, err := b.releaseDelivered(ctx, refusal.Account)
		if err != nil {
			return work.Work{}, err
		}
		if !released {
			return work.Work{}, refusal
		}
	}
}

// releaseDelivered releases an account's oldest delivered outputs, or anyone's if account is "", and reports whether
// there were any. It waits out their deliveryGrace, which slows a caller down to what its quota can hold.
func (b *Broker) releaseDelivered(ctx context.Context, account string) (released bool, err error) {
	const batch = 32 // they share a commit
	hasCaller := func(d delivery) bool { return b.callers.count(d.work) > 0 }
	list := slices.DeleteFunc(b.delivered.oldestFirst(account), hasCaller)
	list = list[:min(len(list), batch)]
	var releases errgroup.Group
	for _, d := range list {
		releases.Go(func() error { return b.releaseAfterGrace(ctx, d) })
	}
	return len(list) > 0, releases.Wait()
}

func (b *Broker) releaseAfterGrace(ctx context.Context, d delivery) error {
	select {
	case <-time.After(d.at.Add(deliveryGrace).Sub(b.Now())):
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if b.callers.count(d.work) > 0 {
		return nil
	}
	err := b.Release(ctx, d.work)
	if errors.Is(err, errNoWork) {
		b.delivered.forget(d.work)
		return nil
	}
	return err
}
