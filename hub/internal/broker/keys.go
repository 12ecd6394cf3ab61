package broker

import (
	"context"
	"errors"
	"time"

	"example.com/sluice/hub/internal/work"
)

// EndKey cancels the work of a revoked key, its commands included, and drops its outputs and bundles. Any other
// change that was acknowledged as staged still takes effect.
func (b *Broker) EndKey(ctx context.Context, key string) error {
	end := func(w *work.Work, now time.Time) error { return work.Revoke(w, b.online(*w), now) }
	ids, err := b.Store.WorkUnfinished(ctx, key)
	for _, id := range ids {
		_, changeErr := b.change(ctx, id, end)
		err = errors.Join(err, changeErr)
	}
	return err
}

// endRevokedKeys ends the work of keys that have been revoked. A revocation does that itself, but its hub may have
// died halfway, or a submission may have been on its way into the store. A key that merely expires keeps its work.
func (b *Broker) endRevokedKeys(ctx context.Context) error {
	keys, err := b.Store.KeysWithOrderedWork(ctx)
	if err != nil {
		return err
	}
	ended := map[string]int64{}
	for _, key := range keys {
		if key.Revoked.IsZero() {
			continue
		}
		if b.endedKeys[key.ID] != key.LastSeq {
			if endErr := b.EndKey(ctx, key.ID); endErr != nil {
				err = errors.Join(err, endErr)
				continue
			}
		}
		ended[key.ID] = key.LastSeq
	}
	b.endedKeys = ended
	return err
}

// removeRevokedBundles is endRevokedKeys for the keys that have bundles, which need not have any open work.
func (b *Broker) removeRevokedBundles(ctx context.Context) error {
	keys, err := b.Store.KeysWithBundles(ctx)
	for _, key := range keys {
		if !key.Revoked.IsZero() {
			err = errors.Join(err, b.EndKey(ctx, key.ID))
		}
	}
	return err
}
