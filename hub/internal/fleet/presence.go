package fleet

import (
	"context"
	"time"

	"example.com/sluice/copywork"
)

// Presence says whether a provider is online.
type Presence struct {
	// Link is nil if the provider is offline.
	Link *Link
	// Since is when the provider came online or went offline, as far as this process knows.
	Since time.Time
	// Changed is closed when this Presence is out of date.
	Changed chan struct{}
}

// Presence says whether an enrolled provider is online. On a replica the answer may lag, unless Refresh is called.
func (f *Fleet) Presence(provider string) Presence {
	f.mu.Lock()
	defer f.mu.Unlock()
	return *f.presenceLocked(provider)
}

// Refresh brings a provider's Presence up to date with the other replicas.
func (f *Fleet) Refresh(ctx context.Context, provider string) error {
	_, err := f.cluster.RefreshLink(ctx, provider)
	return err
}

// Notify tells a provider's link that there may be new work to offer. If workID is not "", that work has changed.
// An offline provider needs no notice, because its agent is offered all open work when it comes back.
func (f *Fleet) Notify(provider, workID string) {
	if link := f.Presence(provider).Link; link != nil {
		link.route.Notify(workID)
	}
}

func (f *Fleet) presenceLocked(provider string) *Presence {
	if f.presence[provider] == nil {
		f.presence[provider] = &Presence{Since: f.started, Changed: make(chan struct{})}
	}
	return f.presence[provider]
}

// setLink gives a provider a link, or with nil takes it offline. The link that it had before is ended.
func (f *Fleet) setLink(provider string, link *Link) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.setLinkLocked(provider, link)
}

// compareAndSwapLink is setLink, provided that the provider's link is still old.
func (f *Fleet) compareAndSwapLink(provider string, old, link *Link) (swapped bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.presenceLocked(provider).Link != old {
		return false
	}
	f.setLinkLocked(provider, link)
	return true
}

var errReplaced = copywork.Errorf(copywork.Conflict, "this link did not answer, and a newer one has taken its place")

func (f *Fleet) setLinkLocked(provider string, link *Link) {
	old := f.presenceLocked(provider)
	if old.Link == link {
		return
	}
	if old.Link != nil {
		old.Link.cancel(errReplaced)
	}
	f.presence[provider] = &Presence{Link: link, Since: f.now(), Changed: make(chan struct{})}
	close(old.Changed)
}

// forgetPresence drops the entry of a removed provider, so that a hub with many ephemeral providers does not grow.
func (f *Fleet) forgetPresence(provider string) { f.cluster.ForgetLink(provider, f.forgetIfOffline) }

func (f *Fleet) forgetIfOffline(provider string) (forgotten bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	presence := f.presence[provider]
	if presence == nil || presence.Link != nil {
		return false
	}
	delete(f.presence, provider)
	close(presence.Changed)
	return true
}

// Await returns a provider's link for new work, of which writes says whether it may change a sandbox. It waits up to
// wait for the provider to come online.
func (f *Fleet) Await(ctx context.Context, provider string, writes bool, wait time.Duration) (*Link, error) {
	if f.Presence(provider).Link == nil {
		if err := f.Refresh(ctx, provider); err != nil {
			return nil, err
		}
	}
	timer := time.NewTimer(wait)
	defer timer.Stop()
	for {
		presence := f.Presence(provider)
		if err := f.takesWork(ctx, provider, writes); err != nil {
			return nil, err
		}
		if presence.Link != nil {
			return presence.Link, nil
		}
		select {
		case <-presence.Changed:
		case <-timer.C:
			return nil, Offline(provider, wait)
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// Offline returns the error for a provider that did not come online in time.
func Offline(provider string, waited time.Duration) *copywork.Error {
	const message = "the provider %s is offline, and did not come back within %s"
	return copywork.Errorf(copywork.ProviderOffline, message, provider, waited).
		WithRemedy("Check that sluice-agent runs there and can reach the hub, or wait longer with --wait.")
}
