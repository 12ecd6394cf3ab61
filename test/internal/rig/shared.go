package rig

import (
	"testing"

	"example.com/sluice/internal/testkit"
)

// For returns a rig for one of several parallel subtests that share r's hub. It has no agent, has a Dir of its own, and
// reports its failures to t. It must not restart the hub.
func (r *Rig) For(t testing.TB) *Rig {
	return &Rig{
		T:        t,
		Dir:      testkit.TempDir(t),
		HubDir:   r.HubDir,
		CrashDir: r.CrashDir,
		URL:      r.URL,
		Link:     r.Link,
		Config:   r.Config,
		Hub:      r.Hub,
		Cluster:  r.Cluster,
		opts:     r.opts,
		daemons:  r.daemons,
	}
}
