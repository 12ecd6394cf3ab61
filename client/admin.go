package client

import (
	"context"
	"iter"
	"net/http"
	"net/url"
	"unicode/utf8"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/secret"
	"example.com/sluice/internal/wire"
)

type (
	// TicketRequest says which transfer a ticket is for. docs/reference/api.md describes its fields.
	TicketRequest = wire.TicketRequest
	// Ticket is the right to one transfer.
	Ticket = wire.Ticket
	// TokenRequest says how often a new join token can be used, and for how long.
	TokenRequest = wire.TokenRequest
	// Token describes a join token.
	Token = wire.Token
	// Sandbox describes a sandbox of a provider that is online.
	Sandbox = wire.Sandbox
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
	return revoke[Token](ctx, c, "/v1/tokens/", id, nil)
}

func revoke[T any](ctx context.Context, c *Client, path, id string, query url.Values) (record T, err error) {
	if err := checkID(id); err != nil {
		return record, err
	}
	return call[T](ctx, c, request{method: http.MethodDelete, path: path + id, query: query})
}

// checkID keeps a secret that was given by mistake from reaching a URL or an error.
func checkID(id string) error {
	if len(id) > secret.IDLength || copywork.CheckLabel("id", id) != nil {
		return copywork.Errorf(copywork.InvalidRequest, "that is not an id of a key or a join token").
			WithRemedy("Give the id that `sluice key ls` or `sluice token ls` shows, not the secret.")
	}
	return nil
}

// SandboxDetails is what a sandbox's agent sees in it: its state, user, working directory and mounts.
type SandboxDetails = wire.SandboxDetails

// Sandbox describes one sandbox, which is named as in a Remote. The key must allow read or exec.
func (c *Client) Sandbox(ctx context.Context, name string) (SandboxDetails, error) {
	l, err := c.newLiveCall(name, "", copywork.Request{Kind: copywork.KindInspect})
	if err != nil {
		return SandboxDetails{}, err
	}
	return getJSON[SandboxDetails](ctx, l)
}
