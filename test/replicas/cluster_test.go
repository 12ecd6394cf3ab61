//go:build cluster

package replicas

import (
	"context"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"example.com/sluice/client"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/testkit/servers"
	"example.com/sluice/test/internal/rig"
)

const mib = 1 << 20

// backends is the servers that all tests share. Each has a database and a prefix of its own.
type backends struct {
	postgres *servers.Postgres
	s3       *servers.S3
}

func (w backends) engines() rig.Engines {
	return rig.Engines{Postgres: w.postgres.Address, S3: w.s3.Address}
}

func TestCluster(t *testing.T) {
	t.Parallel()
	rig.Bin(t)
	w := backends{servers.StartPostgres(t), servers.StartS3(t)}
	for name, test := range map[string]func(*testing.T){
		"TheSingleHubsTestsPass":         w.theSingleHubsTestsPass,
		"AHoldKeepsOutOtherReplicas":     w.aHoldKeepsOutOtherReplicas,
		"CallersOnOtherReplicasCount":    w.callersOnOtherReplicasCount,
		"ADownloadOutlastsItsTicket":     w.aDownloadOutlastsItsTicket,
		"RevocationReachesEveryReplica":  w.revocationReachesEveryReplica,
		"ACloneOnAnotherReplicaIsCaught": w.aCloneOnAnotherReplicaIsCaught,
		"AllWorksWithoutNotifications":   w.allWorksWithoutNotifications,
		"ReplicasGoByTheDatabasesClock":  w.replicasGoByTheDatabasesClock,
		"AKilledReplicaFailsNoCopy":      w.aKilledReplicaFailsNoCopy,
		"ADeadReplicasHostsGoOffline":    w.aDeadReplicasHostsGoOffline,
		"ARollingRestartFailsNoCopy":     w.aRollingRestartFailsNoCopy,
		"TheDatabaseCrashes":             w.theDatabaseCrashes,
		"TheDatabaseHangs":               w.theDatabaseHangs,
		"PrometheusSeesTheDatabaseStop":  w.prometheusSeesTheDatabaseStop,
		"AScrapeOutlivesHungEngines":     w.aScrapeOutlivesHungEngines,
		"TheBucketFails":                 w.theBucketFails,
		"MigrationKeepsEverything":       w.migrationKeepsEverything,
		"ABackupRestoresAnywhere":        w.aBackupRestoresAnywhere,
		"MistakesAreNamed":               w.mistakesAreNamed,
		"LiveReadsCrossReplicas":         w.liveReadsCrossReplicas,
		"AReadSeesAStagedWrite":          w.aReadSeesAStagedWrite,
		"FollowsAndWatchesCrossReplicas": w.followsAndWatchesCrossReplicas,
		"UnreachableReplicas":            w.unreachableReplicas,
		"OnlyAReplicaMayRelay":           w.onlyAReplicaMayRelay,
		"PoolsWorkAcrossReplicas":        w.poolsWorkAcrossReplicas,
		"BundlesWorkAcrossReplicas":      w.bundlesWorkAcrossReplicas,
		"AuditAndKeysCrossReplicas":      w.auditAndKeysCrossReplicas,
		"SamplesOpenWhole":               w.samplesOpenWhole,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}

// theSingleHubsTestsPass runs the tests of tickets, keys, files and order as they are,
// with a cluster in each rig.
func (w backends) theSingleHubsTestsPass(t *testing.T) {
	tests := []string{
		"TestTickets",
		"TestKeys",
		"TestKeysForTeams",
		"TestLogin",
		"TestWorkListsHaveFilters",
		"TestAuditAndUsageHaveFilters",
		"TestFiles",
		"TestStagedWorkKeepsItsPlace",
		"TestOverlappingWorkSeesWholeVersions",
	}
	const perReplica = "TestKeysForTeams/RateLimit" // Each replica counts a key's requests on its own.
	cmd := exec.Command("go", "test", "-count=1", "-v", "-run", "^("+strings.Join(tests, "|")+")$", "-skip", perReplica,
		"./test/api", "./test/lifecycle", "./test/teams", "./test/operating")
	cmd.Dir, cmd.Env = rig.ModuleDir(), append(os.Environ(), w.engines().Env())
	out, err := cmd.CombinedOutput()
	for _, test := range tests {
		if err != nil || !strings.Contains(string(out), "--- PASS: "+test+" ") {
			t.Fatalf("%s did not pass: %v\n%s", test, err, out)
		}
	}
}

// fixture is a cluster whose agent is linked to the first replica, and whose clients reach the others.
type fixture struct {
	*rig.Rig
	*rig.Cluster
	t      *testing.T
	client *client.Client
	http   *http.Client
}

// start runs statements in the empty database first.
func start(t *testing.T, engines rig.Engines, hubConfig string, statements ...string) *fixture {
	t.Helper()
	r := rig.Start(t, rig.Options{HubConfig: hubConfig})
	r.Hub.Stop().OK()
	r.PlanCluster(engines)
	for _, statement := range statements {
		servers.Exec(t, engines.Postgres, r.Cluster.Database, statement)
	}
	return clustered(t, r)
}

// clustered migrates a rig's hub, and waits for its agent.
func clustered(t *testing.T, r *rig.Rig) *fixture {
	t.Helper()
	r.StartCluster()
	s := &fixture{r, r.Cluster, t, r.Client(r.Config), r.HTTP()}
	s.awaitService()
	t.Cleanup(func() {
		for _, replica := range s.Replicas {
			audit, _ := os.ReadFile(filepath.Join(replica.Dir, "audit.log"))
			if strings.Contains(replica.Log()+string(audit), "hunter2") {
				t.Errorf("a replica has logged a password:\n%s", replica.Log())
			}
		}
	})
	return s
}

// on returns a client of one replica.
func (s *fixture) on(replica int) *client.Client {
	cfg := s.Config
	cfg.URL = s.Replicas[replica].URL
	return s.Client(cfg)
}

// awaitService waits until every replica that runs is ready, and reaches the sandbox.
func (s *fixture) awaitService() {
	s.t.Helper()
	for _, replica := range s.Replicas {
		testkit.Eventually(s.t, replica.URL+" serves", func() bool {
			return replica.Exited() || s.do("GET "+replica.URL+"/healthz", nil).status == 200 &&
				s.do("GET "+replica.URL+"/v1/sandboxes/box@host/stat?path=/&wait=5s", nil).status == 200
		})
	}
}

type reply struct {
	status int // 0 if there was none
	header http.Header
	body   string
}

// do takes "METHOD URL", and headers as "Name: value". It may be called from any goroutine.
func (s *fixture) do(line string, body io.Reader, headers ...string) reply {
	method, url, _ := strings.Cut(line, " ")
	ctx, cancel := context.WithTimeout(context.Background(), 2*testkit.Patience)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, method, url, body)
	if err != nil {
		return reply{body: err.Error()}
	}
	for _, header := range append([]string{"Authorization: Bearer " + s.Config.Key}, headers...) {
		name, value, _ := strings.Cut(header, ": ")
		req.Header.Set(name, value)
	}
	resp, err := s.http.Do(req)
	if err != nil {
		return reply{body: err.Error()}
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	if err != nil {
		return reply{body: err.Error()}
	}
	return reply{resp.StatusCode, resp.Header, string(data)}
}

func (s *fixture) want(r reply, status int, texts ...string) reply {
	s.t.Helper()
	for _, text := range append(texts, "") {
		if r.status != status || !strings.Contains(r.body, text) {
			s.t.Fatalf("got %d, want %d with %q: %.500s", r.status, status, text, r.body)
		}
	}
	return r
}

// fileAt returns the URL of a file in the sandbox, on one replica.
func (s *fixture) fileAt(replica int, name string) string {
	return s.Replicas[replica].URL + "/v1/sandboxes/box/file?path=/" + name
}

// linkAt returns a ticket's link on one replica.
func (s *fixture) linkAt(replica int, ticket client.Ticket) string {
	return strings.Replace(ticket.Link, s.URL, s.Replicas[replica].URL, 1)
}

func (s *fixture) has(name, want string) {
	s.t.Helper()
	if got := testkit.ReadFile(s.t, filepath.Join(s.Box, name)); got != want {
		s.t.Errorf("%s has %d bytes that are not the %d that were sent", name, len(got), len(want))
	}
}

// begin starts something, and returns a function that waits for its result.
func begin[T any](do func() T) (result func() T) {
	done := make(chan T, 1)
	go func() { done <- do() }()
	return func() T { return <-done }
}

// rows counts the rows that a query gives in the cluster's database.
func (w backends) rows(s *fixture, query string) int64 {
	return servers.Exec(s.t, w.postgres.Address, s.Database, query)
}
