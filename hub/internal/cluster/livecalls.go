package cluster

import (
	"context"
	"crypto/x509"
	"errors"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/relay"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/internal/live"
)

// This file carries live calls to agents that are linked to other replicas, and serves those replicas' calls.

func (r *replica) RegisterRelay(config RelayConfig) {
	r.relay = config
	r.relays = relay.NewPool(config.Config)
	r.peers.Every("close idle connections to replicas", store.Lease, func(context.Context) error {
		r.relays.CloseIdle()
		return nil
	})
}

func (r *replica) IsReplica(chains [][]*x509.Certificate) bool { return r.relay.IsReplica(chains) }

func (r *replica) ServeRelay(stream relay.ServerStream) error {
	return relay.Serve(stream, r.peers.ID, r.fleet.CallLocal, r.answerRelayed)
}

// Call relays a call. A replica that cannot be reached may be cut off from this one, or may have just died or stopped.
// Only the first is a fault to report. After the second, the agent is about to link to another replica.
func (l *remoteLink) Call(ctx context.Context, call live.Call) (live.Stream, error) {
	stream, err := l.from.relays.Call(ctx, l.target(), call)
	failure, unreachable := errors.AsType[*relay.UnreachableError](err)
	if !unreachable {
		return stream, err
	}
	p := l.probeAfter(failure)
	select {
	case <-p.done:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if p.err != nil {
		return nil, p.err
	}
	const message = "the agent of %s is linked to another replica of the hub, which this replica cannot reach: %s"
	const remedy = "Let the replicas reach each other's link ports, or set relay_address in each one's hub.toml. " +
		"This replica's log has the address that it tried."
	why := copywork.Errorf(copywork.Unsupported, message, l.record.Provider, failure.Reason)
	return nil, NoLivePath{Why: why.WithRemedy(remedy)}
}

func (l *remoteLink) target() relay.Target {
	return relay.Target{
		Peer:     relay.Peer{ID: l.record.Replica, Address: l.record.Hello.RelayAddress},
		Provider: l.record.Provider,
		Link:     l.record.ID,
		Lost:     l.ctx.Done(),
	}
}

// probe finds out, through the store, whether an agent still answers on a link whose replica could not be dialed.
type probe struct {
	after *relay.UnreachableError
	// done is closed when err is set. err is nil if the agent has answered.
	done chan struct{}
	err  error
}

// probeAfter returns the probe that is running, or that followed this failure. If there is none, it starts one.
func (l *remoteLink) probeAfter(failure *relay.UnreachableError) *probe {
	l.mu.Lock()
	defer l.mu.Unlock()
	if p := l.probe; p != nil && (p.after == failure || p.isRunning()) {
		return p
	}
	p := &probe{after: failure, done: make(chan struct{})}
	l.probe = p
	go func() {
		p.err = l.ping()
		close(p.done)
	}()
	return p
}

func (p *probe) isRunning() bool {
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

// ping asks for a name that no sandbox can have, which the agent refuses without looking at its disk. If the replica is
// dead, ping waits until the agent has linked again or the replica's lease has run out.
func (l *remoteLink) ping() error {
	ctx, cancel := context.WithTimeout(l.ctx, store.Lease+store.Poll)
	defer cancel()
	_, err := l.Ask(ctx, Query{Name: "?"})
	if ctx.Err() != nil {
		return copywork.Errorf(copywork.ProviderOffline, "the replica that %s was linked to does not answer",
			l.record.Provider).WithRemedy("Try again.")
	}
	return err
}
