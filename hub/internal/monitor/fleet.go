package monitor

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"example.com/sluice/internal/wire"
)

// WatchFleet adds gauges on the providers, which list returns at each scrape. A scrape lacks the gauges if list fails
// or is late.
func (m *Monitor) WatchFleet(list func(context.Context) ([]wire.Provider, error)) {
	m.MustRegister(&fleetGauges{providers: probe[[]wire.Provider]{read: list}})
}

type fleetGauges struct{ providers probe[[]wire.Provider] }

var (
	providersGauge = prometheus.NewDesc("sluice_hub_providers", "Providers that have enrolled.", []string{"state"}, nil)
	clashesGauge   = prometheus.NewDesc(
		"sluice_hub_providers_clashing",
		"Providers whose identity a second host showed in the last day.",
		nil,
		nil,
	)
	openGauge = prometheus.NewDesc(
		"sluice_hub_open_works",
		"Works that providers have been given and that have not ended.",
		nil,
		nil,
	)
	deepestGauge = prometheus.NewDesc("sluice_hub_deepest_queue_works", "The most open works of one provider.", nil, nil)
	expiryGauge  = prometheus.NewDesc(
		"sluice_hub_provider_certificate_expiry_timestamp_seconds",
		"When the first certificate of an online provider expires.",
		nil,
		nil,
	)
)

func (*fleetGauges) Describe(out chan<- *prometheus.Desc) {
	for _, gauge := range []*prometheus.Desc{providersGauge, clashesGauge, openGauge, deepestGauge, expiryGauge} {
		out <- gauge
	}
}

func (g *fleetGauges) Collect(out chan<- prometheus.Metric) {
	providers, err := g.providers.get()
	if err != nil {
		return
	}
	set := func(gauge *prometheus.Desc, value int64, labels ...string) {
		out <- prometheus.MustNewConstMetric(gauge, prometheus.GaugeValue, float64(value), labels...)
	}
	states := map[wire.ProviderState]int64{}
	for _, state := range wire.ProviderStates() {
		states[state] = 0
	}
	var clashes, open, deepest int64
	var expiry time.Time
	for _, p := range providers {
		states[p.State]++
		open += int64(p.QueueDepth)
		deepest = max(deepest, int64(p.QueueDepth))
		if time.Since(p.ClashedAt) < 24*time.Hour {
			clashes++
		}
		if at := p.CertificateExpiresAt; p.Online && !at.IsZero() && (expiry.IsZero() || at.Before(expiry)) {
			expiry = at
		}
	}
	for state, count := range states {
		set(providersGauge, count, string(state))
	}
	set(clashesGauge, clashes)
	set(openGauge, open)
	set(deepestGauge, deepest)
	if !expiry.IsZero() {
		set(expiryGauge, expiry.Unix())
	}
}
