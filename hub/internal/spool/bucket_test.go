//go:build cluster

package spool_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/spool"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/testkit/servers"
)

type engines struct {
	postgres *servers.Postgres
	s3       *servers.S3
}

func (e engines) location(prefix string) spool.Location {
	return spool.Location{URL: "s3://" + servers.S3Bucket + "/" + prefix, Endpoint: "http://" + e.s3.Address}
}

// replica returns a running replica's store and spool.
func (e engines) replica(t *testing.T, database, prefix string) (*store.Store, *spool.Bucket) {
	db, err := store.OpenPostgres(t.Context(), servers.PostgresURL(e.postgres.Address, database))
	testkit.Must(t, err)
	testkit.Must(t, db.Join(t.Context()))
	bucket, err := spool.OpenBucket(t.Context(), db, e.location(prefix), "hub", spool.Limits{Quota: quota})
	testkit.Must(t, err)
	var running sync.WaitGroup
	running.Go(func() { db.Peers().Run(t.Context(), func(err error) { t.Error(err) }) })
	t.Cleanup(func() { running.Wait(); _ = db.Close() })
	return db, bucket
}

func (e engines) site(t *testing.T, prefix string) site {
	s, database := site{T: t}, servers.NewDatabase(t, e.postgres.Address)
	s.db, s.here = e.replica(t, database, prefix)
	_, s.there = e.replica(t, database, prefix)
	s.stored = func() int { return len(e.s3.Keys(t, prefix)) }
	s.damage = func(text string) {
		for _, key := range e.s3.Keys(t, prefix) {
			object, err := e.s3.Client.GetObject(t.Context(), servers.S3Bucket, key, minio.GetObjectOptions{})
			testkit.Must(t, err)
			data, err := io.ReadAll(object)
			testkit.Must(t, errors.Join(err, object.Close()))
			e.s3.Put(t, key, strings.Replace(string(data), text, strings.ToLower(text), 1))
		}
	}
	return s
}

// setEnv leaves a test no source of credentials but those that it names.
func setEnv(t *testing.T, entries ...string) {
	for _, name := range strings.Fields(`ACCESS_KEY_ID ACCESS_KEY SECRET_ACCESS_KEY SECRET_KEY SESSION_TOKEN PROFILE WEB_IDENTITY_TOKEN_FILE
		CONTAINER_CREDENTIALS_RELATIVE_URI CONTAINER_AUTHORIZATION_TOKEN_FILE`) {
		t.Setenv("AWS_"+name, "")
	}
	for _, entry := range append([]string{"AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull, "AWS_CONFIG_FILE=" + os.DevNull},
		entries...) {
		name, value, _ := strings.Cut(entry, "=")
		t.Setenv(name, value)
	}
}

func TestBucket(t *testing.T) {
	e := engines{servers.StartPostgres(t), servers.StartS3(t)}
	setEnv(t, servers.S3Env...)
	t.Run("Conforms", func(t *testing.T) { conform(t, func(t *testing.T) site { return e.site(t, servers.NewPrefix()) }) })
	t.Run("SweepTakesOrphansAndNothingElse", e.sweepTakesOrphansAndNothingElse)
	t.Run("ALostObjectIsDamage", e.aLostObjectIsDamage)
	t.Run("AProxysAnswerIsNoLoss", e.aProxysAnswerIsNoLoss)
	t.Run("KeepsItsBudgets", func(t *testing.T) {
		keepsBudgets(t, func(t *testing.T) site { return e.site(t, servers.NewPrefix()) })
	})
	t.Run("CredentialsComeFromEachSource", e.credentialsComeFromEachSource)
}

func (e engines) sweepTakesOrphansAndNothingElse(t *testing.T) {
	prefix := servers.NewPrefix()
	s := e.site(t, prefix)
	id := s.newBlob("key")
	s.writing(s.here, id, asking("a", 0, 1), "a replaced generation")
	replaced := e.s3.Keys(t, prefix)
	s.writing(s.here, id, asking("a", 1, 1), "live")
	e.s3.Put(t, prefix+"/another-hub/FOLDER/object", "kept")
	e.s3.Put(t, prefix+"/hub-2/FOLDER/object", "kept")
	want := slices.DeleteFunc(e.s3.Keys(t, prefix), func(key string) bool { return slices.Contains(replaced, key) })
	for i := range 1010 { // more than one request lists or deletes
		e.s3.Put(t, fmt.Sprintf("%s/hub/LARGE/%d", prefix, i), "orphan")
	}
	testkit.Must(t, s.there.(*spool.Bucket).Sweep(t.Context()))
	if got := e.s3.Keys(t, prefix); !slices.Equal(got, want) || len(want) != 3 {
		t.Errorf("the sweep left %d objects, want %q", len(got), want)
	}
	s.wantSealed(id, "live")
}

func (e engines) aLostObjectIsDamage(t *testing.T) {
	for name, lose := range map[string]func(key string){
		"deleted": func(key string) {
			testkit.Must(t, e.s3.Client.RemoveObject(t.Context(), servers.S3Bucket, key, minio.RemoveObjectOptions{}))
		},
		"cut short": func(key string) { e.s3.Put(t, key, "BB") },
	} {
		prefix := servers.NewPrefix()
		s := e.site(t, prefix)
		id := s.newBlob("key")
		s.writing(s.here, id, asking("a", 0, 1), "AAAA", "BBBB")
		s.seal(id)
		lose(e.s3.Keys(t, prefix)[1])
		if got, err := s.drain(s.reading(id, 0)); got != "AAAA" || !errors.Is(err, copywork.DigestMismatch) {
			t.Errorf("%s: got %q and %v", name, got, err)
		}
	}
}

func (e engines) credentialsComeFromEachSource(t *testing.T) {
	file := filepath.Join(t.TempDir(), "credentials")
	testkit.WriteFile(
		t,
		file,
		"[hub]\r\naws_access_key_id = "+servers.S3AccessKey+"\r\naws_secret_access_key = "+servers.S3SecretKey+"\r\n",
	)
	role := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintf(w, `{"AccessKeyId": %q, "SecretAccessKey": %q, "Expiration": %q}`, servers.S3AccessKey,
			servers.S3SecretKey, time.Now().Add(time.Hour).Format(time.RFC3339))
	}))
	defer role.Close()
	db, err := store.Open(context.Background(), filepath.Join(t.TempDir(), "hub.db"))
	testkit.Must(t, err)
	defer db.Close()
	for name, c := range map[string]struct {
		env     []string
		role    bool
		refusal string
	}{
		"a profile in a file": {env: []string{"AWS_SHARED_CREDENTIALS_FILE=" + file, "AWS_PROFILE=hub"}},
		"a task's role":       {env: []string{"AWS_CONTAINER_CREDENTIALS_FULL_URI=" + role.URL}, role: true},
		"none":                {refusal: "no credentials"},
		"a wrong secret": {env: []string{"AWS_ACCESS_KEY_ID=" + servers.S3AccessKey, "AWS_SECRET_ACCESS_KEY=hunter3"},
			refusal: "signature"},
	} {
		t.Run(name, func(t *testing.T) {
			setEnv(t, c.env...)
			at := e.location(servers.NewPrefix())
			at.Role = c.role
			_, err := spool.OpenBucket(t.Context(), db, at, "hub", spool.Limits{})
			got := fmt.Sprint(err)
			if (err == nil) != (c.refusal == "") || !strings.Contains(got, c.refusal) ||
				strings.Contains(got, "hunter") {
				t.Errorf("got %v", err)
			}
		})
	}
}
