package httpapi

import (
	"cmp"
	"net"

	"go.uber.org/zap"

	"example.com/sluice/hub/internal/monitor"
	"example.com/sluice/internal/wire"
)

// audit records what a call has done to the fleet or its credentials.
func (a *API) audit(c *call, event string, fields ...zap.Field) {
	a.Monitor.Event(event, append(fields, zap.String("key", c.key.ID), c.from())...)
}

// auditRefusal records a request that is refused. It skips an error that only reports how a work failed, because the
// work has its own audit record. It never logs the URL, which may hold a token.
func (a *API) auditRefusal(c *call, err error) {
	f := c.classify(err)
	if f.receipt != nil {
		return
	}
	method := c.r.Method[:min(len(c.r.Method), 10)]
	a.Monitor.Refused(monitor.API, f.cause,
		zap.String("route", method+" "+c.r.Pattern),
		monitor.Text("key", c.key.ID),
		c.from(),
		monitor.Text("sandbox", cmp.Or(c.sandbox, c.r.PathValue(paramSandbox))),
		monitor.Text("path", cmp.Or(c.guestPath, c.r.URL.Query().Get(paramPath))),
		monitor.Text("work", c.w.Header().Get(wire.HeaderWork)))
}

func (c *call) from() zap.Field {
	host, _, _ := net.SplitHostPort(c.r.RemoteAddr)
	return zap.String("from", host)
}
