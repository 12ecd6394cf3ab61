package monitor

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/audit"
	"example.com/sluice/internal/metrics"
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
