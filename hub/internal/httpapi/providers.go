package httpapi

import (
	"net/http"

	"go.uber.org/zap"

	"example.com/sluice/internal/wire"
)

func (a *API) listProviders(c *call, _ listProvidersRoute) error {
	return servePage(
		c,
		func(p wire.Provider) string { return p.Name },
		func(cursor string, limit int) ([]wire.Provider, error) {
			return a.Fleet.Providers(c.ctx, c.key, cursor, limit)
		},
	)
}

func (a *API) showProvider(c *call, _ showProviderRoute) error {
	p, err := a.Fleet.Provider(c.ctx, c.key, c.r.PathValue(paramName))
	if err != nil {
		return err
	}
	return reply(c, http.StatusOK, p)
}

func (a *API) changeProvider(c *call, _ changeProviderRoute) error {
	change, err := decode[wire.ProviderChange](c)
	if err != nil {
		return err
	}
	if change.Pool == nil {
		return invalid(`pool is missing; give the name of a pool, or "" for none`)
	}
	err = a.Fleet.SetPool(c.ctx, c.r.PathValue(paramName), *change.Pool)
	return a.providerChanged(c, "provider pool set", err, zap.String("pool", *change.Pool))
}

func (a *API) drainProvider(c *call, _ drainProviderRoute) error {
	return a.providerChanged(c, "provider drained", a.Fleet.Drain(c.ctx, c.r.PathValue(paramName), true))
}

func (a *API) undrainProvider(c *call, _ undrainProviderRoute) error {
	return a.providerChanged(c, "provider undrained", a.Fleet.Drain(c.ctx, c.r.PathValue(paramName), false))
}

func (a *API) revokeProvider(c *call, _ revokeProviderRoute) error {
	return a.providerChanged(c, "provider revoked", a.Broker.RevokeProvider(c.ctx, c.r.PathValue(paramName)))
}

func (a *API) providerChanged(c *call, event string, err error, fields ...zap.Field) error {
	if err != nil {
		return err
	}
	a.audit(c, event, append(fields, zap.String("provider", c.r.PathValue(paramName)))...)
	return a.showProvider(c, showProviderRoute{})
}

func (a *API) removeProvider(c *call, _ removeProviderRoute) error {
	if err := a.Broker.RemoveProvider(c.ctx, c.r.PathValue(paramName)); err != nil {
		return err
	}
	a.audit(c, "provider removed", zap.String("provider", c.r.PathValue(paramName)))
	c.start(http.StatusNoContent)
	return nil
}
