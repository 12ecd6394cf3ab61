package broker

import (
	"cmp"
	"context"
	"errors"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/audit"
	"example.com/sluice/hub/internal/auth"
	"example.com/sluice/hub/internal/fleet"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/hub/internal/work"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/crash"
	"example.com/sluice/internal/op"
	"example.com/sluice/internal/secret"
	"example.com/sluice/internal/wire"
)

// Submission is a caller's request for work.
type Submission struct {
	// Sandbox is NAME, NAME@PROVIDER or NAME@POOL.
	Sandbox string
	Request copywork.Request
	// Inline is the blob of a small copy in. Skips lists the files that its sender left out.
	Inline *blob.Sealed
	Skips  wire.Skips
	// Bundle, if set, keeps the work's blob as a bundle.
	Bundle *wire.BundleRequest
	// source is the work whose bundle is the input. See [Broker.UseBundle].
	source *work.Work
	// SHA256 is a digest of what the record does not hold: a blob that is yet to come, or a command's secrets. Two
	// requests with one idempotency key must have the same digest.
	SHA256 string
	// Source is the caller's own description of where the bytes come from. It must match in the same way.
	Source string
	Detach bool
	// Keep is how long the output stays; 0 takes the default.
	Keep time.Duration
	// Wait is how long an offline provider is waited for.
	Wait        time.Duration
	Idempotency string
}

// Submit stores a work, and returns it once its agent has accepted or refused it. A wrong sandbox name therefore fails
// before any bytes are sent. If the idempotency key was used before, Submit returns the earlier work and sets
// repeated. Once a work exists, it is returned even with an error.
func (b *Broker) Submit(ctx context.Context, key auth.Key, s Submission) (w work.Work, repeated bool, err error) {
	if w, err = b.draft(ctx, key, s); err != nil {
		return work.Work{}, false, err
	}
	idempotencyKey, err := store.NewIdempotencyKey(key.ID, s.Idempotency, w.Created, fingerprint(w, s))
	if err != nil {
		return work.Work{}, false, err
	}
	id, err := b.findEarlier(ctx, &idempotencyKey)
	if err == nil && id == "" {
		id, err = b.create(ctx, w, s, idempotencyKey)
	}
	if err != nil {
		return work.Work{}, false, err
	}
	defer b.Attend(id)()
	repeated = id != w.ID
	w, err = b.awaitAccepted(ctx, id, s)
	b.delivered.note(w, b.Now()) // a small output comes with the answer
	return w, repeated, err
}

// maxStartWait is shorter than the time that a client, or a proxy, gives a request.
const maxStartWait = 15 * time.Second

// awaitAccepted waits until the agent has accepted or refused a work. A process is accepted only once it has started,
// which may be after long work that was staged before it. So after maxStartWait it is returned as it stands.
func (b *Broker) awaitAccepted(ctx context.Context, id string, s Submission) (work.Work, error) {
	operation := op.Of(s.Request.Kind)
	if operation.Paths == op.HubOnly {
		return b.Reload(ctx, id)
	}
	if !operation.Attachable {
		return b.AwaitAccepted(ctx, id)
	}
	waiting, cancel := context.WithTimeoutCause(ctx, maxStartWait, blob.ErrNotYet)
	defer cancel()
	w, err := b.AwaitAccepted(waiting, id)
	if errors.Is(err, blob.ErrNotYet) {
		return b.Reload(ctx, id)
	}
	return w, err
}

// findEarlier returns the id of the work that the idempotency key was used for, or "" if a new work is needed. If the
// earlier work failed with a retryable error, the same idempotency key starts a new attempt.
func (b *Broker) findEarlier(ctx context.Context, idempotencyKey *store.IdempotencyKey) (string, error) {
	id, err := b.Store.Lookup(ctx, *idempotencyKey)
	if err != nil || id == "" {
		return "", err
	}
	w, err := b.load(ctx, id, anyWork)
	if err == nil && w.WorthRetrying() {
		idempotencyKey.Spent = id
		return "", nil
	}
	return id, err
}

// firstTry returns the work that an idempotency key was used for, or the zero value if there is none.
func (b *Broker) firstTry(ctx context.Context, key auth.Key, idempotency string) (work.Work, error) {
	if idempotency == "" {
		return work.Work{}, nil
	}
	id, err := b.Store.RecordUnder(ctx, key.ID, idempotency, b.Now())
	if err != nil || id == "" {
		return work.Work{}, err
	}
	w, err := b.Store.Work(ctx, id)
	if errors.Is(err, store.ErrNotFound) {
		return work.Work{}, nil // The record is not a work, or has been forgotten. findEarlier refuses both.
	}
	return w, err
}

