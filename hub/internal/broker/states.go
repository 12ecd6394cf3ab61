package broker

import (
	"cmp"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/wire"
)

// Receipt returns how a work stands.
func Receipt(w store.Work) copywork.Receipt {
	r := w.Receipt
	r.ID, r.Kind, r.Sandbox, r.CreatedAt = w.ID, w.Request.Kind, w.Sandbox+"@"+w.Provider, w.Created
	// Only a change can land elsewhere than asked. A client names its files after
	// any other path, so that one is never taken from the provider.
	if r.Path == "" || !r.Kind.Writes() {
		r.Path = w.Request.Path.String()
	}
	if w.Request.Contents && w.Detached {
		r.Path += "/."
	}
	if w.Detached && r.Kind == copywork.KindOut {
		r.Include, r.Exclude = w.Request.Selection.Include, w.Request.Selection.Exclude
	}
	switch {
	case !w.Open():
	case !w.Accepted || AwaitsInput(w):
		r.State = copywork.StatePending
	case staged(w):
		r.State = copywork.StateStaged
	default:
		r.State = copywork.StateRunning
	}
	return r
}

// AwaitsInput reports whether a work is a copy in whose bytes are not all there.
func AwaitsInput(w store.Work) bool {
	return w.Open() && w.Request.Kind.Uploads() && w.Blob == nil
}

// staged work is durable here, and holds its place before all later work.
func staged(w store.Work) bool { return w.Detached && w.Request.Kind.Writes() && !AwaitsInput(w) }

// harmless work cannot have changed its sandbox, so the hub may end it alone.
func harmless(w store.Work) bool { return w.Seq == 0 || !w.Request.Kind.Writes() || AwaitsInput(w) }

// needsCaller reports whether a work is given up when its caller goes.
func needsCaller(w store.Work) bool { return !w.Ticket.Issued && (!w.Detached || AwaitsInput(w)) }

// needsProvider reports whether a work is given up when its provider stays away.
func needsProvider(w store.Work) bool {
	return w.Seq != 0 && (!w.Detached || !w.Accepted || w.Cancel != nil && harmless(w))
}

func accept(w *store.Work, incarnation string) error {
	if w.Accepted || !w.Open() {
		return store.ErrUnchanged
	}
	w.Accepted, w.Incarnation = true, cmp.Or(w.Incarnation, incarnation)
	return nil
}

// seal makes an upload whole, and moves it to the end of the order: until now it
// held nobody up.
func seal(w *store.Work, sealed *blob.Sealed, skips wire.Skips) error {
	switch {
	case !w.Open() || w.Blob != nil && w.Blob.Seal == sealed.Seal:
		return store.ErrUnchanged
	case w.Cancel != nil:
		return w.Cancel
	case w.Blob != nil:
		return copywork.Errorf(copywork.Conflict, "the upload is sealed already, with other bytes")
	}
	w.Blob, w.Seq = sealed, store.Enqueue
	w.Receipt.AddSkips(skips.SkippedTotal, skips.Skipped...)
	return nil
}

func cancel(w *store.Work, why *copywork.Error, online bool, now time.Time) error {
	switch {
	case !w.Open():
		return store.ErrUnchanged
	case w.Seq == 0 || harmless(*w) && !online:
		return giveUp(w, cmp.Or(w.Cancel, why), now)
	}
	w.Cancel = cmp.Or(w.Cancel, why)
	return nil
}

// abandon is cancel for a work whose caller could not go on.
func abandon(w *store.Work, why *copywork.Error, online bool, now time.Time) error {
	w.Abandoned = w.Abandoned || w.Open() && w.Cancel == nil
	return cancel(w, why, online, now)
}

// worthRetrying work has changed nothing, and ended for a reason that may pass.
func worthRetrying(w store.Work) bool {
	r := w.Receipt
	return r.Error != nil && r.Error.Code.Retryable() || w.Abandoned && r.State == copywork.StateCanceled && w.Request.Kind != copywork.KindExec
}

// giveUp ends a work without its agent's word. If the agent might have carried
// it out, the hub does not claim to know.
func giveUp(w *store.Work, why *copywork.Error, now time.Time) error {
	if !w.Open() {
		return store.ErrUnchanged
	}
	if !harmless(*w) {
		why = copywork.Errorf(copywork.OutcomeUnknown, "the work had been offered to its agent, and then %s", why.Message).
			WithRemedy("It will not be run again. Look at the path to see whether it took effect.")
	}
	w.Receipt.End(why)
	w.Cancel, w.Blob, w.Ended = why, nil, now
	return nil
}

// finish ends a work as its agent reports.
func finish(w *store.Work, report link.Report, now time.Time) error {
	if !w.Open() {
		return store.ErrUnchanged
	}
	r, sender := report.Receipt, w.Receipt
	r.Skipped, r.SkippedTotal = sender.Skipped, sender.SkippedTotal
	r.AddSkips(report.Receipt.SkippedTotal, report.Receipt.Skipped...)
	switch {
	case r.State == copywork.StateCanceled && w.Cancel != nil && r.Exit == nil: // a command that ran may have changed things
		r.End(w.Cancel)
	case r.State != copywork.StateDone:
	case AwaitsInput(*w) || w.Request.Kind.Answers() && report.Output == nil || w.Request.Kind == copywork.KindExec && r.Exit == nil:
		r.End(copywork.Errorf(copywork.Internal, "the provider %s reported a copy as done without its bytes", w.Provider))
	}
	w.Receipt, w.Blob, w.Ended = r, nil, now
	w.Incarnation = cmp.Or(w.Incarnation, report.Incarnation)
	if keepsOutput(*w, r) {
		w.Blob = report.Output
	}
	return nil
}

// keepsOutput reports whether a work that ends with r has an output. What a command
// wrote is of use however it ended; part of a copy is not.
func keepsOutput(w store.Work, r copywork.Receipt) bool {
	return w.Request.Kind == copywork.KindExec || r.State == copywork.StateDone && w.Request.Kind.Answers()
}

func release(w *store.Work) error {
	switch {
	case w.Open():
		return copywork.Errorf(copywork.Conflict, "the work has not ended").WithRemedy("Cancel it, or wait for it.")
	case w.Blob == nil:
		return store.ErrUnchanged
	}
	w.Blob = nil
	return nil
}
