package broker

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/auth"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/hub/internal/work"
	"example.com/sluice/internal/op"
	"example.com/sluice/internal/wire"
)

// Receipts returns up to limit of the works that key sees and filter chooses, newest first, starting below the id
// before. The receipt of an open work has its status.
func (b *Broker) Receipts(
	ctx context.Context, key auth.Key, filter wire.WorkFilter, before string, limit int,
) ([]copywork.Receipt, error) {
	if err := cmp.Or(checkFilter(filter), b.Keys.CheckFilter(ctx, filter.Key)); err != nil {
		return nil, err
	}
	view, err := b.Keys.View(ctx, key, filter.Sandbox)
	if err != nil {
		return nil, err
	}
	isChosen := func(w work.Work) bool { return view.Sees(w.Key, w.Sandbox, w.Provider) && matches(filter, w) }
	inMemory, err := b.worksInMemory(ctx, view.Owners, before)
	if err != nil {
		return nil, err
	}
	_ = b.StoreReceipts(ctx) // A store that takes no writes can still list what it has.
	stored, err := b.storedWorks(ctx, queryOf(filter, view.Owners), isChosen, before, limit)
	if err != nil {
		return nil, err
	}
	// A work that has just been stored is in both lists. The stored record comes first, and is the one that stays.
	works := slices.Concat(stored, slices.DeleteFunc(inMemory, func(w work.Work) bool { return !isChosen(w) }))
	slices.SortStableFunc(works, func(a, b work.Work) int { return strings.Compare(b.ID, a.ID) })
	works = slices.CompactFunc(works, func(a, b work.Work) bool { return a.ID == b.ID })
	return b.Describe(ctx, works[:min(len(works), limit)]...), nil
}

func checkFilter(filter wire.WorkFilter) error {
	open := []copywork.State{copywork.StatePending, copywork.StateStaged, copywork.StateRunning}
	switch {
	case filter.State != "" && !filter.State.Ended() && !slices.Contains(open, filter.State):
		const message = "the state of a work is pending, staged, running, done, failed or canceled, not %.100q"
		return copywork.Errorf(copywork.InvalidRequest, message, filter.State)
	case len(filter.Kind) > 0 && !op.Of(filter.Kind).Known():
		var kinds []string
		for _, operation := range op.All() {
			kinds = append(kinds, operation.Name)
		}
		const message = "the kind of a work is one of %s, not %.100q"
		return copywork.Errorf(copywork.InvalidRequest, message, strings.Join(kinds, ", "), filter.Kind)
	}
	return nil
}

// matches applies all of a filter but its glob.
func matches(filter wire.WorkFilter, w work.Work) bool {
	fits := func(wanted, actual string) bool { return wanted == "" || wanted == actual }
	return (w.Open() || !filter.Open) &&
		fits(string(filter.State), string(w.CurrentReceipt().State)) &&
		fits(string(filter.Kind), string(w.Request.Kind)) &&
		fits(filter.Provider, w.Provider) &&
		fits(filter.Key, w.Key) &&
		fits(filter.RequestID, w.RequestID)
}

func queryOf(filter wire.WorkFilter, owners store.Owners) store.WorkQuery {
	q := store.WorkQuery{
		Owners:    owners,
		Key:       filter.Key,
		Provider:  filter.Provider,
		Open:      filter.Open || filter.State != "" && !filter.State.Ended(),
		Kind:      string(filter.Kind),
		RequestID: filter.RequestID,
	}
	q.SandboxGlob, _, _ = strings.Cut(filter.Sandbox, "@")
	if filter.State.Ended() {
		q.FinalState = string(filter.State)
	}
	return q
}

// worksInMemory returns this hub's open live reads, and its requests that wait for a provider to come online.
func (b *Broker) worksInMemory(ctx context.Context, owners store.Owners, before string) ([]work.Work, error) {
	works := b.live.openReads()
	for _, w := range b.unstored.Range {
		works = append(works, w.(work.Work))
	}
	keys := []string{owners.Key}
	if owners.Descendants && len(works) > 0 {
		var err error
		if keys, err = b.Store.Family(ctx, owners.Key); err != nil {
			return nil, err
		}
	}
	return slices.DeleteFunc(works, func(w work.Work) bool {
		return before != "" && w.ID >= before || owners.Key != "" && !slices.Contains(keys, w.Key)
	}), nil
}

func (b *Broker) storedWorks(
	ctx context.Context, q store.WorkQuery, isChosen func(work.Work) bool, before string, limit int,
) (works []work.Work, err error) {
	for len(works) < limit {
		page, err := b.Store.WorkBefore(ctx, q, before, pageSize)
		if err != nil || ctx.Err() != nil {
			return nil, cmp.Or(err, context.Cause(ctx))
		}
		for _, w := range page {
			before = w.ID
			if isChosen(w) {
				w.Receipt.Skipped = nil // A list gives only their total.
				works = append(works, w)
			}
		}
		if len(page) < pageSize {
			break
		}
	}
	return works, nil
}
