package httpapi

import (
	"context"
	"errors"
	"net/http"
	"strings"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/audit"
	"example.com/sluice/hub/internal/auth"
	"example.com/sluice/hub/internal/budget"
)

// admit counts the request against a key's share of the hub and its rate limit, and refuses it beyond either. It then
// waits for the key's turn. From then on the call runs under ctx, on behalf of that key. Until it is counted, its
// connection may be closed to make room for another.
func (a *API) admit(ctx context.Context, c *call, key auth.Key) (endTurn func(), err error) {
	account := key.Account()
	slot := c.conn().slot
	slot.Authenticated()
	c.ctx = audit.WithActor(budget.WithOwner(ctx, account), c.actor)
	if err := slot.PinRequest(account); err != nil {
		return nil, c.overBudget(err)
	}
	if err := a.throttle(ctx, c, key); err != nil {
		return nil, err
	}
	return a.turns.Take(ctx, account)
}

func (a *API) throttle(ctx context.Context, c *call, key auth.Key) error {
	switch {
	case c.asksForOffset():
		return a.Keys.ThrottleStep(ctx, key, "offsets")
	case c.r.Pattern == workPath+"/seal":
		return a.Keys.ThrottleStep(ctx, key, "seals")
	default:
		return a.Keys.Throttle(ctx, key)
	}
}

// asksForOffset reports whether the request is the one with which a client begins to resume an upload.
func (c *call) asksForOffset() bool {
	return c.r.Method == http.MethodHead && (c.r.Pattern == workPath+"/content" || c.r.Pattern == "/v1/tickets/{id}")
}

// overBudget returns the error for a request that one of the hub's budgets has refused with err, which may be nil.
// Clients give up a work that is under way when they are told busy, but repeat a request after hub_unreachable.
func (c *call) overBudget(err error) error {
	if !errors.Is(err, copywork.Busy) || !strings.HasPrefix(c.r.Pattern, workPath) {
		return err
	}
	cause := copywork.AsError(err)
	return &copywork.Error{Code: copywork.HubUnreachable, Message: cause.Message, Remedy: cause.Remedy}
}