// draft checks a submission and returns the work for it.
func (b *Broker) draft(ctx context.Context, key auth.Key, s Submission) (work.Work, error) {
	if err := s.Request.Check(); err != nil {
		return work.Work{}, err
	}
	if err := key.RequireKind(s.Request.Kind); err != nil {
		return work.Work{}, err
	}
	// A delta copies bytes out of the sandbox's files, and its outcome says whether they were what the caller guessed.
	if s.Request.Sync.Delta {
		if err := key.Require(wire.Permission(op.MayRead)); err != nil {
			return work.Work{}, err
		}
	}
	limits := b.Limits()
	switch {
	case s.Inline != nil && !s.Request.Kind.Uploads():
		return work.Work{}, copywork.Errorf(copywork.InvalidRequest, "only a copy in takes bytes")
	case s.Inline != nil && s.Inline.Size > limits.BlobBytes:
		return work.Work{}, limits.tooLarge()
	case s.Keep > limits.WorkTimeout:
		return work.Work{}, copywork.Errorf(copywork.InvalidRequest, "keep is limited to %s (work_timeout)",
			limits.WorkTimeout).WithRemedy("Ask for less, or raise work_timeout under [limits] in hub.toml.")
	}
	if err := confine(&s.Request, key); err != nil {
		return work.Work{}, err
	}
	id := secret.NewID()
	caller := audit.ActorOf(ctx)
	w := work.Work{
		Work:     copywork.Work{ID: id, Request: s.Request, RequestID: caller.RequestID},
		Key:      key.ID,
		KeyName:  key.Name,
		From:     caller.From,
		Subject:  key.Subject,
		Quota:    key.Quota,
		Wait:     min(s.Wait, limits.WorkTimeout),
		Keep:     s.Keep,
		Detached: s.Detach,
		Blob:     s.Inline,
		// Nobody is given this token. It is minted so that no record has an empty hash.
		Ticket: work.Ticket{Hash: secret.Mint(secret.Ticket, id).Hash()},
	}
	if s.Detach {
		w.Keep = cmp.Or(s.Keep, limits.Keep)
	}
	w.Receipt.AddSkips(s.Skips.SkippedTotal, s.Skips.Skipped...)
	if err := draftBundle(&w, s, limits); err != nil {
		return work.Work{}, err
	}
	var err error
	if w.Op().Paths != op.HubOnly {
		firstTry := func(ctx context.Context) (string, error) {
			first, err := b.firstTry(ctx, key, s.Idempotency)
			return first.Provider, err
		}
		lookup := fleet.LookupOptions{Wait: w.Wait, FirstTry: firstTry}
		w.Sandbox, w.Provider, err = b.Fleet.Resolve(ctx, key, s.Sandbox, lookup)
	}
	w.Created = b.Now()
	return w, err
}

// confine limits a request to its key's paths. The agent enforces the limit, since only the agent knows where symlinks
// lead. A request that follows no symlinks can already be refused here.
func confine(req *copywork.Request, key auth.Key) error {
	if op.Of(req.Kind).Reach == op.NoPath {
		return nil
	}
	req.Within = key.Paths
	if req.FollowLinks {
		return nil
	}
	return req.CheckWithin()
}

// parameters holds what two requests must share to count as the same request. It leaves out what only describes how
// the bytes travel. Its JSON is hashed and stored, so a change to its fields would break stored idempotency keys.
type parameters struct {
	Sandbox, Provider string
	Request           copywork.Request
	Detached          bool
	SHA256            string
	Ticket            work.Ticket
	Source            string              `json:",omitempty"`
	Bundle            *wire.BundleRequest `json:",omitempty"`
	FromBundle        string              `json:",omitempty"`
}

