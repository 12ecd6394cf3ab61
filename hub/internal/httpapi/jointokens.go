package httpapi

import (
	"net/http"

	"example.com/sluice/internal/wire"
)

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
