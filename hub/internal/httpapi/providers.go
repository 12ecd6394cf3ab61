package httpapi

import (
	"context"
	"net/http"

	"example.com/sluice/internal/wire"
)

func (a *API) listProviders(c *call, _ listProvidersRoute) error {
	filter := wire.ProviderFilter{
		Name:      c.filter(paramName),
		State:     wire.ProviderState(c.filter(paramState)),
		Pool:      c.filter(paramPool),
		OlderThan: c.filter(paramOlderThan),
	}
	return servePage(
		c,
		func(p wire.Provider) string { return p.Name },
		func(cursor string, limit int) ([]wire.Provider, error) {
			return a.Fleet.Providers(c.ctx, c.key, filter, cursor, limit)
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
	return a.actOnProvider(c, func(ctx context.Context, name string) error {
		return a.Fleet.SetPool(ctx, name, *change.Pool)
	})
}

func (a *API) drainProvider(c *call, _ drainProviderRoute) error {
	return a.actOnProvider(c, a.Fleet.Drain)
}

func (a *API) undrainProvider(c *call, _ undrainProviderRoute) error {
	return a.actOnProvider(c, a.Fleet.Undrain)
}

func (a *API) cordonProvider(c *call, _ cordonProviderRoute) error {
	return a.actOnProvider(c, a.Fleet.Cordon)
}

func (a *API) uncordonProvider(c *call, _ uncordonProviderRoute) error {
	return a.actOnProvider(c, a.Fleet.Uncordon)
}

func (a *API) admitProvider(c *call, _ admitProviderRoute) error {
	return a.actOnProvider(c, a.Fleet.Admit)
}

func (a *API) revokeProvider(c *call, _ revokeProviderRoute) error {
	return a.actOnProvider(c, a.Broker.RevokeProvider)
}

// actOnProvider calls act for the provider in the URL, and answers with that provider as it is afterwards.
func (a *API) actOnProvider(c *call, act func(ctx context.Context, name string) error) error {
	if err := act(c.ctx, c.r.PathValue(paramName)); err != nil {
		return err
	}
	return a.showProvider(c, showProviderRoute{})
}

func (a *API) removeProvider(c *call, _ removeProviderRoute) error {
	if err := a.Broker.RemoveProvider(c.ctx, c.r.PathValue(paramName)); err != nil {
		return err
	}
	c.start(http.StatusNoContent)
	return nil
}