func fingerprint(w work.Work, s Submission) parameters {
	p := parameters{
		Sandbox:  w.Sandbox,
		Provider: w.Provider,
		Request:  w.Request,
		Detached: w.Detached,
		SHA256:   s.SHA256,
		Source:   s.Source,
		Bundle:   s.Bundle,
	}
	if s.source != nil {
		p.FromBundle = s.source.ID
	}
	p.Ticket = work.Ticket{
		Issued:   w.Ticket.Issued,
		TTL:      w.Ticket.TTL,
		Filename: w.Ticket.Filename,
		Reusable: w.Ticket.Reusable,
	}
	shape, selection := &p.Request.Shape, &p.Request.Selection
	if shape.Format == copywork.FormatTar {
		shape.Size = 0
	} else if w.Blob != nil {
		p.SHA256 = w.Blob.SHA256
	}
	shape.ModTime = time.Time{}
	shape.Zstd = false
	selection.Compress = ""
	selection.Measure = false
	p.Request.Sync.Basis = "" // The first of two equal syncs may create the directory, which changes the basis.
	p.Request.Sync.Delta = false
	return p
}

// create stores a work that does not repeat an earlier one, and returns its id.
func (b *Broker) create(ctx context.Context, w work.Work, s Submission, key store.IdempotencyKey) (string, error) {
	if w.Bundle != nil || s.source != nil {
		if err := b.Cluster.CheckFormat(ctx, store.FormatBundles, "bundles"); err != nil {
			return "", err
		}
	}
	switch {
	case s.source != nil:
		return b.enqueuePlacement(ctx, w, *s.source, key)
	case w.Op().Paths == op.HubOnly:
		return b.addOnHub(ctx, w, key)
	}
	return b.enqueue(ctx, w, key)
}

// enqueue stores w for its provider, once that is online.
func (b *Broker) enqueue(ctx context.Context, w work.Work, idempotencyKey store.IdempotencyKey) (id string, err error) {
	link, err := b.awaitCapableLink(ctx, w)
	if err != nil {
		return "", err
	}
	if err := sealCommand(&w, link); err != nil {
		return "", err
	}
	work.AssignQueue(&w, link.Queue, b.Now().Add(b.Limits().WorkTimeout))
	if w, err = b.add(ctx, w, idempotencyKey, func(load store.Load) error { return hasRoom(link, w, load) }); err != nil {
		return "", err
	}
	crash.At("hub.submitted")
	b.Fleet.Notify(w.Provider, "")
	return w.ID, nil
}

// awaitLink returns the link for a new work. While it waits for the provider, lists of work show the request.
func (b *Broker) awaitLink(ctx context.Context, w work.Work, wait time.Duration) (*fleet.Link, error) {
	if b.Fleet.Presence(w.Provider).Link == nil {
		b.unstored.Store(w.ID, w)
		defer b.unstored.Delete(w.ID)
	}
	return b.Fleet.Await(ctx, w.Provider, w.Op().Writes(), wait)
}

// awaitCapableLink is awaitLink for durable work. It refuses a work whose operation or options the agent lacks.
func (b *Broker) awaitCapableLink(ctx context.Context, w work.Work) (*fleet.Link, error) {
	link, err := b.awaitLink(ctx, w, w.Wait)
	if err != nil {
		return nil, err
	}
	return link, link.Supports.Check(w.Provider, w.Request)
}

// add adds the blob to the spool before it stores the work, so that whoever sees the work also finds the blob.
func (b *Broker) add(
	ctx context.Context,
	w work.Work,
	idempotencyKey store.IdempotencyKey,
	checkLoad func(store.Load) error,
) (work.Work, error) {
	if err := b.Cluster.CheckRequest(ctx, w.Request); err != nil {
		return work.Work{}, err
	}
	if w.Spooled() {
		b.Spool.Add(w)
	}
	w.Due = b.nextDue(w, b.Now())
	stored, err := b.addWork(ctx, w, idempotencyKey, checkLoad)
	if w.Spooled() && (err != nil || stored.ID != w.ID) {
		w.Ended = w.Created // it was never stored
		b.reconcileBlob(w)
	}
	return stored, err
}

// hasRoom refuses a work if its agent is full, or if its sandbox already has a quarter of the agent's room.
func hasRoom(link *fleet.Link, w work.Work, load store.Load) error {
	const remedy = "Try again when some have ended, or raise room in agent.toml."
	switch share := max(link.Room/4, 1); {
	case load.Provider >= link.Room:
		return copywork.Errorf(copywork.Busy, "the provider %s has %d open works, which is its limit (room)", w.Provider,
			load.Provider).
			WithRemedy(remedy)
	case load.Sandbox >= share:
		return copywork.Errorf(copywork.Busy, "the sandbox %s has %d open works, which is its share of the limit (room)",
			w.Sandbox, load.Sandbox).
			WithRemedy(remedy)
	}
	return nil
}
