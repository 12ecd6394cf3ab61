package httpapi

import (
	"net/http"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/broker"
	"example.com/sluice/internal/wire"
)

func (a *API) listSandboxes(c *call, _ listSandboxesRoute) error {
	limit := c.limit(defaultPageSize, maxPageSize)
	if c.invalid != nil {
		return c.invalid
	}
	page, err := a.Fleet.Sandboxes(c.ctx, c.key, c.query.Get(paramCursor), limit)
	if err != nil {
		return err
	}
	return reply(c, http.StatusOK, page)
}

func (a *API) showSandbox(c *call, _ showSandboxRoute) error {
	request := broker.LiveRequest{Request: copywork.Request{Kind: copywork.KindInspect}, Format: copywork.FormatLines}
	return a.live(c, request, func(read *broker.LiveRead) error {
		details, err := onlyLine[wire.SandboxDetails](c, read)
		if err != nil {
			return err
		}
		details.Name = read.Work.Sandbox
		details.Provider = read.Work.Provider
		if details.Pool, err = a.Fleet.PoolOf(c.ctx, read.Work.Provider); err != nil {
			return err
		}
		details.Mounts = append([]copywork.Path{}, details.Mounts...)
		return reply(c, http.StatusOK, details)
	})
}
