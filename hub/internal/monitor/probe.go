package monitor

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/singleflight"
)

// probeTimeout is how long a scrape waits for the store or the spool. A registry runs its collectors concurrently, so
// this also bounds the whole scrape, well below Prometheus's default timeout of 10 seconds.
const probeTimeout = 2 * time.Second

// probe reads a value for a scrape, from a source that may hang.
type probe[T any] struct {
	read  func(context.Context) (T, error)
	calls singleflight.Group
}

// get waits for the value until probeTimeout, even if read ignores its context. While an earlier call of read is still
// running, get waits for that call, so that calls do not pile up.
func (p *probe[T]) get() (value T, err error) {
	done := p.calls.DoChan("", func() (any, error) {
		ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
		defer cancel()
		return p.read(ctx)
	})
	select {
	case result := <-done:
		return result.Val.(T), result.Err
	case <-time.After(probeTimeout):
		return value, context.DeadlineExceeded
	}
}

// WatchValue adds a gauge that is read at each scrape. A scrape lacks the gauge if read fails or is late.
func (m *Monitor) WatchValue(name, help string, read func(context.Context) (int64, error)) {
	m.MustRegister(&probedGauge{desc: m.Desc(name, help), probe: probe[int64]{read: read}})
}

// WatchHealth adds a gauge that is 1 if ping succeeds at a scrape, and 0 if ping fails or is late.
func (m *Monitor) WatchHealth(name, help string, ping func(context.Context) error) {
	health := &probe[struct{}]{read: func(ctx context.Context) (struct{}, error) { return struct{}{}, ping(ctx) }}
	m.Gauge(name, help, nil, func() float64 {
		if _, err := health.get(); err != nil {
			return 0
		}
		return 1
	})
}

type probedGauge struct {
	desc  *prometheus.Desc
	probe probe[int64]
}

func (g *probedGauge) Describe(out chan<- *prometheus.Desc) { out <- g.desc }

func (g *probedGauge) Collect(out chan<- prometheus.Metric) {
	if value, err := g.probe.get(); err == nil {
		out <- prometheus.MustNewConstMetric(g.desc, prometheus.GaugeValue, float64(value))
	}
}
