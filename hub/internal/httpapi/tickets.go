package httpapi

import (
	"cmp"
	"net/http"
	"net/url"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/broker"
	"example.com/sluice/internal/secret"
	"example.com/sluice/internal/wire"
)

func (a *API) createTicket(c *call, _ createTicketRoute) error {
	req, err := decode[wire.TicketRequest](c)
	if err != nil {
		return err
	}
	c.sandbox = req.Sandbox
	c.guestPath = cmp.Or(string(req.PathB64), req.Path)
	w, token, err := a.Broker.IssueTicket(c.ctx, c.key, req, waitOrDefault(req.Wait), c.idempotency())
	if err != nil {
		return err
	}
	c.w.Header().Set(wire.HeaderWork, w.ID)
	if err := failureOf(w); err != nil {
		return err
	}
	t := wire.Ticket{
		URL:       a.PublicURL + "/v1/tickets/" + w.ID,
		Token:     token.Reveal(),
		Work:      w.ID,
		ExpiresAt: w.Ticket.Expires.UTC(),
	}
	t.Link = t.URL + "?" + url.Values{paramToken: {t.Token}}.Encode()
	if !c.key.Live(t.ExpiresAt) {
		t.ExpiresAt = c.key.Expires.UTC()
	}
	return reply(c, http.StatusCreated, t)
}

// withTicket checks the ticket in the URL, without using it. kind is the direction
// that the method is for, or "" for either.
func (a *API) withTicket(c *call, kind copywork.Kind, serve func(*broker.Pass) error) error {
	pass, err := a.Broker.Inspect(c.ctx, broker.Bearer{
		ID:    c.r.PathValue(paramID),
		Token: cmp.Or(secret.Token(c.query.Get(paramToken)), c.bearer()),
		Claim: secret.Token(c.r.Header.Get(wire.HeaderClaim)),
	})
	if err != nil {
		return err
	}
	defer func() { pass.End() }() // Claim replaces pass.End, so it must be read late.
	c.actAs(pass.Key)
	endTurn, err := a.admit(pass.Context, c, pass.Key)
	if err != nil {
		return err
	}
	defer endTurn()
	pass.Context = c.ctx
	if kind != "" && kind != pass.Work.Request.Kind {
		return broker.ErrNoTicket
	}
	c.w.Header().Set(wire.HeaderWork, pass.Work.ID)
	return serve(pass)
}

func (a *API) inspectTicket(c *call, _ inspectTicketRoute) error {
	return a.withTicket(
		c,
		"",
		func(pass *broker.Pass) error { return a.describeContent(c, pass.Work, describeContentRoute{}) },
	)
}

// uploadByTicket checks all that it can before it claims the ticket, so that a mistake in the headers does not use up
// the ticket.
func (a *API) uploadByTicket(c *call, _ uploadByTicketRoute) error {
	return a.withTicket(c, copywork.KindIn, func(pass *broker.Pass) error {
		up, err := c.parseResumableUpload(pass.Work.Request.Shape)
		if err != nil {
			return err
		}
		if limit, beyond := a.Broker.UploadLimit(pass.Work); max(up.Length, c.r.ContentLength) > limit {
			return beyond
		}
		if !pass.Work.Ticket.Claimed && *up.Offset > 0 {
			return broker.OffsetError{}
		}
		if err := a.Broker.Claim(pass); err != nil {
			return err
		}
		return a.receive(c, pass.Work, up, a.answerWithReceipt)
	})
}

func (a *API) resumeByTicket(c *call, _ resumeByTicketRoute) error {
	return a.uploadByTicket(c, uploadByTicketRoute{})
}

func (a *API) downloadByTicket(c *call, _ downloadByTicketRoute) error {
	return a.withTicket(c, copywork.KindOut, func(pass *broker.Pass) error {
		if whole := pass.Work.Blob; whole != nil { // A condition that is known to fail does not cost the ticket.
			if err := c.checkIfMatch(whole); err != nil {
				return err
			}
		}
		if err := a.Broker.Claim(pass); err != nil {
			return err
		}
		return a.download(c, pass.Work, true)
	})
}
