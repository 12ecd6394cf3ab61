package cluster

import (
	"context"
	"errors"
	"time"

	"example.com/sluice/hub/internal/store"
	"example.com/sluice/hub/internal/work"
)

// Any replica may judge a work's deadlines, and some of those depend on whether the work still has a caller.
// Each replica therefore writes its callers' visits to the store, and reads the others' before it judges.

func (r *replica) shareCallers() {
	var lastWrite, lastRenewal time.Time
	r.peers.Every("note this replica's callers", store.Beat, func(ctx context.Context) error {
		began := time.Now()
		renew := time.Since(lastRenewal) > store.Lease/3
		if visits := r.broker.LocalVisits(lastWrite, renew); visits != nil {
			if err := r.peers.RecordVisits(ctx, visits); err != nil {
				return err
			}
		}
		lastWrite = began
		if renew {
			lastRenewal = began
		}
		return nil
	})
	r.peers.Every("forget old callers", time.Minute, func(ctx context.Context) error {
		return r.peers.ForgetVisits(ctx, r.db.Now().Add(-r.broker.VisitRetention))
	})
}

func (r *replica) ConnectedSince() time.Time { return r.peers.ReachableSince() }

// Horizon lags behind now, so that the other replicas have had time to record the callers that they had by then.
func (r *replica) Horizon(now time.Time) (horizon time.Time, ok bool) {
	horizon = now.Add(-2 * store.Beat)
	return horizon, horizon.After(r.ConnectedSince())
}

func (r *replica) CatchUp(ctx context.Context, works []work.Work) error {
	linksErr := r.refreshLinksOf(ctx, works)
	var subjects []string
	for _, w := range works {
		subjects = append(subjects, r.broker.CallerSubjects(w)...)
	}
	if subjects == nil {
		return linksErr
	}
	visits, visitsErr := r.peers.Visits(ctx, subjects)
	if err := errors.Join(linksErr, visitsErr); err != nil {
		return err
	}
	r.broker.MergeVisits(subjects, visits)
	return nil
}

// refreshLinksOf refreshes the link of each provider that has open work among works.
func (r *replica) refreshLinksOf(ctx context.Context, works []work.Work) error {
	refreshed := map[string]bool{}
	for _, w := range works {
		if !w.Open() || w.Seq == work.NoAgent || refreshed[w.Provider] {
			continue
		}
		if _, err := r.RefreshLink(ctx, w.Provider); err != nil {
			return err
		}
		refreshed[w.Provider] = true
	}
	return nil
}
