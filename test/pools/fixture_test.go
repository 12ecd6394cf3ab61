package pools

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

func TestMain(m *testing.M) {
	// These tests mostly wait for an agent's next report, or for a lookup to give up.
	rig.DefaultParallel(16)
	m.Run()
}

func TestPools(t *testing.T) {
	t.Parallel()
	shared := rig.Start(t, rig.Options{NoAgent: true})
	var pools atomic.Int64
	for name, test := range map[string]func(*fixture){
		"EveryRouteFindsTheHost":         everyRouteFindsTheHost,
		"TwoClaimsAreAmbiguous":          twoClaimsAreAmbiguous,
		"AStaleHintMisleadsNobody":       aStaleHintMisleadsNobody,
		"OnlyHintedHostsAreAsked":        onlyHintedHostsAreAsked,
		"HostsThatTakeNoWork":            hostsThatTakeNoWork,
		"ARetryStaysWithItsHost":         aRetryStaysWithItsHost,
		"ASyncStaysWithItsHost":          aSyncStaysWithItsHost,
		"AnOutsiderAttractsNoWork":       anOutsiderAttractsNoWork,
		"PoolsAndProvidersShareNames":    poolsAndProvidersShareNames,
		"AKeyLosesAHostThatLeaves":       aKeyLosesAHostThatLeaves,
		"ErrorsNameOnlyVisibleHosts":     errorsNameOnlyVisibleHosts,
		"AReplacementKeepsThePool":       aReplacementKeepsThePool,
		"HostileReportsAreBounded":       hostileReportsAreBounded,
		"AnOldAgentIsNamed":              anOldAgentIsNamed,
		"AHungSourceHoldsUpNoOther":      aHungSourceHoldsUpNoOther,
		"OnlyAnAgentInAPoolListsItsHost": onlyAnAgentInAPoolListsItsHost,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newFixture(t, shared, fmt.Sprintf("pool%02d", pools.Add(1))))
		})
	}
}

// fixture is one test's pool. The names of its hosts start with the pool's name.
type fixture struct {
	*rig.Rig
	t     *testing.T
	pool  string
	admin *client.Client
}

func newFixture(t *testing.T, r *rig.Rig, pool string) *fixture {
	r = r.For(t)
	return &fixture{Rig: r, t: t, pool: pool, admin: r.Client(r.Config)}
}

// member starts a host in the pool, with some sandboxes.
func (s *fixture) member(name string, sandboxes ...string) *rig.Agent {
	s.t.Helper()
	return s.startHost(s.EnrollWith(s.pool+"-"+name, s.Token("--pool", s.pool)), sandboxes)
}

// outsider starts a host that is in no pool.
func (s *fixture) outsider(name string, sandboxes ...string) *rig.Agent {
	s.t.Helper()
	return s.startHost(s.Enroll(s.pool+"-"+name), sandboxes)
}

func (s *fixture) startHost(host *rig.Agent, sandboxes []string) *rig.Agent {
	s.t.Helper()
	for _, name := range sandboxes {
		host.Sandbox(name)
	}
	host.Start()
	return host
}

// in returns NAME@POOL.
func (s *fixture) in(sandbox string) string { return sandbox + "@" + s.pool }

// key returns the secret of an admin key that is limited to a glob.
func (s *fixture) key(glob string) string {
	s.t.Helper()
	return s.Sluice("key", "create", "--allow", "admin", "--sandbox", glob).OK().Line()
}

func (s *fixture) provider(name string) client.Provider {
	s.t.Helper()
	p, err := s.admin.Provider(s.t.Context(), name)
	testkit.Must(s.t, err)
	return p
}

// awaitHost waits until a sandbox's name leads to a host.
func (s *fixture) awaitHost(sandbox, host string) {
	s.t.Helper()
	testkit.Eventually(s.t, sandbox+" is on "+host, func() bool {
		details, err := s.admin.Sandbox(s.t.Context(), sandbox)
		return err == nil && details.Provider == host
	})
}

// stat makes one request, which does not wait for an offline provider.
func (s *fixture) stat(sandbox string) rig.Result {
	s.t.Helper()
	return s.Sluice("stat", "--wait", time.Millisecond.String(), sandbox+":/")
}

func (s *fixture) wantCode(err error, code copywork.Code) {
	s.t.Helper()
	if !errors.Is(err, code) {
		s.t.Errorf("got %v, want %s", err, code)
	}
}

// move removes a sandbox from one host, and makes an empty one of that name on another.
func (s *fixture) move(sandbox string, from, to *rig.Agent) {
	s.t.Helper()
	testkit.Must(s.t, os.RemoveAll(filepath.Join(from.Sandboxes, sandbox)))
	to.Sandbox(sandbox)
}

func (s *fixture) isEmpty(host *rig.Agent, sandbox string) {
	s.t.Helper()
	entries, err := os.ReadDir(filepath.Join(host.Sandboxes, sandbox))
	if err != nil || len(entries) > 0 {
		s.t.Errorf("%s@%s holds %v: %v", sandbox, host.Name, entries, err)
	}
}

func (s *fixture) omits(text string, secrets ...string) {
	s.t.Helper()
	for _, secret := range secrets {
		if strings.Contains(text, secret) {
			s.t.Errorf("%s is named in:\n%s", secret, text)
		}
	}
}
