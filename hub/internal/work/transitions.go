package work

import (
	"cmp"
	"errors"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/op"
	"example.com/sluice/internal/secret"
	"example.com/sluice/internal/wire"
)

// ErrUnchanged is returned by a transition that has nothing to do. The store then writes nothing and reports success,
// so every transition can safely be repeated.
var ErrUnchanged = errors.New("unchanged")

// AssignQueue gives a work to an agent's queue, and puts it at the end of that provider's order.
func AssignQueue(w *Work, queue string, expires time.Time) {
	w.Queue = queue
	w.Seq = Enqueue
	w.Expires = expires
}

// Claim uses up a ticket. A bearer who gives a Sluice-Claim can come back with it.
func Claim(w *Work, claim secret.Token, now time.Time) error {
	if w.Ticket.Reusable {
		return ErrUnchanged
	}
	w.Ticket.Claimed = true
	w.Ticket.Expires = now.Add(w.Ticket.TTL)
	if claim != "" {
		w.Ticket.Claim = claim.Hash()
	}
	return nil
}

// Accept records that the work is in its agent's queue, bound to one incarnation of its sandbox.
func Accept(w *Work, incarnation string) error {
	if w.Accepted || !w.Open() {
		return ErrUnchanged
	}
	w.Accepted = true
	w.Incarnation = cmp.Or(w.Incarnation, incarnation)
	return nil
}

// Seal records that an upload is whole. The work moves to the end of the order, because it held up no other work
// while its bytes were arriving. A work that needs no agent is done.
func Seal(w *Work, sealed *blob.Sealed, skips wire.Skips, now time.Time) error {
	alreadySealed := w.Blob != nil && w.Blob.Seal == sealed.Seal
	switch {
	case !w.Open() || alreadySealed:
		return ErrUnchanged
	case w.Cancel != nil:
		return w.Cancel
	case w.Blob != nil:
		return copywork.Errorf(copywork.Conflict, "the upload is sealed already, with other bytes")
	}
	w.Blob = sealed
	w.Receipt.AddSkips(skips.SkippedTotal, skips.Skipped...)
	if w.Seq == NoAgent {
		FinishOnHub(w, now)
	} else {
		w.Seq = Enqueue
	}
	return nil
}

// Cancel asks the agent to stop the work. The work ends at once if the agent has never been offered it,
// or if its provider is offline and the work cannot have taken effect.
func Cancel(w *Work, why *copywork.Error, online bool, now time.Time) error {
	if !w.Open() {
		return ErrUnchanged
	}
	why = cmp.Or(w.Cancel, why)
	if w.Phase() == Unclaimed || (!online && !w.MayHaveTakenEffect()) {
		return GiveUp(w, why, now)
	}
	w.Cancel = why
	return nil
}

// Detach moves a process to the background, and has its last output kept for at least keep.
func Detach(w *Work, keep time.Duration) error {
	if !w.Op().Attachable {
		return copywork.Errorf(
			copywork.InvalidRequest,
			"work of the kind %q cannot be moved to the background",
			w.Request.Kind,
		)
	}
	if w.Detached || !w.Open() {
		return ErrUnchanged
	}
	if w.Cancel != nil {
		return w.Cancel
	}
	w.Detached = true
	w.Keep = max(w.Keep, keep)
	return nil
}

// Abandon cancels a work whose caller could not go on, and may therefore try again.
func Abandon(w *Work, why *copywork.Error, online bool, now time.Time) error {
	if w.Open() && w.Cancel == nil {
		w.Abandoned = true
	}
	return Cancel(w, why, online, now)
}

// Revoke applies the revocation of the work's API key.
func Revoke(w *Work, online bool, now time.Time) error {
	switch {
	case !w.Open():
		return Release(w)
	case w.Phase() == Staged && w.Op().OnRevoke == op.FinishIfStaged:
		return ErrUnchanged
	}
	// The key's holder chose the grace, and must not be able to put off the revocation with it.
	w.SkipGrace = w.Request.Command != nil && w.Request.Command.Grace > 0
	return Cancel(w, copywork.Errorf(copywork.Canceled, "the work's key was revoked"), online, now)
}

