package fleet

import (
	"context"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/cluster"
	"example.com/sluice/hub/internal/store"
)

// cloneTimeout is how long a provider's old link has to answer before a new link replaces it.
const cloneTimeout = 3 * time.Second

// Attach puts a provider online until detach is called with the time at which the hub last heard from it.
//
// The hub is often the last to learn that a connection is dead, so if the provider still has a link, Attach probes
// that link. If an agent answers, two hosts share one identity. The first host keeps the identity, and the second gets
// the error [copywork.NameTaken].
func (f *Fleet) Attach(
	ctx context.Context, provider string, hello Hello,
) (link *Link, detach func(lastContact time.Time), err error) {
	for link == nil {
		link, err = f.tryAttach(ctx, provider, hello)
		if err != nil {
			return nil, nil, err
		}
	}
	f.recordSeen(ctx, provider, hello, f.now())
	return link, func(lastContact time.Time) { f.detach(ctx, link, lastContact) }, nil
}

// tryAttach returns neither a link nor an error if the provider's link has changed meanwhile.
func (f *Fleet) tryAttach(ctx context.Context, provider string, hello Hello) (*Link, error) {
	version, err := f.cluster.RefreshLink(ctx, provider)
	if err != nil {
		return nil, err
	}
	old := f.Presence(provider).Link
	if old != nil && old.Ping(ctx, cloneTimeout) {
		return nil, f.refuseClone(ctx, provider, old.Address, hello.Address)
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	link := newLocalLink(ctx, provider, hello)
	attached, err := f.cluster.AttachLink(ctx, cluster.Attachment{
		Record:             store.Link{Provider: provider, ID: link.id, Hello: hello, Version: version},
		Install:            func() { f.setLink(provider, link) },
		InstallIfUnchanged: func() bool { return f.compareAndSwapLink(provider, old, link) },
	})
	if !attached {
		link.cancel(nil)
		return nil, err
	}
	return link, nil
}

func (f *Fleet) detach(ctx context.Context, link *Link, lastContact time.Time) {
	link.cancel(nil)
	if wasCurrent := f.compareAndSwapLink(link.Provider, link, nil); !wasCurrent {
		return
	}
	if recorded := f.cluster.DetachLink(ctx, link.Provider, link.id); recorded {
		f.recordSeen(ctx, link.Provider, link.Hello, lastContact)
	}
}

// recordSeen ignores errors, because a store that cannot record the time must not keep a provider offline.
func (f *Fleet) recordSeen(ctx context.Context, provider string, hello Hello, seen time.Time) {
	_, _ = f.store.ChangeProvider(ctx, provider, func(p *store.Provider) error {
		p.Seen = seen
		p.Version = hello.Version
		p.Address = hello.Address
		return nil
	})
}

// refuseClone returns the error for a second host that shows a provider's identity, and records the clash if it can.
func (f *Fleet) refuseClone(ctx context.Context, provider, firstAddress, secondAddress string) error {
	_, _ = f.store.ChangeProvider(ctx, provider, func(p *store.Provider) error {
		p.Clashed = f.now()
		p.ClashAddress = secondAddress
		return nil
	})
	const message = "the identity of %s is in use by another agent, which is linked from %s: " +
		"one of the two hosts is a clone"
	const remedy = "Empty the clone's state directory, and enroll it under a name of its own. " +
		"Make images before enrolling."
	return copywork.Errorf(copywork.NameTaken, message, provider, firstAddress).WithRemedy(remedy)
}
