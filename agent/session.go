package agent

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.uber.org/zap"

	"example.com/sluice/agent/internal/livecall"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/backoff"
	"example.com/sluice/internal/capability"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/link/linkpb"
	"example.com/sluice/internal/live"
)

// stayLinked keeps a control stream open until ctx ends. It gives up if another host has the same identity,
// because two hosts that both kept reconnecting would keep replacing each other. It also returns once the host has
// enrolled again.
func (a *agent) stayLinked(ctx context.Context) error {
	const maxBackoff, steady = 2 * time.Second, 10 * time.Second
	delays := backoff.Backoff{Min: 20 * time.Millisecond, Max: maxBackoff}
	var lastWarning time.Time
	for {
		began := time.Now()
		wasUp, err := a.session(ctx)
		a.scheduler.LinkLost()
		if ctx.Err() != nil {
			return nil //nolint:nilerr // the stop is what ended the session
		}
		a.health.down(err)
		if errors.Is(err, copywork.NameTaken) {
			return err
		}
		if a.reenroll(ctx) {
			return errReenrolled
		}
		if wasUp || time.Since(lastWarning) > time.Minute {
			lastWarning = time.Now()
			a.log.Warn("the link is down; reconnecting", zap.Error(err))
		}
		// After a network failure, reconnect at once. If the hub ended a young link, it may do so again, so back off.
		if time.Since(began) > steady || wasUp && errors.Is(err, copywork.HubUnreachable) {
			delays.Reset()
		}
		_ = delays.Wait(ctx) // if ctx has ended, so does the next session
	}
}

// control is the agent's end of a control stream.
type control struct {
	mu     sync.Mutex
	stream linkpb.LinkService_PullClient
}

// send ignores errors, because a failed Send ends the stream and the next Recv returns the reason.
func (c *control) send(req *linkpb.PullRequest) {
	c.mu.Lock()
	defer c.mu.Unlock()
	_ = c.stream.Send(req)
}

func (c *control) acknowledge(work copywork.Work) {
	accepted := &linkpb.Accepted{Work: work.ID, Incarnation: work.Incarnation}
	c.send(&linkpb.PullRequest{Message: &linkpb.PullRequest_Accepted{Accepted: accepted}})
}

func (c *control) reply(reply live.Reply) {
	c.send(&linkpb.PullRequest{Message: &linkpb.PullRequest_LiveReply{LiveReply: link.EncodeReply(reply)}})
}

// session serves one control stream until it fails. It never waits for a sandbox or its source, so that a sandbox that
// hangs does not delay the others.
func (a *agent) session(agentCtx context.Context) (wasUp bool, err error) {
	ctx, cancel := context.WithCancel(agentCtx)
	defer cancel()
	stream, err := a.hub.control.Pull(ctx)
	if err != nil {
		return false, link.FromStatus(err)
	}
	hub := &control{stream: stream}
	supports := capability.Current()
	hub.send(&linkpb.PullRequest{Message: &linkpb.PullRequest_Hello{Hello: &linkpb.Hello{
		Protocol:      link.Protocol,
		Version:       a.opts.Version,
		Queue:         a.queue.ID(),
		Room:          uint32(a.cfg.Room),
		SealingKey:    a.runner.Opener.PublicKey(),
		Operations:    supports.Operations,
		Options:       supports.Options,
		Live:          supports.Live,
		ReportsNames:  true,
		DescribesWork: true,
	}}})
	calls := livecall.NewTable(ctx, hub.reply)
	stopReporting := func() {}
	for {
		in, err := stream.Recv()
		if err != nil {
			return wasUp, link.FromStatus(err)
		}
		switch m := in.GetMessage().(type) {
		case *linkpb.PullResponse_Welcome:
			if err := link.CheckHub(m.Welcome.GetProtocol()); err != nil {
				return false, err
			}
			wasUp = true
			a.linked()
		case *linkpb.PullResponse_Offer:
			if err := a.takeOffer(agentCtx, hub, m.Offer); err != nil {
				return wasUp, err
			}
		case *linkpb.PullResponse_LiveCall:
			a.takeCall(calls, m.LiveCall)
		case *linkpb.PullResponse_LiveControl:
			calls.Control(link.DecodeControl(m.LiveControl))
		case *linkpb.PullResponse_Synced:
			a.scheduler.CancelUnoffered()
		case *linkpb.PullResponse_WatchNames:
			stopReporting()
			if m.WatchNames.GetEnabled() {
				stopReporting = a.startReporting(ctx, hub)
			}
		case *linkpb.PullResponse_Query:
			a.tasks.Go(func() {
				reply := a.answer(ctx, calls, m.Query)
				hub.send(&linkpb.PullRequest{Message: &linkpb.PullRequest_Sandboxes{Sandboxes: reply}})
			})
		}
	}
}

func (a *agent) linked() {
	a.health.up()
	a.metrics.links.Inc()
	a.log.Info("linked to the hub")
	a.hub.reconnectNow()
	if a.opts.Online != nil {
		a.opts.Online()
	}
}
