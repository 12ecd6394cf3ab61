package broker

import (
	"context"
	"errors"
	"time"

	"go.uber.org/zap"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/audit"
	"example.com/sluice/hub/internal/auth"
	"example.com/sluice/hub/internal/fleet"
	"example.com/sluice/hub/internal/work"
	"example.com/sluice/internal/secret"
)

// This file checks and claims the ticket that a bearer presents. ticket.go issues tickets.

// ErrNoTicket is the only answer to a ticket that cannot be used, so that guessing reveals nothing.
var ErrNoTicket = copywork.Errorf(copywork.NotFound,
	"there is no such ticket, or it is used, expired, for the other direction, or the token is wrong").
	WithRemedy("Ask for a new ticket. Uploads take PUT, and downloads GET.")

// Bearer is whoever presents a ticket.
type Bearer struct {
	ID    string
	Token secret.Token
	// Claim is the Sluice-Claim header, if any.
	Claim secret.Token
}

// mayUseTicket reports whether a bearer may use a work's ticket. It checks expiry itself, since the sweeper may lag.
func (b *Broker) mayUseTicket(w work.Work, bearer Bearer, now time.Time) bool {
	t := w.Ticket
	if !t.Issued || !t.Hash.Matches(bearer.Token) {
		return false
	}
	if !t.Claimed {
		// A download that has ended can still give its bytes, or the reason why it failed.
		hasAnswer := w.Op().HasOutput() && (w.Blob != nil || w.Receipt.Error != nil)
		return now.Before(t.Expires) && w.Cancel == nil && (w.Open() || hasAnswer)
	}
	_, live := b.callers.lastSeen(bearerOf(w.ID))
	return t.Claim.Matches(bearer.Claim) && (live || now.Before(t.Expires))
}

// bearerOf returns the subject under which a ticket's transfers are tracked. It differs from the work's id, so that
// callers who only watch the work do not count as transfers.
func bearerOf(id string) string { return "ticket " + id }

// Pass is a ticket that has been checked.
type Pass struct {
	Work work.Work
	// Key is the key that issued the ticket.
	Key auth.Key
	// Context ends if the key that issued the ticket is revoked or expires, or no longer sees an upload's provider.
	Context context.Context
	// End must be called when the request is over.
	End    func()
	bearer Bearer
}

// Inspect checks a ticket without using it.
func (b *Broker) Inspect(ctx context.Context, bearer Bearer) (*Pass, error) {
	w, err := b.load(ctx, bearer.ID, func(w work.Work) bool { return w.Ticket.Hash.Matches(bearer.Token) })
	if err == nil && w.Ticket.Claimed {
		err = b.Cluster.CatchUp(ctx, []work.Work{w}) // a transfer on another replica keeps it alive too
	}
	if err == nil && !b.mayUseTicket(w, bearer, b.Now()) {
		err = ErrNoTicket
	}
	var grant auth.Grant
	if err == nil {
		grant, err = b.Keys.OnBehalfOf(ctx, w.Key)
	}
	if errors.Is(err, copywork.NotFound) || errors.Is(err, copywork.Unauthenticated) {
		err = ErrNoTicket
	}
	if err != nil {
		return nil, err
	}
	if w.Op().HasOutput() {
		return &Pass{w, grant.Key, grant.Context, grant.End, bearer}, nil
	}
	// An upload has yet to reach its provider, which may have left the pool that the key is limited to.
	seen, endSeen, err := b.Fleet.WhileSeen(grant.Context, grant.Key, w.Sandbox, w.Provider)
	if err != nil {
		grant.End()
		return nil, err
	}
	end := func() {
		endSeen()
		grant.End()
	}
	if errors.Is(context.Cause(seen), copywork.Forbidden) {
		end()
		return nil, ErrNoTicket
	}
	return &Pass{w, grant.Key, seen, end, bearer}, nil
}

// Claim uses a ticket, in one atomic step. For an upload it first waits for the provider, so that an outage does not
// use up the ticket.
func (b *Broker) Claim(p *Pass) (err error) {
	var link *fleet.Link
	if p.Work.Phase() == work.Unclaimed {
		if link, err = b.awaitLinkWithRoom(p.Context, p.Work); err != nil {
			return err
		}
	}
	var leave func()
	limits := b.Limits()
	use := audit.OfWork(p.Context, audit.EventTicketUsed, p.Work)
	w, err := b.change(p.Context, p.Work.ID, func(w *work.Work, now time.Time) error {
		if !b.mayUseTicket(*w, p.bearer, now) {
			return ErrNoTicket
		}
		if b.callers.count(bearerOf(w.ID)) >= limits.Bearers {
			const message = "the ticket has %d transfers under way, which is the limit (max_ticket_transfers)"
			return copywork.Errorf(copywork.Busy, message, limits.Bearers).WithRemedy("Try again shortly.")
		}
		leave = b.callers.arrive(bearerOf(w.ID))
		if w.Phase() == work.Unclaimed {
			work.AssignQueue(w, link.Queue, now.Add(limits.WorkTimeout))
		}
		return work.Claim(w, p.bearer.Claim, now)
	}, use)
	if leave != nil {
		end := p.End
		p.End = func() {
			if err == nil {
				b.endTransfer(p)
			}
			leave()
			end()
		}
	}
	if err != nil {
		return err
	}
	p.Work = w
	return nil
}

// awaitLinkWithRoom returns the link for the upload of a ticket, unless the agent cannot take that work.
func (b *Broker) awaitLinkWithRoom(ctx context.Context, w work.Work) (*fleet.Link, error) {
	// The host may have gone back to an earlier agent since the ticket was issued.
	link, err := b.awaitCapableLink(ctx, w)
	if err != nil {
		return nil, err
	}
	load, err := b.Store.LoadOf(ctx, w)
	if err != nil {
		return nil, err
	}
	return link, hasRoom(link, w, load)
}

// endTransfer sets a ticket's expiry when a transfer ends. A bearer that sent a Sluice-Claim gets a full TTL in which to
// resume. Any other bearer cannot resume, so its ticket expires at once.
func (b *Broker) endTransfer(p *Pass) {
	if p.Work.Ticket.Reusable {
		return
	}
	_, err := b.change(p.Context, p.Work.ID, func(w *work.Work, now time.Time) error {
		w.Ticket.Expires = now
		if p.bearer.Claim != "" {
			w.Ticket.Expires = now.Add(w.Ticket.TTL)
		}
		return nil
	})
	if err != nil {
		b.Log.Warn("cannot set a ticket's expiry after its transfer", zap.String("work", p.Work.ID), zap.Error(err))
	}
}
