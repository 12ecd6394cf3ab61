//go:build cluster

package replicas

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/testkit/servers"
	"example.com/sluice/test/internal/proxy"
	"example.com/sluice/test/internal/rig"
)

func hubCommand(r *rig.Rig, command, dir string, args ...string) rig.Result {
	r.T.Helper()
	return rig.Run(r.T, r.Daemon("sluice-hub", append([]string{command, "--state-dir", dir}, args...)...))
}

func (w backends) migrationKeepsEverything(t *testing.T) {
	r, content := rig.Start(t, rig.Options{}), testkit.NoiseString(1, 9*mib)
	single := &fixture{Rig: r, t: t, client: r.Client(r.Config), http: r.HTTP()}
	testkit.WriteFile(t, filepath.Join(r.Box, "result"), content)
	testkit.WriteFile(t, filepath.Join(r.Box, "rotten"), content[:mib])
	kept := r.Sluice("cp", "--detach", "--json", "--id", "once", "box:/result").OK().Receipt().ID
	rotten := r.Sluice("cp", "--detach", "--json", "box:/rotten").OK().Receipt().ID
	r.Sluice("bundle", "create", "box:/rotten", "--name", "bundled").OK()
	ticket := single.ticket(client.TicketRequest{Direction: copywork.KindIn, Path: "/halves"})
	single.want(
		single.do("PUT "+ticket.Link, strings.NewReader(content[:5*mib]), "Sluice-Claim: mine", "Upload-Complete: ?0"),
		204,
	)
	resume := single.stage("staged", content)

	bucket := proxy.Start(t, w.s3.Address)
	r.PlanCluster(rig.Engines{Postgres: w.postgres.Address, S3: bucket.Addr})
	hubCommand(r, "migrate", r.HubDir).Fails(1, copywork.Conflict, "Stop the hub")
	r.Hub.Stop().OK()
	hubCommand(r, "serve", r.HubDir).Fails(78, copywork.InvalidRequest, "sluice-hub migrate")
	testkit.Must(t, os.Truncate(filepath.Join(r.HubDir, "spool", rotten), mib/2))

	// The first run is killed in the middle of the blobs.
	halfway, killed := make(chan struct{}), make(chan struct{})
	bucket.After(6*mib, func() { close(halfway); <-killed })
	first := rig.Launch(t, r.Daemon("sluice-hub", "migrate", "--state-dir", r.HubDir))
	<-halfway
	first.Kill()
	close(killed)
	if moved := hubCommand(r, "migrate", r.HubDir).OK(); !strings.Contains(moved.Stdout, "4 blobs") ||
		!strings.Contains(moved.Stderr, rotten) {
		t.Errorf("it said %s%s", moved.Stdout, moved.Stderr)
	}
	testkit.Must(t, os.RemoveAll(filepath.Join(r.HubDir, "spool")))

	staged := resume()
	s := clustered(t, r) // which migrates once more
	s.arrives(staged, "staged", content)
	s.want(
		s.do("PATCH "+ticket.Link, strings.NewReader(content[5*mib:]), "Sluice-Claim: mine", "Upload-Offset: 5242880"),
		200,
	)
	s.has("halves", content)
	if s.Sluice("work", "get", kept, "fetched").OK(); testkit.ReadFile(t, s.Path("fetched")) != content {
		t.Error("the kept output has other bytes")
	}
	s.Sluice("bundle", "place", "bundled", "box:/placed").OK()
	s.has("placed", content[:mib])
	s.Sluice("work", "get", rotten, "spoiled").Fails(1, copywork.DigestMismatch)
	if again := s.Sluice("cp", "--detach", "--json", "--id", "once", "box:/result").OK().Receipt().ID; again != kept {
		t.Error("an idempotency key was forgotten")
	}
	if w.rows(s, `SELECT FROM work WHERE seq > 0 GROUP BY seq HAVING count(*) > 1`) > 0 {
		t.Error("a place in the order was given twice")
	}

	// The store that was left behind would bring back what has been revoked since.
	s.Replicas[0].Stop().OK()
	config := filepath.Join(r.HubDir, "hub.toml")
	testkit.WriteFile(
		t,
		config,
		strings.Replace(testkit.ReadFile(t, config), s.Database, servers.NewDatabase(t, w.postgres.Address), 1),
	)
	hubCommand(r, "migrate", r.HubDir).Fails(1, copywork.NotFound, "restore a backup")
}

