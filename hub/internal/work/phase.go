package work

import (
	"example.com/sluice/copywork"
	"example.com/sluice/internal/op"
)

// Phase is how far a work has come. A request to cancel is not a phase, since the agent decides whether it is too late.
type Phase string

// The phases, in the order in which a work passes through them. A work skips those that do not apply to it.
const (
	// Unclaimed is an upload ticket that nobody has used. Its provider has not been told about it.
	Unclaimed Phase = "unclaimed"
	// AwaitingInput is an upload whose bytes are not all on the hub. Its agent may be unpacking the first of them.
	AwaitingInput Phase = "awaiting input"
	// Offered work has all its input, and its agent has yet to accept it.
	Offered Phase = "offered"
	// Staged work is a detached change that its agent has accepted. It takes effect before any later work.
	Staged Phase = "staged"
	// Running is all other work that has its input and has been accepted.
	Running Phase = "running"
	// OutputKept work has ended, and the hub still has its output or its bundle.
	OutputKept Phase = "output kept"
	// Finished work has ended, and only its receipt is left.
	Finished Phase = "finished"
)

// Phase returns the work's phase. The phase is computed and not stored, so it cannot disagree with the record,
// and records that an earlier release wrote have one too.
func (w Work) Phase() Phase {
	switch {
	case !w.Open() && w.Blob != nil:
		return OutputKept
	case !w.Open():
		return Finished
	case w.Seq == 0:
		return Unclaimed
	case w.Op().HasInput() && w.Blob == nil:
		return AwaitingInput
	case !w.Accepted:
		return Offered
	case w.Detached && w.Op().HoldsLaterWork:
		return Staged
	}
	return Running
}

// Open reports whether the work has yet to end.
func (w Work) Open() bool { return w.Ended.IsZero() }

// AwaitsInput reports whether the work is an upload whose bytes are not all on the hub.
func (w Work) AwaitsInput() bool {
	phase := w.Phase()
	return phase == Unclaimed || phase == AwaitingInput
}

// HoldsLaterWork reports whether the agent must run this work before all later work in its sandbox.
func (w Work) HoldsLaterWork() bool { return w.Detached && w.Op().HoldsLaterWork && !w.AwaitsInput() }

// InBackground reports whether the work is a process that needs no caller.
func (w Work) InBackground() bool { return w.Detached && w.Op().Attachable }

// IsStartedProcess reports whether the work is a process that has started, which work_timeout does not limit.
func (w Work) IsStartedProcess() bool { return w.Accepted && w.Op().Attachable }

// MayHaveTakenEffect reports whether the agent might have changed the sandbox.
// If it cannot have, the hub may end the work without hearing from the agent.
func (w Work) MayHaveTakenEffect() bool { return w.Op().Writes() && !w.AwaitsInput() }

// NeedsCaller reports whether the work is abandoned when its caller stays away.
func (w Work) NeedsCaller() bool { return !w.Ticket.Issued && (!w.Detached || w.AwaitsInput()) }

// NeedsProvider reports whether the work is given up when its provider stays offline.
func (w Work) NeedsProvider() bool {
	switch {
	case w.Phase() == Unclaimed, w.Seq == NoAgent:
		return false
	case w.Detached && w.Accepted:
		// The caller may have been promised this work, so it waits, unless it is canceled and has changed nothing.
		return w.Cancel != nil && !w.MayHaveTakenEffect()
	}
	return true
}

// WorthRetrying reports whether the work has ended without changing anything, for a reason that may pass.
// The same idempotency key then starts a new attempt.
func (w Work) WorthRetrying() bool {
	if w.Receipt.Error != nil && w.Receipt.Error.Code.Retryable() {
		return true
	}
	return w.Abandoned && w.Receipt.State == copywork.StateCanceled && w.Op().Effect != op.RunsCommand
}

// KeepsOutput reports whether the hub keeps the output of a work that ends with the given receipt.
// A command's output is useful however the command ended, but part of a copy is not.
func (w Work) KeepsOutput(receipt copywork.Receipt) bool {
	return w.Op().HasOutput() && (receipt.State == copywork.StateDone || w.Op().Effect == op.RunsCommand)
}
