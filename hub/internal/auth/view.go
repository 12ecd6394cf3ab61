package auth

import (
	"context"
	"slices"
	"strings"

	"example.com/sluice/hub/internal/store"
	"example.com/sluice/hub/internal/work"
	"example.com/sluice/internal/wire"
)

// Managed returns the keys whose work a key may read and cancel. An admin of the whole fleet manages all keys. A limited
// admin manages its family, which is itself and the keys that were made from it. Any other key manages only itself.
func (k Key) Managed() store.Owners {
	if k.IsFleetAdmin() {
		return store.Owners{}
	}
	return store.Owners{Key: k.ID, Descendants: k.Allows(wire.Admin)}
}

// watched returns the keys whose receipts and audit records a key may see, at least in its own sandboxes. An observer
// sees no more than the admin who made it.
func (k Key) watched() store.Owners {
	if k.IsFleetAdmin() || !k.lists(wire.Observe) {
		return k.Managed()
	}
	return store.Owners{Key: k.Observes, Descendants: k.Observes != ""}
}

// Manages reports whether the key with the given id is among those that key manages.
func (k *Keys) Manages(ctx context.Context, key Key, id string) (bool, error) {
	return k.isAmong(ctx, id, key.Managed())
}

func (k *Keys) isAmong(ctx context.Context, id string, owners store.Owners) (bool, error) {
	if owners.Key == "" || owners.Key == id {
		return true, nil
	}
	if !owners.Descendants {
		return false, nil
	}
	return k.store.IsDescendant(ctx, id, owners.Key)
}

// View says which receipts and audit records a key sees in a list.
type View struct {
	// Owners has the keys to which those belong. The store must choose them, and Sees decides the rest.
	Owners store.Owners

	// globs confines an observer, except in what belongs to the keys in managed.
	globs   Globs
	managed map[string]bool
	// filter is the caller's own choice of sandboxes.
	filter Globs
	pools  map[string]string // by provider
}

// View returns what key sees. A sandboxGlob other than "" narrows the view.
func (k *Keys) View(ctx context.Context, key Key, sandboxGlob string) (View, error) {
	v := View{Owners: key.watched()}
	if sandboxGlob != "" {
		if err := checkGlob(sandboxGlob); err != nil {
			return v, err
		}
		v.filter = Globs{sandboxGlob}
	}
	if key.lists(wire.Observe) && !key.Sandboxes().matchAll() {
		family, err := k.store.Family(ctx, key.ID)
		if err != nil {
			return v, err
		}
		v.globs = key.Sandboxes()
		v.managed = make(map[string]bool, len(family))
		for _, id := range family {
			v.managed[id] = true
		}
	}
	var err error
	namesHost := func(glob string) bool { return strings.Contains(glob, "@") }
	if slices.ContainsFunc(slices.Concat(v.globs, v.filter), namesHost) {
		v.pools, err = k.store.PoolsByProvider(ctx)
	}
	return v, err
}

// Sees reports whether the view has a record of one of its Owners. sandbox is "" if the record concerns none.
func (v View) Sees(owner, sandbox, provider string) bool {
	inside := func(globs Globs) bool {
		return len(globs) == 0 ||
			sandbox != "" && globs.Match(sandbox, store.Provider{Name: provider, Pool: v.pools[provider]})
	}
	// A request that was refused before its sandbox was found has no provider, and may have been for any.
	_, nameFits := v.filter.ForName(sandbox)
	isChosen := inside(v.filter) || sandbox != "" && provider == "" && nameFits
	return isChosen && (v.managed[owner] || inside(v.globs))
}

// SeesWork reports whether key may see a work's receipt.
func (k *Keys) SeesWork(ctx context.Context, key Key, w work.Work) (bool, error) {
	if w.Key == key.ID {
		return true, nil
	}
	view, err := k.View(ctx, key, "")
	if err != nil || !view.Sees(w.Key, w.Sandbox, w.Provider) {
		return false, err
	}
	return k.isAmong(ctx, w.Key, view.Owners)
}
