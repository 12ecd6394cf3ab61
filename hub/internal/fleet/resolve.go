package fleet

import (
	"context"
	"errors"
	"strings"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/auth"
	"example.com/sluice/hub/internal/store"
)

// LookupOptions matter only if a sandbox's name leads to a pool.
type LookupOptions struct {
	// Wait is how long an offline provider that has reported the name is waited for.
	Wait time.Duration
	// FirstTry, if set, returns the provider that got an earlier try of the same request, or "" if none did.
	FirstTry func(context.Context) (provider string, err error)
}

// scope is where a sandbox's name leads. Exactly one of its fields is set.
type scope struct{ provider, pool string }

// Resolve splits NAME, NAME@PROVIDER or NAME@POOL, and finds the sandbox's provider.
func (f *Fleet) Resolve(
	ctx context.Context, key auth.Key, name string, opts LookupOptions,
) (sandbox, provider string, err error) {
	sandbox, suffix, qualified := strings.Cut(name, "@")
	err = copywork.CheckLabel("sandbox name", sandbox)
	if err == nil && qualified {
		err = copywork.CheckLabel("provider name", suffix)
	}
	globs, seesName := key.Sandboxes().ForName(sandbox)
	var in scope
	switch {
	case err != nil:
	case !seesName:
		err = outOfReach(key.Sandboxes(), name)
	case qualified:
		in, err = f.namedScope(ctx, globs, sandbox, suffix)
	default:
		in, err = f.onlyScope(ctx, globs, sandbox)
	}
	if err != nil || in.pool == "" {
		return sandbox, in.provider, err
	}
	provider, err = lookup{fleet: f, globs: globs, pool: in.pool, sandbox: sandbox}.run(ctx, opts)
	return sandbox, provider, err
}

func outOfReach(globs auth.Globs, name string) error {
	const message = "this key is limited to the sandboxes %s, and %s is not one"
	return copywork.Errorf(copywork.Forbidden, message, globs, name).
		WithRemedy("Use a key whose --sandbox matches it.")
}

// namedScope returns the provider or pool that follows a sandbox's @. If the key does not see it, the error is the same
// whether or not it exists.
func (f *Fleet) namedScope(ctx context.Context, globs auth.Globs, sandbox, name string) (scope, error) {
	p, err := f.store.Provider(ctx, name)
	switch {
	case err == nil && globs.MatchProvider(p):
		return scope{provider: name}, nil
	case err == nil:
		return scope{}, outOfReach(globs, sandbox+"@"+name)
	case !errors.Is(err, store.ErrNotFound):
		return scope{}, err
	}
	seen, err := f.seesPool(ctx, globs, name)
	switch {
	case err != nil:
		return scope{}, err
	case seen:
		return scope{pool: name}, nil
	case globs.MatchProvider(store.Provider{Name: name}):
		return scope{}, noProvider(copywork.SandboxNotFound, name)
	}
	return scope{}, outOfReach(globs, sandbox+"@"+name)
}

// seesPool reports whether a pool has this name, and the key sees all or some of its providers.
func (f *Fleet) seesPool(ctx context.Context, globs auth.Globs, name string) (seen bool, err error) {
	exists, err := f.store.IsPool(ctx, name)
	if err != nil || !exists {
		return false, err
	}
	if globs.MatchProvider(store.Provider{Pool: name}) {
		return true, nil
	}
	err = f.eachInPool(ctx, name, func(p store.Provider) (more bool) {
		seen = globs.MatchProvider(p)
		return !seen
	})
	return seen, err
}

// onlyScope returns the scope of a bare name, which is the one provider or the one pool that the key sees.
func (f *Fleet) onlyScope(ctx context.Context, globs auth.Globs, sandbox string) (scope, error) {
	seen, err := f.twoScopes(ctx, globs)
	switch {
	case err != nil:
		return scope{}, err
	case len(seen) == 0:
		const message = "there is no sandbox named %s, since this key sees no provider"
		return scope{}, copywork.Errorf(copywork.SandboxNotFound, message, sandbox).
			WithRemedy("Enroll a host with `sluice token create` and `sluice-agent enroll`. A revoked host does not count, " +
				"and `sluice provider ls` shows those.")
	case len(seen) > 1:
		const message = "%s could be on any of several providers, such as %s or %s"
		return scope{}, copywork.Errorf(copywork.SandboxAmbiguous, message, sandbox, seen[0], seen[1]).
			WithRemedy("Write " + sandbox + "@PROVIDER or " + sandbox + "@POOL. `sluice sandbox ls` shows which.")
	}
	return seen[0], nil
}

func (s scope) String() string {
	if s.pool != "" {
		return "those of the pool " + s.pool
	}
	return s.provider
}

// twoScopes returns up to two of the pools, and of the providers outside pools, that a key sees. A revoked provider does
// not count. It skips the rest of a pool once it has seen one of its providers, so a pool's size costs nothing.
func (f *Fleet) twoScopes(ctx context.Context, globs auth.Globs) (seen []scope, err error) {
	if name := globs.Only(); name != "" {
		return f.scopeCalled(ctx, name)
	}
	const afterAllNames = "~"
	var after store.Provider
	for limit := 2; ; limit = providerPageSize {
		page, err := f.store.ProvidersByPool(ctx, after.Pool, after.Name, limit)
		for _, p := range page {
			if p.Pool == after.Pool && after.Name == afterAllNames {
				continue
			}
			after = p
			switch {
			case trusted(p) != nil || !globs.MatchProvider(p):
			case p.Pool == "":
				seen = append(seen, scope{provider: p.Name})
			default:
				seen = append(seen, scope{pool: p.Pool})
				after.Name = afterAllNames
			}
			if len(seen) == 2 {
				return seen, nil
			}
		}
		if err != nil || len(page) < limit {
			return seen, err
		}
	}
}

// scopeCalled returns the pool, or the provider that is not revoked, of this name. There may be none.
func (f *Fleet) scopeCalled(ctx context.Context, name string) ([]scope, error) {
	p, err := f.store.Provider(ctx, name)
	if err == nil && trusted(p) == nil {
		return []scope{{provider: name}}, nil
	}
	if !errors.Is(err, store.ErrNotFound) {
		return nil, err
	}
	exists, err := f.store.IsPool(ctx, name)
	if !exists {
		return nil, err
	}
	return []scope{{pool: name}}, nil
}
