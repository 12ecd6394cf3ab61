package broker

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"go.uber.org/zap"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/audit"
	"example.com/sluice/hub/internal/auth"
	"example.com/sluice/hub/internal/fleet"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/hub/internal/work"
	"example.com/sluice/internal/config"
	"example.com/sluice/internal/secret"
	"example.com/sluice/internal/wire"
)

// ErrNoTicket is the only answer to a ticket that cannot be used, so that guessing reveals nothing.
var ErrNoTicket = copywork.Errorf(copywork.NotFound,
	"there is no such ticket, or it is used, expired, for the other direction, or the token is wrong").
	WithRemedy("Ask for a new ticket. Uploads take PUT, and downloads GET.")

// downloadHeadStart is how long a download ticket waits for its copy, so that a
// wrong path fails at once and a small file is safe on the hub.
const downloadHeadStart = 2 * time.Second

// IssueTicket makes a ticket and its work. A download starts now. An upload is bound to its sandbox now, and is
// enqueued when its ticket is claimed.
func (b *Broker) IssueTicket(
	ctx context.Context,
	key auth.Key,
	req wire.TicketRequest,
	wait time.Duration,
	idempotency string,
) (work.Work, secret.Token, error) {
	w, err := b.draftTicket(ctx, key, req, wait, idempotency)
	if err != nil {
		return work.Work{}, "", err
	}
	idempotencyKey, err := store.NewIdempotencyKey(key.ID, idempotency, w.Created, fingerprint(w, Submission{}))
	if err != nil {
		return work.Work{}, "", err
	}
	id, err := b.findEarlier(ctx, &idempotencyKey)
	if err == nil && id == "" {
		id, err = b.startTicket(ctx, w, idempotencyKey)
	}
	if err != nil {
		return work.Work{}, "", err
	}
	// The token is minted last, even for a repeated request. A new ticket's TTL starts now.
	token := secret.Mint(secret.Ticket, id)
	fresh := id == w.ID
	w, err = b.change(ctx, id, func(w *work.Work, now time.Time) error {
		w.Ticket.Hash = token.Hash()
		if fresh {
			w.Ticket.Expires = now.Add(w.Ticket.TTL)
		}
		return nil
	})
	return w, token, err
}

func (b *Broker) draftTicket(
	ctx context.Context,
	key auth.Key,
	req wire.TicketRequest,
	wait time.Duration,
	idempotency string,
) (work.Work, error) {
	request, err := b.ticketRequest(req)
	if err != nil {
		return work.Work{}, err
	}
	w, err := b.draft(ctx, key, Submission{
		Sandbox:     req.Sandbox,
		Request:     request,
		Detach:      request.Kind.Answers(),
		Wait:        wait,
		Idempotency: idempotency,
	})
	t := &w.Ticket
	t.Issued = true
	t.Reusable = req.Reusable
	t.Filename = req.Filename
	t.TTL = cmp.Or(time.Duration(req.TTL), b.Limits().TicketTTL)
	t.Expires = w.Created.Add(t.TTL + w.Wait + b.Limits().NoProgress) // until the token is minted
	return w, err
}

func (b *Broker) ticketRequest(req wire.TicketRequest) (r copywork.Request, err error) {
	const maxFilename = 1024
	if req.PathB64 != nil {
		req.Path = string(req.PathB64)
	}
	r.FollowLinks = req.FollowLinks
	invalid := func(format string, args ...any) (copywork.Request, error) {
		return r, copywork.Errorf(copywork.InvalidRequest, format, args...)
	}
	switch {
	case !wire.IsDirection(req.Direction):
		return invalid(`direction is "in" or "out", not %q`, req.Direction)
	case req.Path == "":
		return invalid("path is missing")
	case req.Reusable && req.Direction.Uploads():
		return invalid("only a download can be reusable")
	case req.MaxBytes != nil && *req.MaxBytes <= 0:
		return invalid("max_bytes must be positive; leave it out for no limit")
	case len(req.Filename) > maxFilename:
		return invalid("filename is longer than the limit of %d bytes", maxFilename)
	case time.Duration(req.TTL) > b.Limits().MaxTicketTTL:
		return invalid("ttl is beyond the limit of %s (max_ticket_ttl)", config.FormatDuration(b.Limits().MaxTicketTTL))
	}
	r.Kind = req.Direction
	if req.MaxBytes != nil {
		r.MaxBytes = *req.MaxBytes
	}
	format := cmp.Or(req.Format, copywork.FormatFile)
	slash := strings.HasSuffix(req.Path, "/") || strings.HasSuffix(req.Path, "/.")
	if r.Kind.Uploads() {
		r.Shape.Format, r.Placement.Directory = format, slash
	} else {
		r.Selection = copywork.Selection{Format: format, Directory: slash || format == copywork.FormatTar}
	}
	r.Path, err = copywork.ParsePath(req.Path)
	if err == nil && r.Shape.Format == copywork.FormatFile && (slash || r.Path.IsRoot()) {
		// Otherwise the bearer would find this out only by using up the ticket.
		err = copywork.Errorf(copywork.IsADirectory, "%s names a directory, and an uploaded file brings no name of its own",
			req.Path).
			WithRemedy("Give the file's whole path, or the format tar.")
	}
	return r, err
}

