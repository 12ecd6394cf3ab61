package httpapi

import (
	"cmp"
	"net/http"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/broker"
	"example.com/sluice/hub/internal/work"
	"example.com/sluice/internal/live"
	"example.com/sluice/internal/signals"
	"example.com/sluice/internal/wire"
)

// These routes act on a command that has been started. stdin.go, output.go and attach.go have those that stream.

func (a *API) listCommands(c *call, _ listCommandsRoute) error {
	wait := c.wait(defaultWait)
	return servePage(
		c,
		func(r copywork.Receipt) string { return r.ID },
		func(cursor string, limit int) ([]copywork.Receipt, error) {
			return a.Broker.Commands(c.ctx, c.key, c.r.PathValue(paramSandbox), cursor, limit, wait)
		},
	)
}

func (c *call) commandCall(w work.Work, kind copywork.Kind) broker.CommandCall {
	return broker.CommandCall{Key: c.key, Work: w, Request: copywork.Request{Kind: kind}, Wait: c.wait(defaultWait)}
}

// withAttachment passes an attachment to the command of w to use. Meanwhile the call's context also ends if somebody
// cancels that attachment.
func (a *API) withAttachment(c *call, w work.Work, target live.Target, use func(*broker.Attachment) error) error {
	call := c.commandCall(w, copywork.KindAttach)
	if c.invalid != nil {
		return c.invalid
	}
	cancel, restore := c.narrowContext()
	defer restore()
	attachment, err := a.Broker.Attach(c.ctx, cancel, call, target)
	if err != nil {
		return err
	}
	// An attachment to a running process is a live call, which has an audit record of its own.
	if target.Output != live.NoOutput && (!w.Open() || !w.Op().Attachable) {
		a.auditFetch(c, w)
	}
	err = use(attachment)
	attachment.Close(c.whyStopped(err))
	return err
}

func (a *API) sendSignal(c *call, w work.Work, _ sendSignalRoute) error {
	in, err := decode[wire.SignalRequest](c)
	if err != nil {
		return err
	}
	signal, err := signals.Parse(cmp.Or(in.Signal, "TERM"))
	call := c.commandCall(w, copywork.KindSignal)
	if err = cmp.Or(err, c.invalid); err != nil {
		return err
	}
	if err := a.Broker.Signal(c.ctx, call, signal, c.idempotency()); err != nil {
		return err
	}
	c.start(http.StatusNoContent)
	return nil
}

func (a *API) detachCommand(c *call, w work.Work, _ detachCommandRoute) error {
	w, err := a.Broker.Detach(c.ctx, w.ID)
	if err != nil {
		return err
	}
	return reply(c, http.StatusOK, w.CurrentReceipt())
}
