package history

import (
	"bytes"
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
)

// actor makes one call after another in one sandbox, and records each.
type actor struct {
	*caller
	t        *testing.T
	id       int
	recorder *recorder
	workload workload
	// calls counts the calls of all actors.
	calls *atomic.Int64

	// seen has the latest version that the actor has read at each path.
	seen [len(paths)]version
	// staged has the operations whose final receipts the actor has yet to get.
	staged []operation
	// hasUnknown says that one of the actor's changes has an unknown outcome. Each such change doubles the checker's
	// work, so the actor then sets no more timeouts.
	hasUnknown bool
}

// version is what a read found.
type version struct {
	value value
	etag  string
}

// act carries out the next plan. Before a change with If-Match, it reads the file as an editor would.
func (a *actor) act(ctx context.Context) {
	p := a.workload.next()
	if p.request.kind.isRead() {
		a.read(ctx, p.request)
		return
	}
	if p.request.kind.hasETag() {
		a.read(ctx, request{kind: read, path: p.request.path})
		p.request.expected = a.seen[p.request.path].value
		if p.request.expected == absent {
			return // The actor has never seen a file there, so it has no ETag.
		}
	}
	a.change(ctx, p)
}

func (a *actor) read(ctx context.Context, r request) {
	ctx, end := a.beginCall(ctx)
	defer end()
	o := operation{actor: a.id, request: r, began: a.recorder.now()}
	found, err := a.sendRead(ctx, r)
	o.returned = a.recorder.now()
	o.err = err
	o.result.outcome = a.definiteOutcome(o)
	if err == nil {
		o.result.value = found.value
		a.seen[r.path] = found
	}
	a.recorder.add(o)
	a.calls.Add(1)
}

func (a *actor) sendRead(ctx context.Context, r request) (version, error) {
	if r.kind == stat {
		entry, err := a.client.StatWith(ctx, a.remote(r), client.StatOptions{Digest: true})
		return version{a.recorder.valueOf(entry.SHA256), entry.ETag}, err
	}
	var content bytes.Buffer
	file, err := a.client.Read(ctx, a.remote(r), &content, client.ReadOptions{})
	return version{a.recorder.valueOf(digestOf(content.Bytes())), file.ETag}, err
}

func (a *actor) change(ctx context.Context, p plan) {
	if p.request.kind.hasContent() {
		a.recorder.register(p.request.value, p.content)
	}
	if p.timeout > 0 && !a.hasUnknown {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, p.timeout)
		defer cancel()
	}
	ctx, end := a.beginCall(ctx)
	defer end()
	o := operation{actor: a.id, request: p.request, began: a.recorder.now()}
	receipt, err := a.sendChange(ctx, p)
	o.returned = a.recorder.now()
	o.work = receipt.ID
	o.err = err
	a.calls.Add(1)
	isOpen := receipt.ID != "" && !receipt.State.Ended()
	switch {
	case err == nil && receipt.State == copywork.StateStaged:
		o.staged = true
		a.staged = append(a.staged, o)
		return
	case errors.Is(err, copywork.OutcomeUnknown), err != nil && isOpen:
		o.result.outcome = unknown
		a.hasUnknown = true
	default:
		o.result.outcome = a.definiteOutcome(o)
	}
	a.recorder.add(o)
}

func (a *actor) sendChange(ctx context.Context, p plan) (copywork.Receipt, error) {
	r := p.request
	opts := client.Options{Detach: r.detach}
	if r.kind.hasETag() {
		opts.Condition.IfMatch = []string{a.seen[r.path].etag}
	}
	if r.kind == create {
		opts.Condition.IfNoneMatch = []string{copywork.AnyETag}
	}
	switch {
	case r.kind.hasContent():
		return a.client.WriteFile(ctx, a.remote(r), bytes.NewReader(p.content), opts)
	case r.kind == move:
		return a.client.Move(ctx, a.remote(r), paths[r.to], opts)
	default:
		return a.client.Remove(ctx, a.remote(r), opts)
	}
}

func (a *actor) remote(r request) client.Remote {
	return client.Remote{Sandbox: a.recorder.sandbox, Path: paths[r.path]}
}

// awaitStaged records the staged changes with the results of their final receipts. An acknowledgement is durable, so
// each of them must have run.
func (a *actor) awaitStaged(ctx context.Context) {
	for _, o := range a.staged {
		_, o.err = a.client.Wait(ctx, o.work)
		o.result.outcome = a.definiteOutcome(o)
		if o.result.outcome == refused {
			a.t.Errorf("%v was staged as work %s, but did not run: %v", o.request, o.work, o.err)
		}
		a.recorder.add(o)
	}
}

// definiteOutcome translates an operation's error. It fails the test at an error that no fault explains.
func (a *actor) definiteOutcome(o operation) outcome {
	if o.err == nil {
		return done
	}
	switch code := copywork.AsError(o.err).Code; {
	case code == copywork.NotFound:
		return notFound
	case code == copywork.PreconditionFailed:
		return preconditionFailed
	case code != copywork.Canceled && !code.Retryable():
		a.t.Errorf("%v failed with the unexpected code %s: %v", o.request, code, o.err)
	}
	return refused
}