func (b *Broker) startTicket(
	ctx context.Context,
	w work.Work,
	idempotencyKey store.IdempotencyKey,
) (id string, err error) {
	if w.Op().HasOutput() {
		return b.startDownload(ctx, w, idempotencyKey)
	}
	link, err := b.awaitLink(ctx, w, w.Wait)
	if err != nil {
		return "", err
	}
	if err := link.Supports.Check(w.Provider, w.Request); err != nil {
		return "", err
	}
	if w.Incarnation, _, err = link.Find(ctx, w.Sandbox); err != nil {
		return "", err
	}
	w, err = b.add(ctx, w, idempotencyKey, func(load store.Load) error {
		if load.Unclaimed < b.Limits().Tickets {
			return nil
		}
		const message = "the sandbox %s has %d upload tickets that nobody has used, which is the limit (max_tickets)"
		return copywork.Errorf(copywork.Busy, message, w.Sandbox, load.Unclaimed).
			WithRemedy("Let some expire, withdraw them with `sluice work cancel`, " +
				"or raise max_tickets under [limits] in hub.toml.")
	})
	return w.ID, err
}

func (b *Broker) startDownload(ctx context.Context, w work.Work, idempotencyKey store.IdempotencyKey) (string, error) {
	id, err := b.enqueue(ctx, w, idempotencyKey)
	if err == nil {
		_, err = b.Await(ctx, id, func(w work.Work) bool { return w.Accepted })
	}
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, downloadHeadStart)
	defer cancel()
	_, _ = b.Await(ctx, id, nil) // the ticket is good whether or not the copy is done
	return id, nil
}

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
		if link, err = b.roomFor(p.Context, p.Work); err != nil {
			return err
		}
	}
	var leave func()
	use := audit.OfWork(p.Context, audit.EventTicketUsed, p.Work)
	w, err := b.change(p.Context, p.Work.ID, func(w *work.Work, now time.Time) error {
		if !b.mayUseTicket(*w, p.bearer, now) {
			return ErrNoTicket
		}
		if b.callers.count(bearerOf(w.ID)) >= b.Limits().Bearers {
			const message = "the ticket has %d transfers under way, which is the limit (max_ticket_transfers)"
			return copywork.Errorf(copywork.Busy, message, b.Limits().Bearers).WithRemedy("Try again shortly.")
		}
		leave = b.callers.arrive(bearerOf(w.ID))
		if w.Phase() == work.Unclaimed {
			work.AssignQueue(w, link.Queue, now.Add(b.Limits().WorkTimeout))
		}
		return work.Claim(w, p.bearer.Claim, now)
	}, use)
	if leave != nil {
		end := p.End
		p.End = func() {
			b.leave(p, err == nil)
			leave()
			end()
		}
	}
	if err != nil {
		return err
	}
	if w.Ticket.Reusable { // Its use changes nothing, so no transaction has stored the record.
		b.Monitor.Record(use)
	}
	p.Work = w
	return nil
}

func (b *Broker) roomFor(ctx context.Context, w work.Work) (*fleet.Link, error) {
	link, err := b.awaitLink(ctx, w, w.Wait)
	if err != nil {
		return nil, err
	}
	// The host may have gone back to an earlier agent since the ticket was issued.
	if err := link.Supports.Check(w.Provider, w.Request); err != nil {
		return nil, err
	}
	load, err := b.Store.LoadOf(ctx, w)
	if err != nil {
		return nil, err
	}
	return link, hasRoom(link, w, load)
}

// leave sets a ticket's expiry when a transfer ends. A bearer that sent a Sluice-Claim gets a full TTL in which to
// resume. Any other bearer cannot resume, so its ticket expires at once.
func (b *Broker) leave(p *Pass, claimed bool) {
	if !claimed || p.Work.Ticket.Reusable {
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
		b.Log.Warn("cannot extend a ticket", zap.String("work", p.Work.ID), zap.Error(err))
	}
}
