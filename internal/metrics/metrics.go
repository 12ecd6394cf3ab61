// Package metrics is what the Prometheus metrics of hub and agent have in common: the
// registry, the counts of work, and the listener. No label may name a provider, sandbox,
// key or path, so that a daemon has the same few hundred series whatever it serves.
package metrics

import (
	"context"
	"math"
	"net"
	"net/http"
	"slices"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.uber.org/zap"
	"golang.org/x/net/netutil"

	"example.com/sluice/copywork"
)

// Registry holds one daemon's metrics. Prometheus's default registry would be shared with a program that embeds it.
type Registry struct {
	*prometheus.Registry
	prefix                 string
	works, bytes, failures *prometheus.CounterVec
}

// New returns a registry for the daemon "hub" or "agent".
func New(daemon string) *Registry {
	r := &Registry{Registry: prometheus.NewRegistry(), prefix: "sluice_" + daemon + "_"}
	r.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	r.works = r.Counter("works_total", "Works that have ended.", "kind", "state")
	r.bytes = r.Counter("work_bytes_total", "Bytes in the files of works that have ended.", "kind")
	r.failures = r.Counter("work_failures_total", "Works that failed or were canceled.", "code")
	// Each series must exist at 0, or Prometheus would not see its first failure as an increase.
	for _, code := range copywork.Codes() {
		r.failures.WithLabelValues(string(code))
	}
	return r
}

// Counter adds a counter.
func (r *Registry) Counter(name, help string, labels ...string) *prometheus.CounterVec {
	return promauto.With(r).NewCounterVec(prometheus.CounterOpts{Name: r.prefix + name, Help: help}, labels)
}

// FixedCounter adds one series of a counter. Other series may be added under the same name.
func (r *Registry) FixedCounter(name, help string, labels map[string]string) prometheus.Counter {
	return promauto.With(r).NewCounter(prometheus.CounterOpts{Name: r.prefix + name, Help: help, ConstLabels: labels})
}

// Desc describes a metric without labels, for a collector of the daemon's own.
func (r *Registry) Desc(name, help string) *prometheus.Desc {
	return prometheus.NewDesc(r.prefix+name, help, nil, nil)
}

// Gauge adds a value that is read at each scrape.
func (r *Registry) Gauge(name, help string, labels map[string]string, read func() float64) {
	opts := prometheus.GaugeOpts{Name: r.prefix + name, Help: help, ConstLabels: labels}
	promauto.With(r).NewGaugeFunc(opts, read)
}

// Introduce adds gauges for the daemon's version and for the free space in its state directory.
func (r *Registry) Introduce(version, stateDir string) {
	labels := map[string]string{"version": copywork.Printable(version)}
	r.Gauge("build_info", "The daemon's version.", labels, func() float64 { return 1 })
	r.Gauge("disk_free_ratio", "The share of the state directory's filesystem that is free.", nil, func() float64 {
		var disk syscall.Statfs_t
		if syscall.Statfs(stateDir, &disk) != nil {
			return math.NaN()
		}
		return float64(disk.Bavail) / float64(disk.Blocks)
	})
}

// CountWork counts a work that has ended. Its kind must have been checked.
func (r *Registry) CountWork(kind copywork.Kind, receipt copywork.Receipt) {
	r.works.WithLabelValues(string(kind), string(receipt.State)).Inc()
	r.bytes.WithLabelValues(string(kind)).Add(float64(max(receipt.Bytes, 0)))
	if receipt.Error != nil {
		r.failures.WithLabelValues(CodeLabel(receipt.Error.Code)).Inc()
	}
}

// CodeLabel returns the label for an error code. All unknown codes share one label, so that a newer
// or hostile peer cannot create series.
func CodeLabel(code copywork.Code) string {
	if !slices.Contains(copywork.Codes(), code) {
		return "other"
	}
	return string(code)
}

// Serve serves /metrics until ctx ends. They hold no name and no secret, so this one
// listener is plain HTTP. Guests may be able to reach it, so what it can cost is bounded.
func (r *Registry) Serve(ctx context.Context, listener net.Listener, log *zap.Logger) error {
	const maxConnections = 32
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(r, promhttp.HandlerOpts{
		MaxRequestsInFlight: 4,
		DisableCompression:  true,
		ErrorHandling:       promhttp.ContinueOnError,
	}))
	server := &http.Server{
		Handler:        mux,
		ReadTimeout:    10 * time.Second,
		WriteTimeout:   30 * time.Second,
		MaxHeaderBytes: 16 << 10,
		ErrorLog:       zap.NewStdLog(log),
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(netutil.LimitListener(listener, maxConnections)); ctx.Err() == nil {
		return err
	}
	return nil
}
