package httpapi

import (
	"net/http"

	"go.uber.org/zap"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/broker"
	"example.com/sluice/hub/internal/monitor"
	"example.com/sluice/internal/wire"
)

// servePage answers with one page. It fetches one extra item, to find out whether there is a next page.
func servePage[T any](c *call, cursorOf func(T) string, fetch func(cursor string, limit int) ([]T, error)) error {
	limit := c.limit(100, 1000)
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

func (a *API) listKeys(c *call, _ listKeysRoute) error {
	return servePage(c, func(k wire.Key) string { return k.ID }, func(cursor string, limit int) ([]wire.Key, error) {
		return a.Keys.List(c.ctx, cursor, limit)
	})
}

func (a *API) whoAmI(c *call, _ whoAmIRoute) error {
	return reply(c, http.StatusOK, c.key.Describe())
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
	a.audit(
		c,
		"join token created",
		zap.String("id", token.ID),
		zap.Int("uses", token.Uses),
		monitor.Text("replace", token.Replace),
		monitor.Text("pool", token.Pool),
	)
	return reply(c, http.StatusCreated, token)
}

func (a *API) revokeToken(c *call, _ revokeTokenRoute) error {
	token, err := a.Fleet.RevokeToken(c.ctx, c.r.PathValue(paramID))
	if err != nil {
		return err
	}
	a.audit(c, "join token revoked", zap.String("id", token.ID))
	return reply(c, http.StatusOK, token)
}

func (a *API) createKey(c *call, _ createKeyRoute) error {
	req, err := decode[wire.KeyRequest](c)
	if err != nil {
		return err
	}
	key, err := a.Keys.Create(c.ctx, c.key, req, c.idempotency())
	if err != nil {
		return err
	}
	a.audit(c, "key created", zap.String("id", key.ID), zap.Any("allow", key.Allow), monitor.Text("sandbox", key.Sandbox))
	return reply(c, http.StatusCreated, key)
}

func (a *API) revokeKey(c *call, _ revokeKeyRoute) error {
	key, err := a.Keys.Revoke(c.ctx, c.r.PathValue(paramID))
	if err != nil {
		return err
	}
	a.audit(c, "key revoked", zap.String("id", key.ID))
	if err := a.Broker.EndKey(c.ctx, key.ID); err != nil {
		return err
	}
	return reply(c, http.StatusOK, key)
}