const unknownOutcomeRemedy = "It will not be run again. Look at the path to see whether it took effect."

// GiveUp ends a work without a report from its agent. If the agent might have carried the work out,
// the receipt says that the outcome is unknown.
func GiveUp(w *Work, why *copywork.Error, now time.Time) error {
	if !w.Open() {
		return ErrUnchanged
	}
	if w.MayHaveTakenEffect() {
		const message = "the work had been offered to its agent, and then %s"
		why = copywork.Errorf(copywork.OutcomeUnknown, message, why.Message).WithRemedy(unknownOutcomeRemedy)
	}
	w.Receipt.End(why)
	w.Cancel = why
	w.Blob = nil
	w.Ended = now
	return nil
}

// Finish ends a work as its agent reports.
func Finish(w *Work, report link.Report, now time.Time) error {
	if !w.Open() {
		return ErrUnchanged
	}
	// The entries that the sender skipped come before those that the agent skipped.
	receipt := report.Receipt
	receipt.Skipped = w.Receipt.Skipped
	receipt.SkippedTotal = w.Receipt.SkippedTotal
	receipt.AddSkips(report.Receipt.SkippedTotal, report.Receipt.Skipped...)
	switch {
	case receipt.State == copywork.StateCanceled && w.Cancel != nil && receipt.Exit == nil:
		receipt.End(w.Cancel)
	case receipt.State == copywork.StateCanceled && w.Cancel != nil:
		// A command that has run keeps the agent's own error, which says that it may have changed things.
		const message = "%s; the reason: %s"
		why := copywork.Errorf(copywork.Canceled, message, receipt.Error.Message, w.Cancel.Message)
		receipt.End(why.WithRemedy(receipt.Error.Remedy))
	case receipt.State == copywork.StateDone && !canBeDone(*w, report):
		const message = "the provider %s reported a copy as done without its bytes"
		receipt.End(copywork.Errorf(copywork.Internal, message, w.Provider))
	}
	w.Receipt = receipt
	w.Ended = now
	w.Incarnation = cmp.Or(w.Incarnation, report.Incarnation)
	w.Blob = nil
	if w.KeepsOutput(receipt) {
		w.Blob = report.Output
		w.completeBundle()
	}
	return nil
}

// canBeDone reports whether a work and its report have all that success requires. A provider may lie.
func canBeDone(w Work, report link.Report) bool {
	lacksOutput := w.Op().HasOutput() && report.Output == nil
	lacksExit := w.Op().Effect == op.RunsCommand && report.Receipt.Exit == nil
	return !w.AwaitsInput() && !lacksOutput && !lacksExit
}

// Release drops the output of a work that has ended. A bundle is only marked as removed, because open works may
// still need its blob. See [DropBundle].
func Release(w *Work) error {
	switch w.Phase() {
	case OutputKept:
		if w.Bundle != nil {
			return w.removeBundle()
		}
		w.Blob = nil
		return nil
	case Finished:
		return ErrUnchanged
	default:
		return copywork.Errorf(copywork.Conflict, "the work has not ended").WithRemedy("Cancel it, or wait for it.")
	}
}

// Void makes a record from a backup safe to serve. Anything may have happened since the backup was made,
// so open work fails, and the work's blob and ticket are dropped.
func Void(w *Work, now time.Time) {
	if w.Open() {
		why := copywork.Errorf(copywork.Expired, "the hub was restored from a backup, which has no bytes of copies").
			WithRemedy("Copy again.")
		if w.Op().Writes() {
			const message = "the hub was restored from a backup that was made before this work ended"
			why = copywork.Errorf(copywork.OutcomeUnknown, message).WithRemedy(unknownOutcomeRemedy)
		}
		w.Receipt.End(why)
		w.Ended = now
	}
	w.Blob = nil
	w.Ticket.Issued = false
	w.Due = now
}
