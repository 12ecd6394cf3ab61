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
}

func start(t *testing.T, callers int) *fixture {
	r := rig.Start(t, rig.Options{NoAgent: true})
	if r.Cluster != nil {
		r.Cluster.API.Prefer(0, 1, 2)
		r.Cluster.Link.Prefer(0, 1, 2)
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
	const hubKills = "kills of a hub"
	faults := []fault{
		{"kills of the agent", f.Agent.KillAndRestart},
		{"cuts of the link", f.link.Cut},
		{"cuts of the API", f.cutAPI},
		{"silences of the API", f.silenceAPI},
	}
	if f.Cluster == nil {
		return append(faults, fault{hubKills, f.KillAndRestartHub})
	}
	for _, replica := range f.Cluster.Replicas {
		faults = append(faults, fault{hubKills, func() {
			replica.Kill()
			replica.Start()
		}})
	}
	return faults
}

func (f *fixture) cutAPI() {
	for _, c := range f.callers {
		c.proxy.Cut()
	}
}

// silenceAPI makes every second caller abandon its call, while the others carry on.
func (f *fixture) silenceAPI() {
	var calls []*call
	for i := 0; i < len(f.callers); i += 2 {
		abandoned, release := f.callers[i].abandon()
		defer release()
		calls = append(calls, abandoned)
	}
	for _, abandoned := range calls {
		testkit.Eventually(f.T, "an abandoned call returns", abandoned.returned.Load)
	}
}
