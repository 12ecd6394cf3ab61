package fleet

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"example.com/sluice/hub/internal/store"
	"example.com/sluice/internal/backoff"
	"example.com/sluice/internal/link"
)

// This file has the agent of a provider in a pool report the names of its sandboxes, and stores them as hints.

// These numbers bound what one provider's reports cost the store. The unit is one hint that is added or dropped. A
// report that comes too soon waits, and a later report takes its place.
const (
	hintsPerSecond = 1000
	hintBurst      = 3 * link.MaxNames
	reportCost     = 100
	// namesPerHint is how many names cost as much to compare as one hint costs to write.
	namesPerHint = 20
)

// maxStoringHints is how many reports are stored at once. All providers report when the hub starts, and would otherwise
// take every connection to the store.
const maxStoringHints = 4

// NameReports is the mailbox between a control stream and the goroutine that stores its agent's hints.
type NameReports struct {
	// Wake has a value when the agent must be told again whether its reports are Wanted.
	Wake chan struct{}

	wanted  atomic.Bool
	latest  atomic.Pointer[func() link.Names]
	arrived chan struct{}
	pace    *rate.Limiter
}

func newNameReports() *NameReports {
	return &NameReports{
		Wake:    make(chan struct{}, 1),
		arrived: make(chan struct{}, 1),
		pace:    rate.NewLimiter(hintsPerSecond, hintBurst),
	}
}

// Wanted reports whether the provider is in a pool.
func (r *NameReports) Wanted() bool { return r.wanted.Load() }

// Deliver takes an agent's report, without waiting. decode is called only if the report is going to be stored.
func (r *NameReports) Deliver(decode func() link.Names) {
	if r.Wanted() {
		r.latest.Store(&decode)
		signal(r.arrived)
	}
}

// KeepHints keeps a provider's hints up to date whenever it is in a pool, until its link ends. Call it in a goroutine.
// It passes the store's failures to onError, and tries again.
func (f *Fleet) KeepHints(l *Link, onError func(error)) {
	delays := backoff.Backoff{Min: time.Second, Max: 10 * time.Second}
	for l.ctx.Err() == nil {
		pool, err := f.PoolOf(l.ctx, l.Provider)
		var inPool context.Context
		var end func()
		if err == nil {
			inPool, end, err = f.whileInPool(l.ctx, l.Provider, pool)
		}
		if err == nil && pool == "" {
			// Most providers stay outside pools, and do not keep a goroutine for that.
			context.AfterFunc(inPool, func() {
				end()
				f.KeepHints(l, onError)
			})
			return
		}
		if err == nil {
			err = f.storeReports(inPool, l)
			end()
		}
		if err != nil {
			onError(err)
			_ = delays.Wait(l.ctx) // If the link has ended, so does the loop.
		}
	}
}

// storeReports has the agent report anew, and stores its reports until ctx ends or the store fails.
func (f *Fleet) storeReports(ctx context.Context, l *Link) (err error) {
	reports := l.Names
	if l.ReportsNames {
		reports.want(true)
		defer reports.want(false)
	} else {
		_, err = f.storeHints(ctx, l.Provider, nil, "its agent is too old to report the names of its sandboxes")
	}
	for err == nil && ctx.Err() == nil {
		select {
		case <-reports.arrived:
			err = f.storeLatest(ctx, l)
		case <-ctx.Done():
		}
	}
	if ctx.Err() != nil {
		return nil // The end of ctx is what interrupted the work.
	}
	return err
}

func (r *NameReports) want(wanted bool) {
	r.wanted.Store(wanted)
	r.latest.Store(nil)
	signal(r.Wake)
}

// storeLatest stores the report that is waiting, and then waits for as long as that has cost.
func (f *Fleet) storeLatest(ctx context.Context, l *Link) error {
	decode := l.Names.latest.Swap(nil)
	if decode == nil {
		return nil
	}
	names := (*decode)()
	changed, err := f.storeHints(ctx, l.Provider, names.Sandboxes, warningFor(names))
	if err != nil {
		return err
	}
	cost := reportCost + len(names.Sandboxes)/namesPerHint + changed
	return l.Names.pace.WaitN(ctx, min(cost, hintBurst))
}

func warningFor(names link.Names) string {
	switch {
	case names.Truncated:
		return fmt.Sprintf("it has more sandboxes than the %d that a provider can report", link.MaxNames)
	case names.Malformed:
		return "its agent has reported names that are not valid"
	case names.SourceFailed:
		return "its agent cannot list one of its sources"
	}
	return ""
}

// storeHints writes nothing if the store has these hints and this warning already.
func (f *Fleet) storeHints(
	ctx context.Context, provider string, sandboxes []string, warning string,
) (changed int, err error) {
	select {
	case f.storingHints <- struct{}{}:
		defer func() { <-f.storingHints }()
	case <-ctx.Done():
		return 0, context.Cause(ctx)
	}
	if changed, err = f.store.SetHints(ctx, provider, sandboxes); err != nil {
		return changed, err
	}
	p, err := f.store.Provider(ctx, provider)
	if err != nil || p.PoolWarning == warning {
		return changed, err
	}
	_, err = f.change(ctx, provider, func(p *store.Provider) error {
		if p.Pool == "" {
			return store.ErrUnchanged
		}
		p.PoolWarning = warning
		return nil
	})
	return changed, err
}
