package httpapi

import (
	"context"
	"net/http"
	"strings"
	"time"

	"example.com/sluice/hub/internal/audit"
	"example.com/sluice/internal/wire"
)

func (a *API) listKeys(c *call, _ listKeysRoute) error {
	return servePage(c, func(k wire.Key) string { return k.ID }, func(cursor string, limit int) ([]wire.Key, error) {
		return a.Keys.List(c.ctx, c.key, cursor, limit)
	})
}

func (a *API) whoAmI(c *call, _ whoAmIRoute) error {
	return reply(c, http.StatusOK, c.key.Describe())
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
	return reply(c, http.StatusCreated, key)
}

func (a *API) rotateKey(c *call, _ rotateKeyRoute) error {
	req, err := decode[wire.Rotation](c)
	if err != nil {
		return err
	}
	grace := wire.DefaultGrace
	if req.Grace != nil {
		grace = time.Duration(*req.Grace)
	}
	key, err := a.Keys.Rotate(c.ctx, c.key, c.r.PathValue(paramID), grace, c.idempotency())
	if err != nil {
		return err
	}
	return reply(c, http.StatusOK, key)
}

func (a *API) revokeKey(c *call, _ revokeKeyRoute) error {
	cascade := c.flag(paramCascade)
	if c.invalid != nil {
		return c.invalid
	}
	key, err := a.Keys.Revoke(c.ctx, c.key, c.r.PathValue(paramID), cascade)
	if err != nil {
		return err
	}
	// The caller may have revoked its own key, which has ended the call's context.
	ctx := context.WithoutCancel(c.ctx)
	for _, id := range append([]string{key.ID}, key.AlsoRevoked...) {
		if err := a.Broker.EndKey(ctx, id); err != nil {
			return err
		}
	}
	return reply(c, http.StatusOK, key)
}

// login exchanges an OIDC token for a key. It takes no API key.
func (a *API) login(c *call, _ loginRoute) error {
	req, err := decode[wire.Login](c)
	if err != nil {
		return err
	}
	who, granted, err := a.Settings().Login.Match(c.ctx, strings.TrimSpace(req.Token))
	if err != nil {
		return err
	}
	key, err := a.Keys.Exchange(audit.WithActor(c.ctx, c.actor), who.Issuer, who.Subject, granted)
	if err != nil {
		return err
	}
	return reply(c, http.StatusCreated, key)
}
