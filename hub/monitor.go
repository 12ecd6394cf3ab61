package hub

import (
	"context"
	"math"

	"example.com/sluice/hub/internal/auth"
	"example.com/sluice/hub/internal/fleet"
	"example.com/sluice/hub/internal/monitor"
	"example.com/sluice/internal/wire"
)

// watch adds the gauges that are read from the hub's parts.
func (c Config) watch(ctx context.Context, m *monitor.Monitor, providers *fleet.Fleet, version string) {
	m.WatchFleet(func() ([]wire.Provider, error) {
		return providers.Providers(ctx, auth.Operator, wire.ProviderFilter{}, "", math.MaxInt)
	})
	m.Introduce(version, c.StateDir)
}
