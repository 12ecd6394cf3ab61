package broker

import (
	"cmp"
	"context"
	"strings"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/auth"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/hub/internal/work"
	"example.com/sluice/internal/config"
	"example.com/sluice/internal/secret"
	"example.com/sluice/internal/wire"
)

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
	limits := b.Limits()
	request, err := ticketRequest(req, limits.MaxTicketTTL)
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
	t.TTL = cmp.Or(time.Duration(req.TTL), limits.TicketTTL)
	t.Expires = w.Created.Add(t.TTL + w.Wait + limits.NoProgress) // until the token is minted
	return w, err
}

// ticketRequest checks the request for a ticket, and returns the request for its work.
func ticketRequest(req wire.TicketRequest, maxTTL time.Duration) (r copywork.Request, err error) {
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
	case time.Duration(req.TTL) > maxTTL:
		return invalid("ttl is beyond the limit of %s (max_ticket_ttl)", config.FormatDuration(maxTTL))
	}
	r.Kind = req.Direction
	if req.MaxBytes != nil {
		r.MaxBytes = *req.MaxBytes
	}
	format := cmp.Or(req.Format, copywork.FormatFile)
	slash := strings.HasSuffix(req.Path, "/") || strings.HasSuffix(req.Path, "/.")
	if r.Kind.Uploads() {
		r.Shape.Format = format
		r.Placement.Directory = slash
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
	link, err := b.awaitCapableLink(ctx, w)
	if err != nil {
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
		_, err = b.AwaitAccepted(ctx, id)
	}
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, downloadHeadStart)
	defer cancel()
	_, _ = b.Await(ctx, id, nil) // the ticket is good whether or not the copy is done
	return id, nil
}
