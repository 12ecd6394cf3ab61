//go:build cluster

package replicas

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/testkit/servers"
	"example.com/sluice/test/internal/rig"
)

func TestReplicasAreReadyWithoutTheBucketButNotWithoutTheDatabase(t *testing.T) {
	t.Parallel()
	rig.Bin(t)
	postgres, s3 := servers.StartPostgres(t), servers.StartS3(t)
	var down atomic.Bool
	forward := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: s3.Address})
	gate := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if down.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		forward.ServeHTTP(w, r)
	}))
	t.Cleanup(gate.Close)
	s := start(t, rig.Engines{Postgres: postgres.Address, S3: gate.Listener.Addr().String()}, "")

	down.Store(true)
	for i, replica := range s.Replicas {
		testkit.Eventually(t, "/healthz fails", func() bool { return s.do("GET "+replica.URL+"/healthz", nil).status == 503 })
		s.want(s.do("GET "+replica.URL+"/readyz", nil), 200, "ok")
		s.want(s.do("HEAD "+replica.URL+"/readyz", nil), 200)
		s.want(s.do("PUT "+s.fileAt(i, "small"), strings.NewReader(replica.URL)), 200)
		s.want(s.do("GET "+s.fileAt(i, "small"), nil), 200, replica.URL)
	}

	down.Store(false)
	postgres.Crash()
	for _, replica := range s.Replicas {
		s.want(s.do("GET "+replica.URL+"/readyz", nil), 503, "store")
	}
}
