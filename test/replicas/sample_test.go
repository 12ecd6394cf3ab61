//go:build cluster

package replicas

import (
	"flag"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/testkit/servers"
	"example.com/sluice/test/internal/rig"
	"example.com/sluice/test/internal/samples"
)

var capture = flag.String("capture", "", "add a sample of this name to testdata")

// singleHubOf returns the folder of the single hub from which a sample was migrated. Each folder in testdata has the
// database and the bucket that one release made of its namesake in test/compatibility. A sample is never changed; a new
// format gets a new one.
func singleHubOf(sample string) string {
	if sample == "first" {
		sample = "7480208"
	}
	return filepath.Join("../compatibility/testdata/formats", sample)
}

// sampleHub unpacks that hub, and names a new database in its hub.toml.
func (w backends) sampleHub(t *testing.T, prefix string) (hubDir, database string) {
	dir := testkit.TempDir(t)
	rig.Run(t, rig.Command("tar", nil, "-C", dir, "-xzf", singleHubOf(prefix)+"/state.tar.gz", "hub")).OK()
	hubDir, database = filepath.Join(dir, "hub"), servers.NewDatabase(t, w.postgres.Address)
	ports := strings.NewReplacer(":17443", ":"+testkit.FreePort(t), ":17444", ":"+testkit.FreePort(t))
	engines := fmt.Sprintf("store = %q\nspool = \"s3://%s/%s\"\ns3_endpoint = \"http://%s\"\n",
		servers.PostgresURL(w.postgres.Address, database), servers.S3Bucket, prefix, w.s3.Address)
	for name, first := range map[string]string{"hub.toml": engines, "client.toml": ""} {
		testkit.WriteFile(
			t,
			filepath.Join(hubDir, name),
			first+ports.Replace(testkit.ReadFile(t, filepath.Join(hubDir, name))),
		)
	}
	return hubDir, database
}

func (w backends) captureSample(t *testing.T, name string) {
	hubDir, database := w.sampleHub(t, name)
	rig.Run(t, rig.Program(t, "sluice-hub", servers.S3Env, "migrate", "--state-dir", hubDir)).OK()
	dump := rig.Run(t, rig.Command("pg_dump", nil, "--inserts", "--no-owner",
		servers.PostgresURL(w.postgres.Address, database))).
		OK().
		Stdout
	forPsql := regexp.MustCompile(`(?m)^(--.*|\\.*|)\n`)
	testkit.WriteFile(t, filepath.Join("testdata", name, "database.sql"), forPsql.ReplaceAllString(dump, ""))
	for _, key := range w.s3.Keys(t, name) {
		testkit.Must(
			t,
			w.s3.Client.FGetObject(
				t.Context(),
				servers.S3Bucket,
				key,
				filepath.Join("testdata", name, "bucket", key),
				minio.GetObjectOptions{},
			),
		)
	}
}

func (w backends) samplesOpenWhole(t *testing.T) {
	if *capture != "" {
		w.captureSample(t, *capture)
	}
	folders, err := os.ReadDir("testdata")
	testkit.Must(t, err)
	for _, sample := range folders {
		noted := func(name string) string {
			return strings.TrimSpace(testkit.ReadFile(t, filepath.Join(singleHubOf(sample.Name()), name)))
		}
		hubDir, database := w.sampleHub(t, sample.Name())
		for _, gone := range []string{"hub.db", "hub.db-wal", "spool"} {
			testkit.Must(t, os.RemoveAll(filepath.Join(hubDir, gone)))
		}
		servers.Exec(
			t,
			w.postgres.Address,
			database,
			testkit.ReadFile(t, filepath.Join("testdata", sample.Name(), "database.sql")),
		)
		bucket := filepath.Join("testdata", sample.Name(), "bucket")
		testkit.Must(t, fs.WalkDir(os.DirFS(bucket), ".", func(key string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() {
				w.s3.Put(t, key, testkit.ReadFile(t, filepath.Join(bucket, key)))
			}
			return err
		}))

		r := rig.Adopt(t, hubDir)
		r.Sluice("provider", "show", "host").OK()
		if got := r.Sluice("work", "show", "--json", noted("waiting.work")).
			OK().
			Receipt(); got.State != copywork.StateStaged {
			t.Errorf("the staged work is %+v", got)
		}
		if sample.Name() != "first" {
			live := r.Sluice("work", "show", "--json", noted("live.work")).OK().Receipt()
			conditional := r.Sluice("work", "show", "--json", noted("conditional.work")).OK().Receipt()
			conditions := servers.Exec(t, w.postgres.Address, database, `SELECT FROM work WHERE record LIKE '%"if_match"%'`)
			if live.State != copywork.StateDone || conditional.State != copywork.StateStaged || conditions != 1 {
				t.Errorf("the live read is %+v, and %d works have a condition: %+v", live, conditions, conditional)
			}
		}
		if _, err := os.Stat(filepath.Join(singleHubOf(sample.Name()), "pool.key")); err == nil {
			r.SluiceAs(noted("pool.key"), "stat", "--wait", "1ms", "box:/").
				Fails(75, copywork.ProviderOffline, "host is offline")
		}
		if rig.Exists(filepath.Join(singleHubOf(sample.Name()), "bundle.id")) {
			fetched := r.Sluice("bundle", "get", "numbers", "-").OK().Stdout
			rig.Equal(t, "the bundle is whole", fetched == rig.Run(t, rig.Command("seq", nil, "15000")).OK().Stdout, true)
		}
		if rig.Exists(filepath.Join(singleHubOf(sample.Name()), "team.key")) {
			samples.KnowsItsTeam(r, noted)
		}
		ticket, err := url.Parse(noted("large.link"))
		testkit.Must(t, err)
		resp, err := r.HTTP().Get(r.URL + ticket.RequestURI())
		testkit.Must(t, err)
		got, err := io.ReadAll(resp.Body)
		if resp.Body.Close(); err != nil || string(got) != rig.Run(t, rig.Command("seq", nil, "15000")).OK().Stdout {
			t.Errorf("the output in the bucket is %.200q: %v", got, err)
		}
	}
}
