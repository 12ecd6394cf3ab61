package client

import (
	"context"
	"iter"
	"net/http"
	"net/url"
	"time"

	"example.com/sluice/internal/wire"
)

type (
	// KeyRequest says what a new key allows, where, and for how long.
	KeyRequest = wire.KeyRequest
	// Key describes an API key.
	Key = wire.Key
	// Permission is something that a key allows.
	Permission = wire.Permission
)

// What a key can allow. Admin includes the others.
const (
	Read    = wire.Read
	Write   = wire.Write
	Exec    = wire.Exec
	Observe = wire.Observe
	Admin   = wire.Admin
)

// CreateKey makes an API key. Its Secret is given only now.
func (c *Client) CreateKey(ctx context.Context, req KeyRequest) (Key, error) {
	return call[Key](ctx, c, post("/v1/keys", req))
}

// WhoAmI describes the client's own key, without its secret. Any key may ask.
func (c *Client) WhoAmI(ctx context.Context) (Key, error) {
	return call[Key](ctx, c, request{method: http.MethodGet, path: "/v1/whoami"})
}

// Keys yields the API keys. An admin that is limited to some sandboxes sees itself and the keys that were made from it.
func (c *Client) Keys(ctx context.Context) iter.Seq2[Key, error] {
	return pages[Key](ctx, c, "/v1/keys")
}

// RevokeKey ends a key, its tickets and its live transfers.
func (c *Client) RevokeKey(ctx context.Context, id string) (Key, error) {
	return revoke[Key](ctx, c, "/v1/keys/", id, nil)
}

// RevokeKeyAndDescendants is [Client.RevokeKey] for a key, the keys that it has made, those that they have made, and so on.
func (c *Client) RevokeKeyAndDescendants(ctx context.Context, id string) (Key, error) {
	return revoke[Key](ctx, c, "/v1/keys/", id, url.Values{"cascade": {"true"}})
}

// RotateKey gives a key a new Secret. The old secret is accepted for the length of grace, which may be 0. The key keeps
// its id, work, bundles, tickets and idempotency keys.
func (c *Client) RotateKey(ctx context.Context, id string, grace time.Duration) (Key, error) {
	if err := checkID(id); err != nil {
		return Key{}, err
	}
	return call[Key](ctx, c, post("/v1/keys/"+id+"/rotate", wire.Rotation{Grace: new(Duration(grace))}))
}

// Login exchanges the OIDC token of a CI job or a pod for a short-lived key. It needs no key in cfg, and sends none.
func Login(ctx context.Context, cfg Config, token string) (Key, error) {
	cfg.Key = ""
	c, err := newClient(cfg)
	if err != nil {
		return Key{}, err
	}
	defer c.Close()
	return call[Key](ctx, c, post("/v1/login", wire.Login{Token: token}))
}
