package fleet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/auth"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/internal/backoff"
)

const (
	// reportTimeout is how long a lookup waits for some provider to report a name.
	reportTimeout = 2 * time.Second
	// confirmTimeout is how long a provider has to confirm a hint.
	confirmTimeout = 2 * time.Second
	// maxAsked is how many providers one lookup asks. A name that more of them report is ambiguous.
	maxAsked = 8
	// relinkTime is how long after the hub's start its providers are expected to be on their way back.
	relinkTime = 30 * time.Second
)

// lookup finds which provider of a pool has a sandbox. It asks only the providers that have reported the name, and
// disregards every provider that the key does not see.
type lookup struct {
	fleet *Fleet
	// globs has those of the key's globs that match the sandbox's name.
	globs         auth.Globs
	pool, sandbox string
}

// verdict is what a lookup has learned from a provider that has reported the name.
type verdict int

const (
	confirmed verdict = iota
	denied
	// undecided is the verdict if the provider is online, but its answer is late or is some other error.
	undecided
	offline
)

func (l lookup) run(ctx context.Context, opts LookupOptions) (provider string, err error) {
	if opts.FirstTry != nil {
		provider, err := opts.FirstTry(ctx)
		if err != nil {
			return "", err
		}
		if provider != "" {
			return provider, l.checkFirstTry(ctx, provider)
		}
	}
	began := time.Now()
	delays := backoff.Backoff{Min: 20 * time.Millisecond, Max: 200 * time.Millisecond}
	for {
		found, err := l.askHinted(ctx)
		if err != nil {
			return "", err
		}
		if len(found[confirmed]) > 0 {
			return l.onlyOne(found[confirmed])
		}
		// The sandbox may have moved from an offline provider, so the lookup goes on while it waits for that provider.
		timeout := reportTimeout
		if len(found[undecided]) == 0 && len(found[offline]) > 0 {
			timeout = max(timeout, opts.Wait)
		}
		left := timeout - time.Since(began)
		switch {
		case left > 0:
			if err := backoff.Sleep(ctx, min(delays.Next(), left)); err != nil {
				return "", err
			}
		case len(found[undecided]) > 0:
			// The request goes to that provider, and meets its error or its delay there.
			return l.onlyOne(found[undecided])
		case len(found[offline]) > 0:
			return "", Offline(found[offline][0], timeout)
		default:
			return "", l.notFound(ctx)
		}
	}
}

// checkFirstTry refuses a retry whose provider is no longer one that the lookup could have found.
func (l lookup) checkFirstTry(ctx context.Context, provider string) error {
	p, err := l.fleet.store.Provider(ctx, provider)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return err
	}
	if p.Pool == l.pool && l.globs.MatchProvider(p) {
		return nil
	}
	const message = "this idempotency key was used for work on a provider that is not in the pool %s now"
	return copywork.Errorf(copywork.Conflict, message, l.pool).
		WithRemedy("`sluice work ls` shows how that work ended. For new work, use a new --id (over HTTP, Idempotency-Key).")
}

func (l lookup) disregards(p store.Provider) bool {
	return trusted(p) != nil || !l.globs.MatchProvider(p)
}

// askHinted asks the providers that have reported the name, all at once, and returns their names by verdict.
func (l lookup) askHinted(ctx context.Context) (map[verdict][]string, error) {
	hinted, err := l.fleet.store.HintedProviders(ctx, l.pool, l.sandbox)
	if err != nil {
		return nil, err
	}
	found := map[verdict][]string{}
	var links []*Link
	for _, p := range slices.DeleteFunc(hinted, l.disregards) {
		if link := l.fleet.Presence(p.Name).Link; link != nil {
			links = append(links, link)
		} else {
			found[offline] = append(found[offline], p.Name)
		}
	}
	if len(links) > maxAsked {
		return nil, l.ambiguous(links[0].Provider, links[1].Provider)
	}
	verdicts := make([]verdict, len(links))
	var asking sync.WaitGroup
	for i, link := range links {
		asking.Go(func() { verdicts[i] = l.ask(ctx, link) })
	}
	asking.Wait()
	for i, link := range links {
		found[verdicts[i]] = append(found[verdicts[i]], link.Provider)
	}
	return found, context.Cause(ctx)
}

func (l lookup) ask(ctx context.Context, link *Link) verdict {
	ctx, cancel := context.WithTimeout(ctx, confirmTimeout)
	defer cancel()
	// Only a replica that can answer through the relay knows the flag ReportsNames, and so passes it on.
	found, err := link.querySandboxes(ctx, Query{Name: l.sandbox, Urgent: link.ReportsNames})
	switch {
	case len(found) > 0 || errors.Is(err, copywork.SandboxAmbiguous): // The error says that two of its sources have it.
		return confirmed
	case err == nil || errors.Is(err, copywork.SandboxNotFound):
		return denied
	case errors.Is(err, copywork.ProviderOffline):
		return offline
	}
	return undecided
}

func (l lookup) onlyOne(providers []string) (string, error) {
	if len(providers) > 1 {
		return "", l.ambiguous(providers[0], providers[1])
	}
	return providers[0], nil
}

func (l lookup) ambiguous(first, second string) error {
	const message = "both %s and %s, in the pool %s, report a sandbox named %s"
	return copywork.Errorf(copywork.SandboxAmbiguous, message, first, second, l.pool, l.sandbox).
		WithRemedy("Write " + l.sandbox + "@PROVIDER, or rename one of them.")
}

// notFound returns the error for a name that no provider has. It says so if some provider could have it all the same.
func (l lookup) notFound(ctx context.Context) error {
	f := l.fleet
	justStarted := f.now().Sub(f.started) < relinkTime
	var doubt, notRelinked string
	err := f.eachInPool(ctx, l.pool, func(p store.Provider) (more bool) {
		presence := f.Presence(p.Name)
		switch {
		case l.disregards(p):
		case justStarted && presence.Link == nil && presence.Since.Equal(f.started) && !p.Seen.IsZero():
			notRelinked = p.Name
		case doubt != "":
		case presence.Link == nil:
			doubt = fmt.Sprintf(". It could be on %s, which is offline", p.Name)
		case p.PoolWarning != "":
			doubt = fmt.Sprintf(". It could be on %s: %s", p.Name, p.PoolWarning)
		}
		return notRelinked == "" && (justStarted || doubt == "")
	})
	if err != nil {
		return err
	}
	const message = "no provider of the pool %s has reported a sandbox named %s%s"
	if notRelinked != "" {
		doubt = fmt.Sprintf(", and %s has not linked again since the hub started", notRelinked)
		return copywork.Errorf(copywork.ProviderOffline, message, l.pool, l.sandbox, doubt).WithRemedy("Try again.")
	}
	return copywork.Errorf(copywork.SandboxNotFound, message, l.pool, l.sandbox, doubt).
		WithRemedy("`sluice sandbox ls` lists those that exist. Any other name, such as a container's id, needs @PROVIDER.")
}
