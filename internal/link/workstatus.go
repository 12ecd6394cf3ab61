package link

import (
	"slices"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/link/linkpb"
)

// MaxWorkStatuses is how many works one query may ask about.
const MaxWorkStatuses = 1000

// WorkStatus says how a work or a live call stands on its agent. Replicas exchange its JSON.
type WorkStatus struct {
	ID string
	// Received counts the bytes of the work's input that have reached the agent.
	Received int64
	// WaitingFor is the zero value if the work is not waiting.
	WaitingFor copywork.Wait
}

// Encode returns the status's wire form.
func (s WorkStatus) Encode() *linkpb.WorkStatus {
	return &linkpb.WorkStatus{
		Work:           s.ID,
		Received:       s.Received,
		WaitingFor:     string(s.WaitingFor.Reason),
		WaitingForWork: s.WaitingFor.Work,
	}
}

// DecodeWorkStatus undoes [WorkStatus.Encode]. A provider is not trusted, so it drops any value that is malformed.
func DecodeWorkStatus(in *linkpb.WorkStatus) WorkStatus {
	status := WorkStatus{Received: max(in.GetReceived(), 0)}
	if copywork.CheckLabel("work id", in.GetWork()) == nil {
		status.ID = in.GetWork()
	}
	known := []copywork.WaitReason{
		copywork.WaitCaller, copywork.WaitLink, copywork.WaitSlot, copywork.WaitEngine, copywork.WaitWork,
	}
	if reason := copywork.WaitReason(in.GetWaitingFor()); slices.Contains(known, reason) {
		status.WaitingFor.Reason = reason
	}
	other := in.GetWaitingForWork()
	if status.WaitingFor.Reason == copywork.WaitWork && copywork.CheckLabel("work id", other) == nil {
		status.WaitingFor.Work = other
	}
	return status
}
