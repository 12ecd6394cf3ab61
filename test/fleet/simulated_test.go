package fleet

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/enroll"
	"example.com/sluice/internal/backoff"
	"example.com/sluice/internal/capability"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/link/linkpb"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// poolName is the pool of all simulated providers.
const poolName = "all"

// fleet simulates providers in this process. Each holds what an idle agent holds: an identity of its own, one
// connection from the agent's own dialer, and a control stream.
type fleet struct {
	// sandboxes is how many sandboxes each provider has.
	sandboxes  int
	identities []*enroll.Identity
	// addresses has the link ports that take new connections. The providers choose among them, because the rig's load
	// balancer would cost this process several more descriptors for each provider.
	addresses atomic.Pointer[[]string]
	// online counts the links that are up, and lost counts those that have ended.
	online, lost atomic.Int64
}

// enrollPool enrolls providers that have the given number of sandboxes each.
func enrollPool(b *testing.B, r *rig.Rig, count, sandboxes int) *fleet {
	f := &fleet{sandboxes: sandboxes, identities: make([]*enroll.Identity, count)}
	dir := testkit.TempDir(b)
	token := r.Token("--pool", poolName, "--uses", strconv.Itoa(count))
	var group errgroup.Group
	group.SetLimit(8)
	for i := range count {
		group.Go(func() (err error) {
			f.identities[i], _, err = enroll.Join(b.Context(), fmt.Sprint(dir, "/", i), token, fmt.Sprint("sim-", i))
			return err
		})
	}
	testkit.Must(b, group.Wait())
	return f
}

// link starts all providers at once, spread over the addresses. They run until unlink is called or the benchmark ends.
func (f *fleet) link(b *testing.B, addresses ...string) (unlink func()) {
	f.spreadOver(addresses)
	ctx, cancel := context.WithCancel(b.Context())
	var running sync.WaitGroup
	b.Cleanup(running.Wait)
	for i := range f.identities {
		running.Go(func() {
			for ctx.Err() == nil {
				if err := f.stayLinked(ctx, i); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	return func() {
		cancel()
		running.Wait()
	}
}

// spreadOver decides where the providers connect from now on. It does not end the links that are up.
func (f *fleet) spreadOver(addresses []string) { f.addresses.Store(&addresses) }

func (f *fleet) addressOf(index int) string {
	addresses := *f.addresses.Load()
	return addresses[index%len(addresses)]
}

// stayLinked keeps a provider linked, and backs off as the agent does. It returns when ctx ends, or when the link is
// down and the provider has been given another address.
func (f *fleet) stayLinked(ctx context.Context, index int) error {
	id := f.identities[index]
	address := f.addressOf(index)
	conn, err := link.Dial(address, id.TLS())
	if err != nil {
		return err
	}
	defer conn.Close()
	delays := backoff.Backoff{Min: 20 * time.Millisecond, Max: 2 * time.Second}
	for delays.Wait(ctx) == nil && f.addressOf(index) == address {
		if wasUp := f.session(ctx, id.Provider, linkpb.NewLinkServiceClient(conn)); wasUp {
			delays.Reset()
		}
	}
	return nil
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

// sandboxNames returns the names of a provider's sandboxes, in sorted order.
func (f *fleet) sandboxNames(provider string) (names []string) {
	for i := range f.sandboxes {
		names = append(names, sandboxName(provider, i))
	}
	slices.Sort(names)
	return names
}

func (f *fleet) randomSandbox() (name, provider string) {
	provider = f.identities[rand.N(len(f.identities))].Provider
	return sandboxName(provider, rand.N(f.sandboxes)), provider
}

// replyTo answers from memory, and takes every live call for a stat. It returns nil if the message needs no reply.
func (f *fleet) replyTo(provider string, in *linkpb.PullResponse) *linkpb.PullRequest {
	switch {
	case in.GetWatchNames().GetEnabled():
		names := link.Names{Sandboxes: f.sandboxNames(provider)}
		return &linkpb.PullRequest{Message: &linkpb.PullRequest_Names{Names: names.Encode()}}
	case in.GetQuery() != nil:
		answer := &linkpb.Sandboxes{Query: in.GetQuery().GetId()}
		for _, name := range f.match(provider, in.GetQuery()) {
			answer.Sandboxes = append(answer.Sandboxes, &linkpb.Sandbox{Name: name, Incarnation: "1", Source: "simulated"})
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

// match returns the sandboxes that a query asks for, which is either one by its name or a page of them.
func (f *fleet) match(provider string, query *linkpb.Query) []string {
	if strings.HasPrefix(query.GetName(), provider+"_") {
		return []string{query.GetName()}
	}
	if query.GetName() != "" {
		return nil
	}
	names := slices.DeleteFunc(f.sandboxNames(provider), func(name string) bool { return name <= query.GetAfter() })
	return names[:min(len(names), int(query.GetLimit()))]
}

// awaitOnline waits longer than testkit.Eventually would, because a large fleet can take minutes to connect.
func (f *fleet) awaitOnline(b *testing.B) {
	deadline := time.Now().Add(5 * time.Minute)
	for f.online.Load() < int64(len(f.identities)) {
		if time.Now().After(deadline) {
			b.Fatalf("only %d providers are online", f.online.Load())
		}
		time.Sleep(20 * time.Millisecond)
	}
}

// awaitSandboxes waits until the hub has stored the names of all sandboxes, and so can find them in the pool.
func (f *fleet) awaitSandboxes(b *testing.B, c *client.Client) {
	f.awaitOnline(b)
	for _, id := range f.identities {
		root := client.Remote{Sandbox: slices.Max(f.sandboxNames(id.Provider)) + "@" + poolName, Path: "/"}
		testkit.Eventually(b, root.Sandbox+" is found", func() bool {
			_, err := c.Stat(b.Context(), root)
			return err == nil
		})
	}
}
