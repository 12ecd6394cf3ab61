package httpapi

import (
	"net/http"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/broker"
	"example.com/sluice/internal/wire"
)

// servePage is servePageOf with the usual bound on a page.
func servePage[T any](c *call, cursorOf func(T) string, fetch func(cursor string, limit int) ([]T, error)) error {
	return servePageOf(c, 1000, cursorOf, fetch)
}

// servePageOf answers with one page of up to most items. It fetches one extra item, to find out whether there is a next
// page.
func servePageOf[T any](
	c *call, most int, cursorOf func(T) string, fetch func(cursor string, limit int) ([]T, error),
) error {
	limit := c.limit(100, most)
	if c.invalid != nil {
		return c.invalid
	}
	items, err := fetch(c.query.Get(paramCursor), limit+1)
	if err != nil {
		return err
	}
	page := wire.Page[T]{Items: append([]T{}, items[:min(len(items), limit)]...)}
	if len(items) > limit {
		page.Next = cursorOf(items[limit-1])
	}
	return reply(c, http.StatusOK, page)
}

func (a *API) listSandboxes(c *call, _ listSandboxesRoute) error {
	limit := c.limit(100, 1000)
	if c.invalid != nil {
		return c.invalid
	}
	page, err := a.Fleet.Sandboxes(c.ctx, c.key, c.query.Get(paramCursor), limit)
	if err != nil {
		return err
	}
	return reply(c, http.StatusOK, page)
}

func (a *API) showSandbox(c *call, _ showSandboxRoute) error {
	request := broker.LiveRequest{Request: copywork.Request{Kind: copywork.KindInspect}, Format: copywork.FormatLines}
	return a.live(c, request, func(read *broker.LiveRead) error {
		details, err := onlyLine[wire.SandboxDetails](c, read)
		if err != nil {
			return err
		}
		details.Name = read.Work.Sandbox
		details.Provider = read.Work.Provider
		if details.Pool, err = a.Fleet.PoolOf(c.ctx, read.Work.Provider); err != nil {
			return err
		}
		details.Mounts = append([]copywork.Path{}, details.Mounts...)
		return reply(c, http.StatusOK, details)
	})
}

func (a *API) listTokens(c *call, _ listTokensRoute) error {
	return servePage(c, func(t wire.Token) string { return t.ID }, func(cursor string, limit int) ([]wire.Token, error) {
		return a.Fleet.Tokens(c.ctx, cursor, limit)
	})
}

func (a *API) createToken(c *call, _ createTokenRoute) error {
	req, err := decode[wire.TokenRequest](c)
	if err != nil {
		return err
	}
	token, err := a.Fleet.CreateToken(c.ctx, c.key, req, c.idempotency())
	if err != nil {
		return err
	}
	return reply(c, http.StatusCreated, token)
}

func (a *API) revokeToken(c *call, _ revokeTokenRoute) error {
	token, err := a.Fleet.RevokeToken(c.ctx, c.r.PathValue(paramID))
	if err != nil {
		return err
	}
	return reply(c, http.StatusOK, token)
}
