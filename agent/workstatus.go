package agent

import (
	"example.com/sluice/agent/internal/livecall"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/link/linkpb"
)

// describeWorks answers a query for the status of works and live calls. It reads only the agent's memory, so it answers
// even while a sandbox or an engine hangs.
func (a *agent) describeWorks(calls *livecall.Table, q *linkpb.Query) *linkpb.Sandboxes {
	ids := q.GetWorks()
	ids = ids[:min(len(ids), link.MaxWorkStatuses)]
	reply := &linkpb.Sandboxes{Query: q.GetId()}
	for _, status := range a.scheduler.Describe(ids) {
		if status.WaitingFor.Reason == "" && a.runner.Processes.WaitsForReader(status.ID) {
			status.WaitingFor.Reason = copywork.WaitCaller
		}
		reply.Works = append(reply.Works, status.Encode())
	}
	for _, id := range ids {
		if call := calls.Find(id); call != nil {
			status := link.WorkStatus{ID: id, WaitingFor: call.Progress().WaitingFor()}
			reply.Works = append(reply.Works, status.Encode())
		}
	}
	return reply
}
