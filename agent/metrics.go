package agent

import (
	"context"
	"math"
	"net"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/config"
	"example.com/sluice/internal/metrics"
)

// meters are the agent's metrics. A scrape touches no guest's filesystem.
type meters struct {
	*metrics.Registry
	links, renewalFailures prometheus.Counter
	cacheUses              *prometheus.CounterVec
}

func newMeters(a *agent) meters {
	m := meters{Registry: metrics.New("agent")}
	m.links = m.Counter("links_total", "Times that the link to the hub came up.").WithLabelValues()
	m.renewalFailures = m.Counter("certificate_renewal_failures_total", "Attempts to renew the certificate that failed.").
		WithLabelValues()
	m.cacheUses = m.Counter("cache_uses_total", "How the cache has served the copies of bundles.", "outcome")
	m.Introduce(a.opts.Version, a.cfg.StateDir)
	for _, g := range a.gauges() {
		m.Gauge(g.name, g.help, nil, g.read)
	}
	return m
}

type gauge struct {
	name, help string
	read       func() float64
}

func (a *agent) gauges() []gauge {
	return []gauge{
		{"online", "1 while the link to the hub is up.", func() float64 {
			if a.status().State == Online {
				return 1
			}
			return 0
		}},
		{
			"certificate_expiry_timestamp_seconds",
			"When the certificate expires; NaN until the host has enrolled.",
			func() float64 {
				if at := a.status().CertificateExpiresAt; !at.IsZero() {
					return float64(at.Unix())
				}
				return math.NaN()
			},
		},
		{
			"open_works",
			"Works that were accepted, and of which the hub has no report yet.",
			func() float64 { return float64(a.status().OpenWorks) },
		},
		{"cache_bytes", "What the cached bundles take.", func() float64 { return float64(a.runner.Cache.Size()) }},
		{"open_works_limit", "The setting room.", func() float64 { return float64(a.cfg.Room) }},
		{"running_works", "Works that have a slot.", func() float64 { return float64(a.status().RunningWorks) }},
		{"running_works_limit", "The setting slots.", func() float64 { return float64(a.cfg.Slots) }},
		{
			"streams",
			"Follows, watches, searches and long reads that are open.",
			func() float64 { return float64(a.live.streams.InUse()) },
		},
		{"streams_limit", "The setting max_streams.", func() float64 { return float64(a.live.maxStreams) }},
	}
}

func (c Config) checkMetricsListen() error {
	_, port, _ := net.SplitHostPort(c.MetricsListen)
	if _, err := strconv.ParseUint(port, 10, 16); c.MetricsListen != "" && err != nil {
		return config.Invalid("metrics_listen", "%q is not HOST:PORT, such as 127.0.0.1:9445", c.MetricsListen)
	}
	return nil
}

// listenForMetrics returns nil if none are asked for.
func (c Config) listenForMetrics(ctx context.Context) (net.Listener, error) {
	if c.MetricsListen == "" {
		return nil, nil
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", c.MetricsListen)
	if err != nil {
		return nil, copywork.Errorf(copywork.Conflict, "%v", err).
			WithRemedy("Stop what has the port, or change metrics_listen in the config file.")
	}
	return listener, nil
}

func (a *agent) serveMetrics(ctx context.Context, listener net.Listener) {
	if err := a.metrics.Serve(ctx, listener, a.log); err != nil {
		a.log.Error("cannot serve metrics", zap.Error(err))
	}
}
