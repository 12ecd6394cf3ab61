package broker

import (
	"context"
	"errors"
	"io"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/audit"
	"example.com/sluice/hub/internal/auth"
	"example.com/sluice/hub/internal/budget"
	"example.com/sluice/hub/internal/cluster"
	"example.com/sluice/hub/internal/work"
	"example.com/sluice/internal/backoff"
	"example.com/sluice/internal/live"
	"example.com/sluice/internal/secret"
	"example.com/sluice/internal/signals"
)

// LiveRequest is a caller's request for a read on the live path.
type LiveRequest struct {
	// Sandbox is NAME, NAME@PROVIDER or NAME@POOL.
	Sandbox string
	Request copywork.Request
	// Wait is how long an offline provider is waited for.
	Wait time.Duration
	// Format is what the output must hold.
	Format copywork.Format
	// MaxEntries and Target are passed on in the [live.Call].
	MaxEntries int64
	Target     live.Target
	// Endless says that the output lasts as long as the caller stays. Its window of flow control stays small,
	// unless it is a command's output that arrives quickly.
	Endless bool
	// HasFallback says that the durable path can serve the request too. See [ErrUseDurablePath].
	HasFallback bool
}

// ErrUseDurablePath ends a live read that has a fallback, if its agent is too old, out of this replica's reach, or
// busy, or if its listing is too long. The attempt leaves no record.
var ErrUseDurablePath = errors.New("the read needs the durable path")

// LiveRead is an open read on the live path. It is not safe for concurrent use.
type LiveRead struct {
	// Work is the read's record. It has ended once Next has returned the last data.
	Work work.Work
	Head live.Head

	broker  *Broker
	request LiveRequest
	ctx     context.Context
	cancel  context.CancelCauseFunc
	stream  live.Stream
	window  window
	// unwatch, if set, stops the watch that ends an endless read when its key no longer sees the provider.
	unwatch func()
	// data has arrived, and has not been returned yet.
	data   []byte
	counts liveCounts
	// isBulk says that a command's output has once come about as fast as the initial credit allows.
	isBulk bool
	// err is what Next returns after the last data.
	err error
}

// OpenLive starts a read, and returns once its agent has begun to answer. The caller must Close the result, even with
// an error. The read's Work has an id unless the request was refused before it could become a work.
//
// If somebody cancels the work, the broker calls cancel, which must end ctx. That also stops a caller of OpenLive that
// is waiting to pass data on.
func (b *Broker) OpenLive(
	ctx context.Context, cancel context.CancelCauseFunc, key auth.Key, request LiveRequest,
) (*LiveRead, error) {
	r := &LiveRead{broker: b, request: request, ctx: ctx, cancel: cancel}
	w, err := b.draft(ctx, key, Submission{Sandbox: request.Sandbox, Request: request.Request, Wait: request.Wait})
	if err != nil {
		return r, err
	}
	if request.Endless {
		if err := r.endWhenUnseen(key, w); err != nil {
			return r, err
		}
	}
	work.BeginLive(&w)
	w.Target = request.Target.Work
	if signal := request.Target.Signal; signal != 0 {
		w.Signal = signals.Name(signal)
	}
	first, err := r.call(&w)
	if r.stream == nil {
		return r, r.orFallback(err)
	}
	r.Work = w
	r.take(first, err)
	if !errors.Is(r.err, io.EOF) && r.err != nil {
		return r, r.err
	}
	if r.Work.Open() {
		work.AnswerLive(&r.Work)
		b.live.show(r.Work, r)
	}
	if request.Endless {
		r.audit(audit.StreamOpened(r.Work))
	}
	return r, nil
}

// endWhenUnseen cancels the read if its provider leaves the pool that its key is limited to.
func (r *LiveRead) endWhenUnseen(key auth.Key, w work.Work) error {
	seen, end, err := r.broker.Fleet.WhileSeen(r.ctx, key, w.Sandbox, w.Provider)
	if err != nil {
		return err
	}
	stop := context.AfterFunc(seen, func() { r.cancel(context.Cause(seen)) })
	r.unwatch = func() {
		stop()
		end()
	}
	return nil
}

// call sends the read to its agent, and waits for the first reply. A read changes nothing, so it is sent again if the
// link is lost before that. Each attempt has an id of its own, so that their replies cannot be mixed.
func (r *LiveRead) call(w *work.Work) (first live.Reply, err error) {
	const maxAttempts = 8
	b := r.broker
	wait := w.Wait
	delays := backoff.Backoff{Min: 20 * time.Millisecond, Max: time.Second}
	for attempt := 1; ; attempt++ {
		link, err := b.awaitLink(r.ctx, *w, wait)
		if err != nil {
			return first, err
		}
		call := live.Call{Work: w.Work, MaxEntries: r.request.MaxEntries, Target: r.request.Target}
		if r.stream, err = link.Call(r.ctx, call); err == nil {
			b.live.show(*w, r)
			first, err = r.stream.Receive(r.ctx)
		}
		if !errors.Is(err, copywork.ProviderOffline) || attempt == maxAttempts {
			return first, err
		}
		if r.stream != nil {
			r.stream.Close()
			b.live.forget(w.ID)
		}
		w.ID = secret.NewID()
		wait = max(wait, minOutage)
		if err := errors.Join(delays.Wait(r.ctx), b.Fleet.Refresh(r.ctx, w.Provider)); err != nil {
			return first, err
		}
	}
}

