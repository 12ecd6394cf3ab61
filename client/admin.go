package client

import (
	"context"
	"iter"
	"net/http"
	"unicode/utf8"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/wire"
)

type (
	// TicketRequest says which transfer a ticket is for. docs/api.md describes its fields.
	TicketRequest = wire.TicketRequest
	// Ticket is the right to one transfer.
	Ticket = wire.Ticket
	// KeyRequest says what a new key allows, where, and for how long.
	KeyRequest = wire.KeyRequest
	// Key describes an API key.
	Key = wire.Key
	// Permission is something that a key allows.
	Permission = wire.Permission
	// TokenRequest says how often a new join token can be used, and for how long.
	TokenRequest = wire.TokenRequest
	// Token describes a join token.
	Token = wire.Token
	// Sandbox describes a sandbox of a provider that is online.
	Sandbox = wire.Sandbox
)

// What a key can allow. Admin includes the others.
const (
	Read  = wire.Read
	Write = wire.Write
	Exec  = wire.Exec
	Admin = wire.Admin
)

// CreateTicket makes the right to one transfer, for someone who has no key.
func (c *Client) CreateTicket(ctx context.Context, req TicketRequest) (Ticket, error) {
	if req.Wait == nil {
		req.Wait = &c.wait
	}
	if !utf8.ValidString(req.Path) {
		req.PathB64 = []byte(req.Path)
	}
	return call[Ticket](ctx, c, post("/v1/tickets", req))
}

// Sandboxes yields the sandboxes that the key may touch, on providers that are online.
// If a provider fails to list its own, the others still come, and then a
// [copywork.Partial] error that names it.
func (c *Client) Sandboxes(ctx context.Context) iter.Seq2[Sandbox, error] {
	return pages[Sandbox](ctx, c, "/v1/sandboxes")
}

// CreateKey makes an API key. Its Secret is given only now.
func (c *Client) CreateKey(ctx context.Context, req KeyRequest) (Key, error) {
	return call[Key](ctx, c, post("/v1/keys", req))
}

// WhoAmI describes the client's own key, without its secret. Any key may ask.
func (c *Client) WhoAmI(ctx context.Context) (Key, error) {
	return call[Key](ctx, c, request{method: http.MethodGet, path: "/v1/whoami"})
}

// Keys yields the API keys.
func (c *Client) Keys(ctx context.Context) iter.Seq2[Key, error] {
	return pages[Key](ctx, c, "/v1/keys")
}

// RevokeKey ends a key, its tickets and its live transfers.
func (c *Client) RevokeKey(ctx context.Context, id string) (Key, error) {
	return revoke[Key](ctx, c, "/v1/keys/", id)
}

// CreateToken makes a join token. Its Secret is given only now.
func (c *Client) CreateToken(ctx context.Context, req TokenRequest) (Token, error) {
	return call[Token](ctx, c, post("/v1/tokens", req))
}

// Tokens yields the join tokens.
func (c *Client) Tokens(ctx context.Context) iter.Seq2[Token, error] {
	return pages[Token](ctx, c, "/v1/tokens")
}

// RevokeToken keeps a join token from being used again.
func (c *Client) RevokeToken(ctx context.Context, id string) (Token, error) {
	return revoke[Token](ctx, c, "/v1/tokens/", id)
}

func revoke[T any](ctx context.Context, c *Client, path, id string) (record T, err error) {
	const idLength = 26
	// A secret given by mistake must reach neither a URL nor an error.
	if len(id) > idLength || copywork.CheckLabel("id", id) != nil {
		return record, copywork.Errorf(copywork.InvalidRequest, "that is not an id").
			WithRemedy("Give the id that `ls` shows, not the secret.")
	}
	return call[T](ctx, c, request{method: http.MethodDelete, path: path + id})
}
