// Package monitor tells operators what the hub does. It writes each audit record to the audit log, whatever the level of
// the ordinary log, sees to it that the store has the record, and counts it in the metrics.
package monitor

import (
	"cmp"
	"context"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"example.com/sluice/copywork"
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

// LimitRefusals keeps refusals out of the audit log whenever room returns an error. They are then counted as lines
// that the log lacks. Call it before any concurrent use.
func (m *Monitor) LimitRefusals(room func() error) { m.refusalRoom = room }

func (m *Monitor) hasRoomForRefusal() bool {
	if m.refusalRoom == nil {
		return true
	}
	err := m.refusalRoom()
	if err == nil {
		return true
	}
	m.auditErrors.Inc()
	// The ordinary log may be on the same disk, so it does not get a line for each either.
	if minute := time.Now().Unix() / 60; m.lostRefusal.Swap(minute) != minute {
		m.log.Error("refusals are left out of the audit log", zap.Error(err))
	}
	return false
}

// Refusal describes a call that the hub has refused.
type Refusal struct {
	Port  Port
	Route string
	Why   error
	// The remaining fields say what the caller asked for, as far as that is known. They have not been checked.
	Sandbox, Path, To, Work, Provider string
}

// Refused records a refusal of the actor of ctx. Anyone can cause refusals, so the ordinary log has them only at its
// debug level.
func (m *Monitor) Refused(ctx context.Context, refusal Refusal) {
	why := copywork.AsError(refusal.Why)
	m.refusals.WithLabelValues(string(refusal.Port), metrics.CodeLabel(why.Code)).Inc()
	if !m.hasRoomForRefusal() {
		return
	}
	r := audit.New(ctx, audit.EventRefused,
		audit.Text("route", refusal.Route),
		audit.Text("sandbox", refusal.Sandbox),
		audit.Text("path", refusal.Path),
		audit.Text("to", refusal.To),
		audit.Text("work", refusal.Work),
		audit.Text("provider", refusal.Provider),
		zap.String("door", string(refusal.Port)),
		zap.String("code", string(why.Code)),
		audit.Text("error", why.Message))
	r.Class = audit.Refusal
	r.Level = zap.DebugLevel
	sandbox, provider, _ := strings.Cut(refusal.Sandbox, "@")
	r.Sandbox = validName(sandbox)
	r.Provider = validName(cmp.Or(provider, refusal.Provider))
	for _, text := range slices.Compact([]string{refusal.Path, refusal.To}) {
		if path, err := copywork.ParsePath(text); err == nil && text != "" {
			r.Covers = append(r.Covers, audit.Attempted(path))
		}
	}
	m.Record(r)
}

// validName returns "" unless a sandbox or a provider could have the name.
func validName(name string) string {
	if copywork.CheckLabel("name", name) != nil {
		return ""
	}
	return name
}
