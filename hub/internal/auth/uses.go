package auth

import (
	"context"
	"maps"
	"sync"
	"time"
)

// usePrecision is how often a key's last use is stored, at most.
const usePrecision = time.Minute

// uses collects when keys were last used, so that no request waits for that to be stored.
type uses struct {
	mu sync.Mutex
	// noted has the last use that was noted for each key. unstored has those of the uses that the store lacks.
	noted, unstored map[string]time.Time
}

func (u *uses) note(id string, now time.Time) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if now.Sub(u.noted[id]) < usePrecision {
		return
	}
	if u.noted == nil {
		u.noted = map[string]time.Time{}
		u.unstored = map[string]time.Time{}
	}
	u.noted[id] = now
	u.unstored[id] = now
}

func (u *uses) waiting() map[string]time.Time {
	u.mu.Lock()
	defer u.mu.Unlock()
	return maps.Clone(u.unstored)
}

func (u *uses) markStored(stored map[string]time.Time) {
	u.mu.Lock()
	defer u.mu.Unlock()
	maps.DeleteFunc(u.unstored, func(id string, at time.Time) bool { return at.Equal(stored[id]) })
}

func (u *uses) forgetOld(now time.Time) {
	u.mu.Lock()
	defer u.mu.Unlock()
	maps.DeleteFunc(u.noted, func(_ string, at time.Time) bool { return now.Sub(at) > usePrecision })
}

// StoreUses stores when keys were last used.
func (k *Keys) StoreUses(ctx context.Context) error {
	waiting := k.uses.waiting()
	if len(waiting) == 0 {
		return nil
	}
	err := k.store.RecordKeyUses(ctx, waiting)
	if err == nil {
		k.uses.markStored(waiting)
	}
	return err
}
