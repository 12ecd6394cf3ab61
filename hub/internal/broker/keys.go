package broker

import (
	"context"
	"errors"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/store"
)

// EndKey cancels the work of a revoked key, its commands included, and drops its outputs. Any other change that was
// acknowledged as staged still takes effect.
func (b *Broker) EndKey(ctx context.Context, key string) error {
	why := copywork.Errorf(copywork.Canceled, "the work's key was revoked")
	return b.changeWorkOf(ctx, key, func(w *store.Work, now time.Time) error {
		switch {
		case !w.Open():
			return release(w)
		case staged(*w) && w.Accepted && w.Request.Kind != copywork.KindExec:
			return store.ErrUnchanged
		}
		return cancel(w, why, b.online(*w), now)
	})
}

// expireKey cancels the commands of a key that has expired. A detached command would otherwise go on acting for
// someone who has lost the right to.
func (b *Broker) expireKey(ctx context.Context, key string) error {
	why := copywork.Errorf(copywork.Canceled, "the work's key has expired")
	return b.changeWorkOf(ctx, key, func(w *store.Work, now time.Time) error {
		if w.Request.Kind != copywork.KindExec {
			return store.ErrUnchanged
		}
		return cancel(w, why, b.online(*w), now)
	})
}

func (b *Broker) changeWorkOf(ctx context.Context, key string, transition func(*store.Work, time.Time) error) error {
	ids, err := b.Store.WorkUnfinished(ctx, key)
	for _, id := range ids {
		_, changeErr := b.change(ctx, id, transition)
		err = errors.Join(err, changeErr)
	}
	return err
}

// endedKey is how a key stood when its work was ended. While it stands so, that need not be done again.
type endedKey struct {
	revoked bool
	lastSeq int64
}

// endDeadKeys ends the work of keys that have expired or been revoked. A revocation does that itself, but its hub may
// have died halfway, or a submission may have been on its way into the store.
func (b *Broker) endDeadKeys(ctx context.Context) error {
	keys, err := b.Store.KeysWithOrderedWork(ctx)
	if err != nil {
		return err
	}
	ended := map[string]endedKey{}
	for _, key := range keys {
		if key.Live(b.Now()) {
			continue
		}
		state := endedKey{revoked: !key.Revoked.IsZero(), lastSeq: key.LastSeq}
		var endErr error
		switch {
		case b.endedKeys[key.ID] == state:
		case state.revoked:
			endErr = b.EndKey(ctx, key.ID)
		default:
			endErr = b.expireKey(ctx, key.ID)
		}
		if endErr == nil {
			ended[key.ID] = state
		}
		err = errors.Join(err, endErr)
	}
	b.endedKeys = ended
	return err
}
