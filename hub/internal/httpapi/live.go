package httpapi

import (
	"context"
	"errors"
	"net"

	"example.com/sluice/hub/internal/broker"
	"example.com/sluice/internal/wire"
)

// This file has what the routes of the live path share.

// live reads from the sandbox in the URL, and passes the open read to use. If the request has a fallback, live may
// return [broker.ErrUseDurablePath], and has then answered nothing.
func (a *API) live(c *call, request broker.LiveRequest, use func(*broker.LiveRead) error) error {
	request.Sandbox = c.r.PathValue(paramSandbox)
	request.Wait = c.wait(defaultWait)
	request.Request.FollowLinks = c.flag(paramFollowLinks)
	if c.invalid != nil {
		return c.invalid
	}
	cancel, restore := c.narrowContext()
	defer restore()
	read, err := a.Broker.OpenLive(c.ctx, cancel, c.key, request)
	header := c.w.Header()
	if read.Work.ID != "" {
		header.Set(wire.HeaderWork, read.Work.ID)
		header.Set(wire.HeaderProvider, read.Work.Provider)
	}
	if err == nil {
		err = use(read)
	}
	read.Close(c.whyStopped(err))
	switch {
	case errors.Is(err, broker.ErrUseDurablePath):
		header.Del(wire.HeaderWork)
		header.Del(wire.HeaderProvider)
	case err != nil && read.Work.Receipt.Error != nil:
		return failureOf(read.Work)
	}
	return err
}

// narrowContext gives the call a context that cancel can end, until restore is called.
func (c *call) narrowContext() (cancel context.CancelCauseFunc, restore func()) {
	outer := c.ctx
	c.ctx, cancel = context.WithCancelCause(outer)
	return cancel, func() {
		cancel(nil)
		c.ctx = outer
	}
}

// whyStopped returns the reason to record for a read that its route has stopped with err.
func (c *call) whyStopped(err error) error {
	if c.ctx.Err() != nil {
		return context.Cause(c.ctx)
	}
	if _, cut := errors.AsType[*net.OpError](err); cut || err == nil {
		return broker.ErrCallerGone
	}
	return err
}
