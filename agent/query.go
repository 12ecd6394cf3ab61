package agent

import (
	"context"
	"time"

	"go.uber.org/zap"

	"example.com/sluice/agent/internal/livecall"
	"example.com/sluice/agent/internal/source"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/link/linkpb"
	"example.com/sluice/internal/transient"
)

// queryTimeout ends a query for which the hub has stopped waiting, so that none pile up.
const queryTimeout = 30 * time.Second

// answer replies to a query of the hub, which asks either about works or about sandboxes.
func (a *agent) answer(ctx context.Context, calls *livecall.Table, q *linkpb.Query) *linkpb.Sandboxes {
	if len(q.GetWorks()) > 0 {
		return a.describeWorks(calls, q)
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	var list []source.Listed
	err := a.lookUp(ctx, q.GetName(), func() (err error) {
		list, err = a.findSandboxes(ctx, q)
		return err
	})
	reply := &linkpb.Sandboxes{Query: q.GetId()}
	if err != nil {
		reply.Error = link.EncodeError(copywork.AsError(err))
	}
	for _, s := range list {
		reply.Sandboxes = append(
			reply.Sandboxes,
			&linkpb.Sandbox{Name: s.Name, Incarnation: s.Incarnation, Source: s.Source, State: string(s.State), User: s.User},
		)
	}
	return reply
}

// findSandboxes leaves an engine that is down out of a listing, as the hub leaves out a provider that is offline. If
// the listing would then be empty, it fails instead, so that a wrong socket does not look like an idle host.
func (a *agent) findSandboxes(ctx context.Context, q *linkpb.Query) ([]source.Listed, error) {
	const maxPage = 1000
	if q.GetName() != "" {
		found, err := a.sources().Describe(ctx, q.GetName())
		if err != nil {
			return nil, err
		}
		return []source.Listed{found}, nil
	}
	list, err := a.sources().List(ctx, q.GetAfter(), int(min(q.GetLimit(), maxPage)))
	isEmpty := len(list) == 0 && q.GetAfter() == ""
	if source.Unreachable(err) && !transient.Is(err) && !isEmpty {
		a.log.Warn("the listing lacks the containers of one engine", zap.Error(err))
		return list, nil
	}
	return list, err
}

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
