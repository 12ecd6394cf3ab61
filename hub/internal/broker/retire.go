package broker

import (
	"context"
	"errors"
	"time"

	"go.uber.org/zap"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/hub/internal/work"
)

// RevokeProvider bans a provider, and fails its open work.
func (b *Broker) RevokeProvider(ctx context.Context, name string) error {
	return b.ban(ctx, name, false)
}

// RemoveProvider is RevokeProvider, and then frees the name.
func (b *Broker) RemoveProvider(ctx context.Context, name string) error {
	return b.ban(ctx, name, true)
}

func (b *Broker) ban(ctx context.Context, name string, remove bool, auditFields ...zap.Field) error {
	p, err := b.Fleet.Revoke(ctx, name, remove, auditFields...)
	if err != nil {
		return err
	}
	return b.finishBan(ctx, p)
}

// finishBan fails the open work of a provider that has been revoked, and forgets the provider if it is being removed.
func (b *Broker) finishBan(ctx context.Context, p store.Provider) error {
	why := copywork.Errorf(copywork.Forbidden, "the provider %s was revoked", p.Name)
	if p.Removing {
		why = copywork.Errorf(copywork.SandboxNotFound, "the provider %s was removed", p.Name)
	}
	for after := ""; ; {
		page, err := b.Store.OpenWorkOf(ctx, p.Name, after, pageSize)
		for _, w := range page {
			after = w.ID
			_, changeErr := b.change(ctx, w.ID, func(w *work.Work, now time.Time) error { return work.GiveUp(w, why, now) })
			err = errors.Join(err, changeErr)
		}
		if err != nil {
			return err
		}
		if len(page) == 0 {
			break
		}
	}
	if p.Removing {
		return b.Fleet.Forget(ctx, p)
	}
	return nil
}

// finishBans completes the revocations and removals that a crash, or a failure of the store, has cut short.
func (b *Broker) finishBans(ctx context.Context) error {
	revoked, err := b.Store.UnfinishedBans(ctx)
	for _, p := range revoked {
		err = errors.Join(err, b.finishBan(ctx, p))
	}
	return err
}

// removeAbandoned removes the ephemeral providers whose time is up.
func (b *Broker) removeAbandoned(ctx context.Context) error {
	abandoned, err := b.Fleet.Abandoned(ctx, b.Limits().EphemeralTTL)
	for _, p := range abandoned {
		if err := b.ban(ctx, p.Name, true, zap.Bool("ephemeral", true)); err != nil {
			return err
		}
	}
	return err
}