// orFallback replaces err by ErrUseDurablePath if the durable path may do better.
func (r *LiveRead) orFallback(err error) error {
	_, noPath := errors.AsType[cluster.NoLivePath](err)
	tooLong := r.request.MaxEntries > 0 && errors.Is(err, copywork.LimitExceeded)
	// A listing is passed on only once it is whole, and any other output as it comes.
	passedOn := r.counts.received.Load() > 0 && r.request.MaxEntries == 0
	if r.request.HasFallback && !passedOn && (noPath || tooLong || errors.Is(err, copywork.Busy)) {
		return ErrUseDurablePath
	}
	return err
}

// take applies the result of a Receive.
func (r *LiveRead) take(reply live.Reply, err error) {
	if reply.Head != nil {
		r.Head = *reply.Head
		r.Work.Receipt.Resolved = r.Head.Resolved
		r.counts.total.Store(r.Head.Length)
	}
	if err == nil {
		err = r.check(reply)
	}
	switch {
	case err != nil:
		r.fail(err)
	case reply.End != nil && reply.End.Error != nil:
		r.end(*reply.End, reply.End.Error)
	case reply.End != nil:
		r.end(*reply.End, io.EOF)
	}
	if err == nil {
		r.data = reply.Data
		r.counts.received.Add(int64(len(reply.Data)))
		r.isBulk = r.isBulk || r.request.Target.Work != "" && len(reply.Data) >= live.InitialCredit/2
	}
}

// check refuses an output that is not what the caller asked for, or not as long as its head says.
func (r *LiveRead) check(reply live.Reply) error {
	if reply.End != nil && reply.End.Error != nil && len(reply.Data) == 0 {
		return nil
	}
	req := r.Work.Request
	fits := r.Head.Shape.Format == r.request.Format &&
		(!r.Head.Partial || req.Read.Span != copywork.Span{}) &&
		(!r.Head.NotModified || len(req.Condition.IfNoneMatch) > 0)
	if length, known := r.Length(); known {
		total := r.counts.received.Load() + int64(len(reply.Data))
		// The last byte comes with a receipt of success, so a caller who has all the bytes can rely on them.
		succeeded := reply.End != nil && reply.End.Error == nil
		fits = fits && total <= length && (total == length) == succeeded
	}
	if !fits {
		return errWrongOutput(r.Work.Provider)
	}
	return nil
}

// Length returns the number of bytes in the output, if the output is a file's.
func (r *LiveRead) Length() (length int64, known bool) {
	if r.Head.NotModified || r.Work.Request.Read.HeadOnly {
		return 0, true
	}
	return r.Head.Length, r.request.Format == copywork.FormatFile
}

// Next returns the next data, which stays valid until the following call. After the last, it returns io.EOF or the
// read's failure. If ctx ends first, Next returns its cause, and can be called again.
func (r *LiveRead) Next(ctx context.Context) ([]byte, error) {
	for len(r.data) == 0 && r.err == nil {
		r.grant()
		waiting, stop := context.WithCancelCause(r.ctx)
		forget := context.AfterFunc(ctx, func() { stop(context.Cause(ctx)) })
		reply, err := r.stream.Receive(waiting)
		forget()
		stop(nil)
		if err != nil && ctx.Err() != nil && r.ctx.Err() == nil {
			return nil, context.Cause(ctx)
		}
		r.take(reply, err)
	}
	if data := r.data; len(data) > 0 {
		r.data = nil
		r.counts.passedOn.Add(int64(len(data)))
		return data, nil
	}
	return nil, r.err
}

// grant gives the agent credit for the data that the caller has taken, and for any growth of the window.
func (r *LiveRead) grant() {
	want := int64(maxWindow)
	if length, known := r.Length(); known {
		want = min(want, length-r.counts.received.Load())
	}
	if !r.request.Endless || r.isBulk {
		r.window.grow(budget.Owner(r.ctx), want)
	}
	if credit := r.window.creditAfter(r.counts.received.Load()); credit > 0 {
		r.stream.Grant(credit)
	}
}

func (r *LiveRead) fail(why error) {
	receipt := copywork.Receipt{Resolved: r.Head.Resolved}
	if errors.Is(why, context.Canceled) {
		receipt.End(ErrCallerGone)
	} else {
		receipt.End(why)
	}
	r.end(receipt, why)
}

// end records the read's receipt. From then on, Next returns last once it has no more data.
func (r *LiveRead) end(receipt copywork.Receipt, last error) {
	b := r.broker
	r.stream.Close()
	r.err = r.orFallback(last)
	if errors.Is(r.err, ErrUseDurablePath) {
		b.live.forget(r.Work.ID)
		return
	}
	now := b.Now()
	work.EndLive(&r.Work, receipt, now)
	r.Work.Due = b.nextDue(r.Work, now)
	b.Monitor.WorkEnded(r.Work)
	r.audit(audit.WorkEnded(r.Work))
	b.live.end(r.Work)
	b.signals.Signal(r.Work.ID)
}

// audit keeps one of the call's audit records. A call that sends no input and no signal counts as a read, so that
// polling a command's output cannot push the records of its key's changes out of the store.
func (r *LiveRead) audit(record *audit.Record) {
	target := r.request.Target
	if onlyReads := !target.SendsInput && target.Signal == 0; onlyReads {
		record.Class = audit.Routine
	}
	r.broker.Monitor.Record(record)
}

// Close ends the read. If it has not ended by itself, why is the reason in its receipt.
func (r *LiveRead) Close(why error) {
	if r.Work.ID != "" && r.err == nil {
		r.fail(why)
	}
	if r.unwatch != nil {
		r.unwatch()
	}
	r.window.release(budget.Owner(r.ctx))
}