func (w backends) aBackupRestoresAnywhere(t *testing.T) {
	s := start(t, w.engines(), "")
	cfg := s.Config
	cfg.Key = hubCommand(s.Rig, "admin-key", s.Replicas[2].Dir).OK().Line()
	before, err := s.Client(cfg).Mkdir(t.Context(), inBox("before"), client.Options{})
	testkit.Must(t, err)
	content := testkit.NoiseString(1, mib)
	testkit.WriteFile(t, s.Path("file"), content)
	_, err = s.Client(cfg).CreateBundle(t.Context(), s.Path("file"), client.BundleOptions{Name: "bundled"})
	testkit.Must(t, err)
	backup := s.Path("hub.tar")
	hubCommand(s.Rig, "backup", s.Replicas[0].Dir, backup).OK()
	for _, replica := range s.Replicas {
		replica.Kill()
	}

	// Into a new database, after the old one has refused to be overwritten; and as a single hub.
	fresh := strings.Replace(s.Settings, s.Database, servers.NewDatabase(t, w.postgres.Address), 1)
	for _, settings := range []string{fresh, ""} {
		s.HubDir = filepath.Join(testkit.TempDir(t), "hub")
		hubCommand(s.Rig, "restore", s.HubDir, backup).OK()
		hubCommand(s.Rig, "migrate", s.HubDir).Fails(1, copywork.Conflict, "empty database")
		config := filepath.Join(s.HubDir, "hub.toml")
		testkit.WriteFile(t, config, strings.Replace(testkit.ReadFile(t, config), s.Settings, settings, 1))
		if settings != "" {
			hubCommand(s.Rig, "migrate", s.HubDir).OK()
		}
		s.StartHub()
		c := s.Client(cfg)
		_, workErr := c.Work(t.Context(), before.ID)
		if _, err := c.Stat(t.Context(), inBox("before")); err != nil || workErr != nil {
			t.Errorf("with the settings %q: %v, %v", settings, err, workErr)
		}
		var fetched strings.Builder
		if _, err := c.FetchBundleTo(t.Context(), "bundled", &fetched); err != nil || fetched.String() != content {
			t.Errorf("with the settings %q, the bundle has %d bytes: %v", settings, fetched.Len(), err)
		}
		s.Hub.Stop().OK()
	}
}

func (w backends) mistakesAreNamed(t *testing.T) {
	s := start(t, w.engines(), "")
	dir := s.Replicas[2].Dir
	s.Replicas[2].Stop().OK()
	config := filepath.Join(dir, "hub.toml")
	good := testkit.ReadFile(t, config)
	for _, c := range []struct {
		old, wrong string
		exit       int
		code       copywork.Code
		says       string
	}{
		{"hunter2%2F", "hunter2/", 78, copywork.InvalidRequest, "%2F"},
		{"hunter2", "hunter3", 78, copywork.PermissionDenied, "password authentication failed"},
		{w.postgres.Address, "127.0.0.1:" + testkit.FreePort(t), 75, copywork.HubUnreachable, "connection refused"},
		{s.Database, "missing", 78, copywork.PermissionDenied, "does not exist"},
		{s.Database, servers.NewDatabase(t, w.postgres.Address), 78, copywork.InvalidRequest, "holds no hub"},
		{"spool =", "# spool =", 78, copywork.InvalidRequest, "both or neither"},
		{"spool =", "relay_address = \"hub-1\"\nspool =", 78, copywork.InvalidRequest, "HOST:PORT"},
		{s.Settings, "relay_address = \"hub-1:7444\"\n", 78, copywork.InvalidRequest, "is for a replica"},
		{s.Settings, "", 78, copywork.NotFound, "holds no hub"},
		{s.Prefix, "elsewhere", 78, copywork.InvalidRequest, s.Prefix},
		{"s3://", "s3://key:hunter2@", 78, copywork.InvalidRequest, "AWS_ACCESS_KEY_ID"},
		{"http://", "http://key:hunter2@", 78, copywork.InvalidRequest, "s3_endpoint"},
		{w.s3.Address, "127.0.0.1:" + testkit.FreePort(t), 75, copywork.HubUnreachable, "connection refused"},
	} {
		testkit.WriteFile(t, config, strings.Replace(good, c.old, c.wrong, 1))
		if said := hubCommand(s.Rig, "serve", dir).Fails(c.exit, c.code, c.says).Stderr; strings.Contains(said, "hunter") {
			t.Errorf("it showed a password: %s", said)
		}
	}

	stranger := filepath.Join(testkit.TempDir(t), "hub")
	hubCommand(s.Rig, "init", stranger, "--host", "127.0.0.1").OK()
	testkit.WriteFile(t, filepath.Join(stranger, "hub.toml"), good)
	hubCommand(s.Rig, "migrate", stranger).Fails(1, copywork.InvalidRequest, "another CA")
	testkit.Must(t, os.Remove(filepath.Join(stranger, "hub.db")))
	hubCommand(s.Rig, "serve", stranger).Fails(78, copywork.InvalidRequest, "another CA")
}
