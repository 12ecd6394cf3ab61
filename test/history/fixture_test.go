package history

import (
	"fmt"
	"testing"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/proxy"
	"example.com/sluice/test/internal/rig"
)

// fixture is a rig with a proxy on each hop. It has three replicas if the environment says so; see [rig.Engines.Env].
type fixture struct {
	*rig.Rig
	link    *proxy.Proxy
	callers []*caller
	// linked is the index of the replica to which the load balancer sends the agent.
	linked int
}

func start(t *testing.T, callers int) *fixture {
	r := rig.Start(t, rig.Options{NoAgent: true})
	if r.Cluster != nil {
		r.Cluster.API.Prefer(0, 1, 2)
	}
	f := &fixture{Rig: r, link: proxy.Start(t, r.Link)}
	r.SetUpAgent(testkit.TempDir(t), testkit.TempDir(t))
	r.Agent.Configure(fmt.Sprintf("hub = %q\n", f.link.Addr))
	r.Agent.Start()
	for range callers {
		f.callers = append(f.callers, newCaller(r))
	}
	return f
}

type fault struct {
	name   string
	inject func()
}

// faults returns the faults of one round.
func (f *fixture) faults() []fault {
	faults := []fault{
		{"kills of the agent", f.Agent.KillAndRestart},
		{"cuts of the link", f.link.Cut},
		{"cuts of the API", f.cutAPI},
		{"silences of the API", f.silenceAPI},
	}
	if f.Cluster == nil {
		return append(faults, fault{"kills of the hub", f.KillAndRestartHub})
	}
	return append(faults,
		fault{"kills of the agent's replica", f.killLinkedReplica},
		fault{"kills of another replica", func() { f.killAndRestartReplica(f.nextReplica()) }},
	)
}

// killLinkedReplica makes the agent move on to the next replica.
func (f *fixture) killLinkedReplica() {
	victim := f.linked
	f.linked = f.nextReplica()
	f.Cluster.Link.Prefer(f.linked)
	f.killAndRestartReplica(victim)
}

func (f *fixture) nextReplica() int { return (f.linked + 1) % len(f.Cluster.Replicas) }

func (f *fixture) killAndRestartReplica(i int) {
	f.Cluster.Replicas[i].Kill()
	f.Cluster.Replicas[i].Start()
}

func (f *fixture) cutAPI() {
	for _, c := range f.callers {
		c.proxy.Cut()
	}
}

// silenceAPI makes every second caller give up a call on a silent connection, while the others carry on. The proxy
// holds the request or its answer, so a change usually gets an unknown outcome, and may reach the hub long after that.
func (f *fixture) silenceAPI() {
	var calls []*call
	for i := 0; i < len(f.callers); i += 2 {
		c := f.callers[i]
		release := c.proxy.Blackhole()
		// A request to cancel a work would wait 10 seconds on a silent connection. So the client must have no idle
		// connection to send it on, and a call that may have sent it already is spared.
		c.client.Close()
		current := c.latest.Load()
		if current == nil || current.ctx.Err() != nil {
			release()
			continue
		}
		defer release()
		current.cancel()
		calls = append(calls, current)
	}
	for _, abandoned := range calls {
		testkit.Eventually(f.T, "an abandoned call returns", abandoned.returned.Load)
	}
}
