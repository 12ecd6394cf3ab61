//go:build cluster

package spool_test

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/spool"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/testkit/servers"
)

// aProxysAnswerIsNoLoss has a proxy answer in place of a server that is down.
func (e engines) aProxysAnswerIsNoLoss(t *testing.T) {
	var status atomic.Int64
	server := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: e.s3.Address})
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if status.Load() == 0 {
			server.ServeHTTP(w, r)
			return
		}
		w.Header().Set("Last-Modified", "Mon, 02 Jan 2006 15:04:05 GMT")
		w.WriteHeader(int(status.Load()))
		_, _ = io.WriteString(w, "no healthy backend")
	}))
	t.Cleanup(proxy.Close)
	behind := engines{e.postgres, &servers.S3{Address: strings.TrimPrefix(proxy.URL, "http://"), Client: e.s3.Client}}
	s := behind.unwatchedSite(t)
	id := s.newBlob("key")
	s.writing(s.here, id, asking("a", 0, 1), "AAAA")
	s.seal(id)

	for _, answer := range []int{http.StatusNotFound, http.StatusOK} {
		status.Store(int64(answer))
		if _, err := s.drain(s.reading(id, 0)); !errors.Is(err, copywork.HubUnreachable) {
			t.Errorf("a read that was answered with %d got %v", answer, err)
		}
	}
	status.Store(http.StatusNotFound)
	err := write(s.writing(s.here, s.newBlob("key"), asking("a", 0, 1)), "BBBB")
	if !errors.Is(err, copywork.HubUnreachable) || !strings.Contains(copywork.AsError(err).Message, "404") {
		t.Errorf("a write that was answered with 404 got %v", err)
	}
	status.Store(0)
	if got, err := s.drain(s.reading(id, 0)); err != nil || got != "AAAA" {
		t.Errorf("after the outage, got %q: %v", got, err)
	}
}

// unwatchedSite is one replica without its periodic tasks, which would report an outage as a failure of the test.
func (e engines) unwatchedSite(t *testing.T) site {
	database := servers.NewDatabase(t, e.postgres.Address)
	db, err := store.OpenPostgres(t.Context(), servers.PostgresURL(e.postgres.Address, database))
	testkit.Must(t, err)
	t.Cleanup(func() { _ = db.Close() })
	bucket, err := spool.OpenBucket(t.Context(), db, e.location(servers.NewPrefix()), "hub", spool.Limits{Quota: quota})
	testkit.Must(t, err)
	return site{T: t, db: db, here: bucket, there: bucket}
}
