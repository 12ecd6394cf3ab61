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
	ctx      context.Context
	cancel   context.CancelFunc
	returned atomic.Bool
}

func newCaller(r *rig.Rig) *caller {
	p := proxy.Start(r.T, r.APIAddress())
	cfg := r.Config
	cfg.URL = "https://" + p.Addr
	return &caller{client: r.Client(cfg), proxy: p}
}

// beginCall returns the context for one call, and a function to run when that call has returned.
func (c *caller) beginCall(ctx context.Context) (_ context.Context, end func()) {
	ctx, cancel := context.WithCancel(ctx)
	current := &call{ctx: ctx, cancel: cancel}
	c.latest.Store(current)
	return ctx, func() {
		cancel()
		current.returned.Store(true)
	}
}
