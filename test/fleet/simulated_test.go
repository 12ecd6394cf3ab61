package fleet

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"example.com/sluice/copywork"
	"example.com/sluice/enroll"
	"example.com/sluice/internal/backoff"
	"example.com/sluice/internal/capability"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/link/linkpb"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// fleet is providers that hold what an idle agent holds: an identity of their own, one
// connection from the agent's own dialer, and a control stream. They have no sandboxes unless they are in a pool.
type fleet struct {
	// sandboxes is how many sandboxes each provider in a pool has.
	sandboxes    int
	identities   []*enroll.Identity
	online, lost atomic.Int64
}

func enrollAll(b *testing.B, r *rig.Rig, n int, tokenFlags ...string) *fleet {
	f, dir := &fleet{identities: make([]*enroll.Identity, n)}, testkit.TempDir(b)
	token := r.Token(append(tokenFlags, "--uses", strconv.Itoa(n))...)
	var group errgroup.Group
	group.SetLimit(8)
	for i := range n {
		group.Go(func() (err error) {
			f.identities[i], _, err = enroll.Join(b.Context(), fmt.Sprint(dir, "/", i), token, fmt.Sprint("sim-", i))
			return err
		})
	}
	testkit.Must(b, group.Wait())
	return f
}

// link starts them all at once.
func (f *fleet) link(b *testing.B) {
	var running sync.WaitGroup
	b.Cleanup(running.Wait)
	for _, id := range f.identities {
		conn, err := link.Dial(id.Address, id.TLS())
		testkit.Must(b, err)
		running.Go(func() {
			defer conn.Close()
			f.stayLinked(b.Context(), id.Provider, linkpb.NewLinkServiceClient(conn))
		})
	}
}

// stayLinked backs off as the agent does.
func (f *fleet) stayLinked(ctx context.Context, provider string, hub linkpb.LinkServiceClient) {
	for delays := (backoff.Backoff{Min: 20 * time.Millisecond, Max: 2 * time.Second}); delays.Wait(ctx) == nil; {
		if f.session(ctx, provider, hub) {
			delays = backoff.Backoff{Min: 20 * time.Millisecond, Max: delays.Max}
		}
	}
}

func (f *fleet) session(ctx context.Context, provider string, hub linkpb.LinkServiceClient) (wasUp bool) {
	stream, err := hub.Pull(ctx)
	if err != nil {
		return false
	}
	supports := capability.Current()
	_ = stream.Send(&linkpb.PullRequest{Message: &linkpb.PullRequest_Hello{Hello: &linkpb.Hello{
		Protocol: link.Protocol, Version: "simulated", Queue: "queue", Room: 4096,
		Operations: supports.Operations, Options: supports.Options, Live: true, ReportsNames: true,
	}}})
	for in, err := stream.Recv(); err == nil; in, err = stream.Recv() {
		if in.GetSynced() != nil {
			wasUp = true
			f.online.Add(1)
		} else if reply := f.replyTo(provider, in); reply != nil {
			_ = stream.Send(reply)
		}
	}
	if wasUp {
		f.online.Add(-1)
		f.lost.Add(1)
	}
	return wasUp
}

func sandboxName(provider string, i int) string { return fmt.Sprint(provider, "_job-", i) }

// replyTo answers from memory, and takes every live call for a stat. It returns nil if the message needs no reply.
func (f *fleet) replyTo(provider string, in *linkpb.PullResponse) *linkpb.PullRequest {
	switch {
	case in.GetWatchNames().GetEnabled():
		var names link.Names
		for i := range f.sandboxes {
			names.Sandboxes = append(names.Sandboxes, sandboxName(provider, i))
		}
		return &linkpb.PullRequest{Message: &linkpb.PullRequest_Names{Names: names.Encode()}}
	case in.GetQuery() != nil:
		answer := &linkpb.Sandboxes{Query: in.GetQuery().GetId()}
		if name := in.GetQuery().GetName(); strings.HasPrefix(name, provider+"_") {
			answer.Sandboxes = []*linkpb.Sandbox{{Name: name, Incarnation: "1", Source: "simulated"}}
		}
		return &linkpb.PullRequest{Message: &linkpb.PullRequest_Sandboxes{Sandboxes: answer}}
	case in.GetLiveCall() != nil:
		return &linkpb.PullRequest{Message: &linkpb.PullRequest_LiveReply{LiveReply: &linkpb.LiveReply{
			Work: in.GetLiveCall().GetWork().GetId(),
			Head: &linkpb.LiveHead{Shape: &linkpb.Shape{Format: string(copywork.FormatEntries)}},
			Data: []byte(`{"path": ".", "type": "dir", "mode": "0755"}` + "\n"),
			End:  &linkpb.LiveEnd{},
		}}}
	}
	return nil
}

func (f *fleet) awaitOnline(b *testing.B) {
	for deadline := time.Now().Add(5 * time.Minute); f.online.Load() < int64(len(f.identities)); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.Fatalf("only %d are online", f.online.Load())
		}
	}
}
