package client

import (
	"context"
	"errors"
	"iter"
	"net/http"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/backoff"
	"example.com/sluice/internal/wire"
)

type (
	// Provider describes an enrolled host.
	Provider = wire.Provider
	// ProviderState is "online", "offline", "draining", "cordoned", "held" or "revoked".
	ProviderState = wire.ProviderState
	// ProviderFilter chooses providers. A field that is zero chooses all.
	ProviderFilter = wire.ProviderFilter
)

// Providers yields the enrolled hosts.
func (c *Client) Providers(ctx context.Context) iter.Seq2[Provider, error] {
	return pages[Provider](ctx, c, "/v1/providers")
}

// FindProviders yields the enrolled hosts that a filter chooses.
func (c *Client) FindProviders(ctx context.Context, filter ProviderFilter) iter.Seq2[Provider, error] {
	return pagesWith[Provider](ctx, c, "/v1/providers", filterQuery(map[string]string{
		"name":       filter.Name,
		"state":      string(filter.State),
		"pool":       filter.Pool,
		"older_than": filter.OlderThan,
	}))
}

// Provider describes one enrolled host.
func (c *Client) Provider(ctx context.Context, name string) (Provider, error) {
	return c.onProvider(ctx, http.MethodGet, name, "")
}

// SetProviderPool puts a provider into a pool, which is made if it is new. The pool "" takes it out of its pool.
func (c *Client) SetProviderPool(ctx context.Context, name, pool string) (Provider, error) {
	if err := copywork.CheckLabel("provider name", name); err != nil {
		return Provider{}, err
	}
	r := post("/v1/providers/"+name, wire.ProviderChange{Pool: &pool})
	r.method = http.MethodPatch
	return call[Provider](ctx, c, r)
}

// DrainProvider stops new work from going to a provider. Its open work continues.
func (c *Client) DrainProvider(ctx context.Context, name string) (Provider, error) {
	return c.onProvider(ctx, http.MethodPost, name, "/drain")
}

// AwaitDrained returns a provider that is draining once it has no open work.
func (c *Client) AwaitDrained(ctx context.Context, name string) (Provider, error) {
	delays := backoff.Backoff{Min: 10 * time.Millisecond, Max: time.Second}
	for {
		p, err := c.Provider(ctx, name)
		if err != nil || p.QueueDepth == 0 {
			return p, err
		}
		if p.State != wire.Draining {
			return p, copywork.Errorf(copywork.Conflict, "the provider %s is %s, not draining", name, p.State).
				WithRemedy("Drain it again.")
		}
		if delays.Wait(ctx) != nil {
			return p, contextError(ctx)
		}
	}
}

// UndrainProvider gives a provider work again.
func (c *Client) UndrainProvider(ctx context.Context, name string) (Provider, error) {
	return c.onProvider(ctx, http.MethodPost, name, "/undrain")
}

// CordonProvider stops new changes and commands from going to a provider. Its sandboxes can still be read, so that their
// outputs can be collected.
func (c *Client) CordonProvider(ctx context.Context, name string) (Provider, error) {
	return c.onProvider(ctx, http.MethodPost, name, "/cordon")
}

// UncordonProvider gives a provider changes and commands again.
func (c *Client) UncordonProvider(ctx context.Context, name string) (Provider, error) {
	return c.onProvider(ctx, http.MethodPost, name, "/uncordon")
}

// AdmitProvider lets a provider link that has been held since the hub was restored.
func (c *Client) AdmitProvider(ctx context.Context, name string) (Provider, error) {
	return c.onProvider(ctx, http.MethodPost, name, "/admit")
}

// RevokeProvider bans a host's identity: its link and transfers are cut, its open
// work fails, and it cannot renew. Its name stays taken.
func (c *Client) RevokeProvider(ctx context.Context, name string) (Provider, error) {
	return c.onProvider(ctx, http.MethodPost, name, "/revoke")
}

// RemoveProvider revokes a host, and frees its name.
func (c *Client) RemoveProvider(ctx context.Context, name string) error {
	// A removal whose answer was lost is repeated, and then finds no provider. Only a lookup beforehand can tell that
	// case from a wrong name.
	_, lookErr := c.Provider(ctx, name)
	if errors.Is(lookErr, copywork.HubUnreachable) {
		return lookErr
	}
	_, err := c.onProvider(ctx, http.MethodDelete, name, "")
	if lookErr == nil && errors.Is(err, copywork.NotFound) {
		return nil
	}
	return err
}

func (c *Client) onProvider(ctx context.Context, method, name, action string) (Provider, error) {
	if err := copywork.CheckLabel("provider name", name); err != nil {
		return Provider{}, err
	}
	return call[Provider](ctx, c, request{method: method, path: "/v1/providers/" + name + action})
}
