package rig

import (
	"cmp"
	"path/filepath"
	"strings"

	"example.com/sluice/internal/testkit"
)

// AuditEvent is a line of the hub's audit log.
type AuditEvent struct {
	Event, Route, Provider, Code, Key, Kind, Sandbox, Path, To, SHA256, Target, Signal string
	Bytes                                                                              int64
}

// AuditEvents is the hub's audit log, oldest line first.
type AuditEvents []AuditEvent

// AuditText returns the hub's audit log as it is on the disk.
func (r *Rig) AuditText() string {
	r.T.Helper()
	return testkit.ReadFile(r.T, filepath.Join(r.HubDir, "audit.log"))
}

// Audit decodes the hub's audit log. It leaves out a last line that the hub is still writing.
func (r *Rig) Audit() AuditEvents {
	r.T.Helper()
	var events AuditEvents
	for line := range strings.Lines(r.AuditText()) {
		if strings.HasSuffix(line, "\n") {
			events = append(events, Decode[AuditEvent](r.T, line))
		}
	}
	return events
}

// Count counts the events that match want in every field that want sets.
func (events AuditEvents) Count(want AuditEvent) int {
	n := 0
	for _, event := range events {
		filled := AuditEvent{
			Event:    cmp.Or(want.Event, event.Event),
			Route:    cmp.Or(want.Route, event.Route),
			Provider: cmp.Or(want.Provider, event.Provider),
			Code:     cmp.Or(want.Code, event.Code),
			Key:      cmp.Or(want.Key, event.Key),
			Kind:     cmp.Or(want.Kind, event.Kind),
			Sandbox:  cmp.Or(want.Sandbox, event.Sandbox),
			Path:     cmp.Or(want.Path, event.Path),
			To:       cmp.Or(want.To, event.To),
			SHA256:   cmp.Or(want.SHA256, event.SHA256),
			Target:   cmp.Or(want.Target, event.Target),
			Signal:   cmp.Or(want.Signal, event.Signal),
			Bytes:    cmp.Or(want.Bytes, event.Bytes),
		}
		if filled == event {
			n++
		}
	}
	return n
}
