package history

import (
	"context"
	"sync/atomic"

	"example.com/sluice/client"
	"example.com/sluice/test/internal/proxy"
	"example.com/sluice/test/internal/rig"
)

// caller is a Go client that reaches the hub through a proxy of its own, so that a fault can strike it alone.
type caller struct {
	client *client.Client
	proxy  *proxy.Proxy
	// latest is the call that is under way, or else the last one.
	latest atomic.Pointer[call]
}

type call struct {
	cancel   context.CancelFunc
	returned atomic.Bool
}

func newCaller(r *rig.Rig) *caller {
	p := proxy.Start(r.T, r.APIAddress())
	cfg := r.Config
	cfg.URL = "https://" + p.Addr
	c := &caller{client: r.Client(cfg), proxy: p}
	_, end := c.beginCall(r.T.Context()) // This ensures that latest is never nil.
	end()
	return c
}

// beginCall returns the context for one call, and a function to run when that call has returned.
func (c *caller) beginCall(ctx context.Context) (_ context.Context, end func()) {
	ctx, cancel := context.WithCancel(ctx)
	current := &call{cancel: cancel}
	c.latest.Store(current)
	return ctx, func() {
		cancel()
		current.returned.Store(true)
	}
}

// abandon silences the caller's connections and cancels its call. The proxy holds the request or its answer until
// release is called, so a change usually ends with an unknown outcome, and may reach the hub long after that.
func (c *caller) abandon() (abandoned *call, release func()) {
	release = c.proxy.Blackhole()
	c.client.Close() // On an idle connection, the request to cancel the work would wait for its whole timeout.
	abandoned = c.latest.Load()
	abandoned.cancel()
	return abandoned, release
}
