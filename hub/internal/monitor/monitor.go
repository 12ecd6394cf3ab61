// Package monitor tells operators what the hub does. It writes each audit record to the audit log, whatever the level of
// the ordinary log, makes sure that the store has the record, and counts it in the metrics.
package monitor

import (
	"io"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"example.com/sluice/hub/internal/audit"
	"example.com/sluice/hub/internal/batch"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/hub/internal/work"
	"example.com/sluice/internal/metrics"
)

// Monitor is safe for concurrent use.
type Monitor struct {
	*metrics.Registry
	log   *zap.Logger
	store *store.Store
	// pending has the records that are in the audit log, but not yet in the store.
	pending *batch.Queue[*audit.Record]

	// writing is held while a line is written to auditLog.
	writing  sync.Mutex
	auditLog io.Writer
	// refusalRoom, if set, says whether the audit log has room for a refusal.
	refusalRoom func() error
	// lostRefusal is when the lack of that room was last logged, in minutes of Unix time.
	lostRefusal atomic.Int64

	refusals, events *prometheus.CounterVec
	seconds          *prometheus.HistogramVec
	auditErrors      prometheus.Counter
}

// New returns a monitor that writes audit records to auditLog as JSON lines, and to log too. That includes the records
// which db stores together with their changes.
func New(log *zap.Logger, auditLog io.Writer, db *store.Store) *Monitor {
	m := &Monitor{Registry: metrics.New("hub"), log: log, store: db, auditLog: auditLog}
	m.pending = m.newQueue()
	m.refusals = m.Counter("refusals_total", "Calls that the hub turned down.", "door", "code")
	m.events = m.Counter("events_total", "Changes to the fleet and its credentials.", "event")
	m.auditErrors = m.Counter("audit_errors_total", "Lines that could not be written to the audit log.").WithLabelValues()
	m.seconds = prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name:    "sluice_hub_work_duration_seconds",
		Help:    "From a work's submission to its end.",
		Buckets: prometheus.ExponentialBuckets(0.004, 4, 10),
	}, []string{"kind"})
	m.MustRegister(m.seconds)
	db.OnAudit(m.write)
	return m
}

// write puts a record into both logs. If the audit log cannot take it, the hub keeps serving.
func (m *Monitor) write(r *audit.Record) {
	if r.Event != audit.EventWorkEnded && r.Event != audit.EventRefused { // These two have metrics of their own.
		m.events.WithLabelValues(r.Event.String()).Inc()
	}
	line := r.Line()
	m.writing.Lock()
	_, err := m.auditLog.Write(line)
	m.writing.Unlock()
	if err != nil {
		m.auditErrors.Inc()
		m.log.Error("cannot write the audit log", zap.Error(err), zap.ByteString("line", line))
	}
	if entry := m.log.Check(r.Level, r.Event.String()); entry != nil {
		entry.Write(r.Fields()...)
	}
}

// Record takes the record of an event that has changed nothing in the store, such as a read. The audit log has it at
// once, and the store a moment later.
func (m *Monitor) Record(r *audit.Record) {
	m.write(r)
	m.storeLater(r)
}

// WorkEnded counts a work in the metrics.
func (m *Monitor) WorkEnded(w work.Work) {
	m.CountWork(w.Request.Kind, w.Receipt)
	m.seconds.WithLabelValues(string(w.Request.Kind)).Observe(w.Ended.Sub(w.Created).Seconds())
}

// Port is the port on which a caller was refused. The metrics and the audit log call it "door".
type Port string

// The hub's two ports.
const (
	API  Port = "api"
	Link Port = "link"
)
