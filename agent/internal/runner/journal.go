package runner

import (
	"example.com/sluice/copywork"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/tree/change"
)

// Journal makes a work's progress durable.
type Journal interface {
	// Resolve is called by a change that follows links, before it puts a staging name where they lead.
	Resolve(Resolution) error
	// Commit is called before the first change. After it, the work cannot be canceled.
	Commit(Commitment) error
	// Amend replaces the commitment of a process. If it fails, the earlier commitment may still stand.
	Amend(Commitment)
	// Record is called after the last change. The change remains in effect even if Record fails.
	Record(Result)
	// DropPlan says that the plan has been carried out, so a restart must not apply any of it again.
	DropPlan()
}

// Commitment is a plan, together with the receipt that the work gets if the plan succeeds.
type Commitment struct {
	Plan    change.Plan      `json:"plan"`
	Receipt copywork.Receipt `json:"receipt"`
	// Process takes the place of Plan for a process.
	Process *ProcessPlan `json:"process,omitempty"`
}

// Result is how a work ended.
type Result struct {
	Receipt copywork.Receipt
	Output  *blob.Sealed
	// Untidy says that the work may have left staging names, which [Runner.Tidy] removes.
	Untidy bool
	// Unjournaled says that only the work's plan is in the journal. The sandbox shows that the plan was carried out,
	// but only until its target changes again. So no later work may change the target before the hub has the receipt,
	// or Journal.Record has been called.
	Unjournaled bool
}
