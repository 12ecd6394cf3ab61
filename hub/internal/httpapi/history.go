package httpapi

import (
	"net/http"

	"example.com/sluice/hub/internal/history"
	"example.com/sluice/internal/wire"
)

func (c *call) auditFilter() wire.AuditFilter {
	return wire.AuditFilter{
		Path:    c.filter(paramPath),
		Sandbox: c.filter(paramSandbox),
		Key:     c.filter(paramKey),
		Event:   c.filter(paramEvent),
		Since:   c.time(paramSince),
		Until:   c.time(paramUntil),
	}
}

func (a *API) listAudit(c *call, _ listAuditRoute) error {
	filter := c.auditFilter()
	limit := c.limit(defaultPageSize, maxPageSize)
	if c.invalid != nil {
		return c.invalid
	}
	page, err := a.History.Records(c.ctx, c.key, filter, c.query.Get(paramCursor), limit)
	if err != nil {
		return err
	}
	return reply(c, http.StatusOK, page)
}

func (a *API) listUsage(c *call, _ listUsageRoute) error {
	by := wire.UsageGroup(c.query.Get(paramBy))
	filter := c.auditFilter()
	// Each page adds up all the records again, so pages are large.
	const mostSums = 50_000
	return servePageOf(c, mostSums, history.UsageCursor, func(cursor string, limit int) ([]wire.Usage, error) {
		return a.History.Usage(c.ctx, c.key, by, filter, cursor, limit)
	})
}
