// Package monitor tells operators what the hub does. It writes each event to the audit log, whatever the level of the
// ordinary log, and counts it in the metrics.
package monitor

import (
	"fmt"
	"io"
	"slices"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/work"
	"example.com/sluice/internal/metrics"
	"example.com/sluice/internal/op"
)

// auditVersion is in every line of the audit log. Fields may be added within a version.
const auditVersion = 1

// Monitor is safe for concurrent use.
type Monitor struct {
	*metrics.Registry
	audit *zap.Logger
	// refusalRoom, if set, says whether the audit log has room for a refusal.
	refusalRoom func() error
	// lostRefusal is when the lack of that room was last logged, in minutes of Unix time.
	lostRefusal atomic.Int64
	log         *zap.Logger

	refusals, events *prometheus.CounterVec
	seconds          *prometheus.HistogramVec
	auditErrors      prometheus.Counter
}

// New returns a monitor that writes its events to audit as JSON lines, and to log too.
func New(log *zap.Logger, audit io.Writer) *Monitor {
	m := &Monitor{Registry: metrics.New("hub"), log: log}
	m.refusals = m.Counter("refusals_total", "Calls that the hub turned down.", "door", "code")
	m.events = m.Counter("events_total", "Changes to the fleet and its credentials.", "event")
	m.auditErrors = m.Counter("audit_errors_total", "Lines that could not be written to the audit log.").WithLabelValues()
	m.seconds = prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name:    "sluice_hub_work_duration_seconds",
		Help:    "From a work's submission to its end.",
		Buckets: prometheus.ExponentialBuckets(0.004, 4, 10),
	}, []string{"kind"})
	m.MustRegister(m.seconds)
	encoder := zapcore.NewJSONEncoder(zapcore.EncoderConfig{
		TimeKey: "time", MessageKey: "event", EncodeDuration: zapcore.StringDurationEncoder,
		EncodeTime: func(t time.Time, out zapcore.PrimitiveArrayEncoder) {
			out.AppendString(t.UTC().Format(time.RFC3339Nano))
		},
	})
	file := zapcore.NewCore(encoder, zapcore.Lock(zapcore.AddSync(reportingWriter{audit, m, log})), zap.DebugLevel)
	m.audit = zap.New(zapcore.NewTee(file.With([]zap.Field{zap.Int("v", auditVersion)}), log.Core()))
	return m
}

// reportingWriter logs and counts each line that cannot be written to the audit log, which zap would drop silently.
// The hub keeps serving.
type reportingWriter struct {
	out     io.Writer
	monitor *Monitor
	log     *zap.Logger
}

func (w reportingWriter) Write(line []byte) (int, error) {
	if _, err := w.out.Write(line); err != nil {
		w.monitor.auditErrors.Inc()
		w.log.Error("cannot write the audit log", zap.Error(err), zap.ByteString("line", line))
	}
	return len(line), nil
}

// Event records something that was done to the fleet or its credentials. The name
// becomes a label, so it must be a constant.
func (m *Monitor) Event(name string, fields ...zap.Field) {
	m.events.WithLabelValues(name).Inc()
	m.audit.Info(name, fields...)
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

// Refused records a call that the hub refused. Anyone can cause refusals, so the ordinary log has them only at its
// debug level.
func (m *Monitor) Refused(port Port, why error, fields ...zap.Field) {
	e := copywork.AsError(why)
	m.refusals.WithLabelValues(string(port), metrics.CodeLabel(e.Code)).Inc()
	if !m.hasRoomForRefusal() {
		return
	}
	fields = append(fields, zap.String("door", string(port)), zap.String("code", string(e.Code)))
	m.audit.Debug("refused", append(fields, Text("error", e.Message))...)
}

// StreamOpened records a follow, a watch or an attachment as it begins, since it may not end for days.
func (m *Monitor) StreamOpened(w work.Work) {
	m.Event("stream opened",
		zap.String("work", w.ID),
		zap.String("key", w.Key),
		zap.String("kind", string(w.Request.Kind)),
		zap.String("sandbox", w.Sandbox+"@"+w.Provider),
		Text("path", w.Request.Path.String()),
		Text("target", w.Target))
}

// ProcessStarted records a process as it starts, since it may not end for days.
func (m *Monitor) ProcessStarted(w work.Work) {
	m.Event("process started", append([]zap.Field{
		zap.String("work", w.ID),
		zap.String("key", w.Key),
		zap.String("sandbox", w.Sandbox+"@"+w.Provider),
		Text("path", w.Request.Path.String()),
	}, commandFields(w.Request.Command)...)...)
}

func commandFields(c *copywork.Command) []zap.Field {
	if c == nil {
		return nil
	}
	return []zap.Field{Text("command", fmt.Sprintf("%q", c.Args)), Text("user", c.User)}
}

// WorkEnded records who did what to which path, and how that ended.
func (m *Monitor) WorkEnded(w work.Work) {
	req := w.Request
	r := w.CurrentReceipt()
	took := w.Ended.Sub(w.Created)
	m.CountWork(r.Kind, r)
	m.seconds.WithLabelValues(string(r.Kind)).Observe(took.Seconds())
	fields := []zap.Field{
		zap.String("work", r.ID),
		zap.String("key", w.Key),
		zap.String("kind", string(r.Kind)),
		zap.String("sandbox", r.Sandbox),
		Text("path", req.Path.String()),
		zap.String("state", string(r.State)),
		zap.Int64("files", r.Files),
		zap.Int64("bytes", r.Bytes),
		zap.String("sha256", r.SHA256),
		zap.Duration("took", took),
	}
	if slices.Contains(op.Of(req.Kind).Options, op.To) {
		fields = append(fields, Text("to", req.To.String()))
	} else if r.Kind.Writes() && r.Path != req.Path.String() {
		// Unlike "path", which the caller gave, "landed" is only what the provider reports.
		fields = append(fields, Text("landed", r.Path))
	}
	if r.Resolved != nil {
		fields = append(fields, Text("resolved", r.Resolved.String()))
	}
	if w.Bundle != nil || w.Input != nil {
		fields = append(fields, zap.String("bundle", w.BlobID()))
	}
	fields = append(fields, commandFields(req.Command)...)
	fields = append(fields, Text("target", w.Target), Text("signal", w.Signal))
	if r.Exit != nil {
		fields = append(fields, zap.Int("exit", r.Exit.Code))
	}
	if r.Error != nil {
		fields = append(fields, zap.String("code", string(r.Error.Code)))
	}
	// A caller may make thousands of live reads in a second, so the ordinary log has them only at its debug level.
	level := zap.InfoLevel
	if w.Seq == work.Live {
		level = zap.DebugLevel
	}
	m.audit.Log(level, "work ended", fields...)
}

// Text returns a log field for text that a user or a provider wrote. The field is safe to print, is no longer than a
// path can be, and is left out if the text is empty.
func Text(name, value string) zap.Field {
	const longest = 4096
	if len(value) > longest {
		value = value[:longest] + "..."
	}
	if value == "" {
		return zap.Skip()
	}
	return zap.String(name, copywork.Printable(value))
}
