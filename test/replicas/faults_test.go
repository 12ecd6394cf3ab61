//go:build cluster

package replicas

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/testkit/servers"
	"example.com/sluice/test/internal/proxy"
	"example.com/sluice/test/internal/rig"
)

func (w backends) aKilledReplicaFailsNoCopy(t *testing.T) {
	// Half of it is more than a sender can send again, so starting over is no way out.
	s, content := start(t, w.engines(), ""), testkit.NoiseString(1, 80*mib)
	for name, victim := range map[string]int{"the client's": 1, "the agent's": 0} {
		s.API.Prefer(1)
		s.Cluster.Link.Prefer(0)
		finishUp := s.upload(s.Client(s.Config), name+" in", content)
		finishDown := s.download(s.Client(s.Config), name+" out", content)
		// What the agent has sent and the hub has not saved is more than it can send again.
		testkit.Eventually(
			t,
			"the copy out is on the hub",
			func() bool { return w.rows(s, `SELECT FROM work WHERE open = 1`) == 1 },
		)
		s.Replicas[victim].Kill()
		if err := errors.Join(finishUp(), finishDown()); err != nil {
			t.Fatalf("with %s replica killed: %v", name, err)
		}
		s.has(name+" in", content)
		s.Replicas[victim].Start()
		s.Agent.Stop()
		s.Agent.Start()
	}

	// The agent's replica dies while the agent still writes.
	copying := rig.Launch(t, s.Command("cp", "box:/the agent's out", "copy"))
	testkit.Eventually(t, "the agent writes", func() bool {
		return copying.Exited() ||
			w.rows(s, `SELECT FROM segments JOIN blobs USING (folder) JOIN work USING (id) WHERE open = 1`) > 1
	})
	s.Replicas[0].Kill()
	if copying.Wait().OK(); testkit.ReadFile(t, s.Path("copy")) != content {
		t.Error("the copy out has other bytes")
	}
	testkit.Eventually(t, "the blobs are dropped", func() bool { return w.rows(s, `SELECT FROM blobs`) == 0 })
	s.Replicas[0].Start() // a replica sweeps when it starts, and then once a minute
	testkit.Eventually(t, "the bucket is empty", func() bool { return w.s3.Keys(t, s.Prefix) == nil })
}

func (w backends) aDeadReplicasHostsGoOffline(t *testing.T) {
	s := start(t, w.engines(), "")
	s.Agent.Pause()
	reading := begin(func() reply { return s.do("GET "+s.routeAt(1, "archive?path=/&wait=1s"), nil) })
	testkit.Eventually(t, "the work is open", func() bool { return w.rows(s, `SELECT FROM work WHERE open = 1`) == 1 })
	s.Replicas[0].Kill()
	s.want(reading(), 503, "provider_offline")
	s.want(s.do("GET "+s.Replicas[2].URL+"/v1/providers/host", nil), 200, `"offline"`)
	s.Replicas[2].AwaitLog(`"provider offline","provider":"host","cause":"the replica that had its link`)
	s.Agent.Signal(syscall.SIGCONT)
	s.awaitService()
}

func (w backends) aRollingRestartFailsNoCopy(t *testing.T) {
	s, content := start(t, w.engines(), ""), testkit.NoiseString(2, 24*mib)
	var stop atomic.Bool
	var copies sync.WaitGroup
	for worker, size := range []int{100, 300_000, len(content)} {
		c := s.Client(s.Config)
		copies.Go(func() {
			for round := 0; !stop.Load(); round++ {
				var back, live strings.Builder
				want, at := content[round%100:size], inBox(fmt.Sprint(worker))
				_, writeErr := c.WriteFile(t.Context(), at, struct{ *strings.Reader }{strings.NewReader(want)}, client.Options{})
				_, readErr := c.ReadFile(t.Context(), at, &back, throughSpool)
				_, liveErr := c.Read(t.Context(), at, &live, client.ReadOptions{})
				if err := errors.Join(writeErr, readErr, liveErr); err != nil || back.String() != want || live.String() != want {
					t.Errorf("copy %d of %d bytes: %v", round, size, err)
					return
				}
			}
		})
	}
	defer copies.Wait()
	defer stop.Store(true)
	for i, replica := range s.Replicas {
		// A plain PUT cannot resume, so its replica has to see it through.
		source := halting(t, content[:2*mib])
		put := begin(func() reply { return s.do("PUT "+s.fileAt(i, fmt.Sprint("plain-", i)), source) })
		testkit.Eventually(t, "the PUT has arrived", func() bool {
			return strings.Contains(s.do("GET "+s.URL+"/v1/work", nil).body, fmt.Sprint("/plain-", i))
		})
		replica.Signal(syscall.SIGTERM)
		testkit.Eventually(
			t,
			"it takes no more requests",
			func() bool { return s.do("GET "+replica.URL+"/healthz", nil).status != 200 },
		)
		source.release()
		s.want(put(), 200)
		s.has(fmt.Sprint("plain-", i), content[:2*mib])
		replica.Wait().OK()
		replica.Start()
	}
}

// refusesRetryably checks what a caller and a load balancer are told in an outage.
func (s *fixture) refusesRetryably(what string) {
	s.t.Helper()
	health := begin(func() reply { return s.do("GET "+s.Replicas[1].URL+"/healthz", nil) })
	r := s.want(
		s.do("PUT "+s.fileAt(2, "refused"), strings.NewReader(testkit.NoiseString(3, 100_000))),
		503,
		"hub_unreachable",
		`"retryable":true`,
		what+" is unavailable",
	)
	if s.want(health(), 503, what); strings.Contains(r.body, "127.0.0.1") {
		s.t.Errorf("a caller is told of the hub's insides: %s", r.body)
	}
}

// stage has a copy acknowledged that its agent cannot fetch before resume.
func (s *fixture) stage(name, content string) (resume func() string) {
	s.t.Helper()
	source := halting(s.t, content)
	staged := begin(func() reply { return s.do("PUT "+s.URL+"/v1/sandboxes/box/file?detach=true&path=/"+name, source) })
	testkit.Eventually(s.t, "the agent has accepted it", func() bool {
		for r, err := range s.client.Works(s.t.Context()) {
			if err == nil && r.Path == "/"+name {
				return s.do(
					"HEAD "+s.URL+"/v1/work/"+r.ID+"/content",
					nil,
				).header.Get(
					"Upload-Offset",
				) == fmt.Sprint(
					len(content)/2,
				)
			}
		}
		return false
	})
	s.Agent.Kill()
	source.release()
	id := rig.Decode[copywork.Receipt](s.t, s.want(staged(), 202, `"staged"`).body).ID
	return func() string { s.Agent.Launch(s.Agent.Command()); return id }
}

func (s *fixture) arrives(id, name, content string) {
	s.t.Helper()
	s.Sluice("work", "wait", id).OK()
	s.has(name, content)
}

func (w backends) theDatabaseCrashes(t *testing.T) {
	own := servers.StartPostgres(t)
	s, content := start(t, rig.Engines{Postgres: own.Address, S3: w.s3.Address}, ""), testkit.NoiseString(4, 12*mib)
	finishUp, finishDown := s.upload(s.client, "in", content), s.download(s.client, "out", content)
	resume := s.stage("staged", content)
	own.Crash()
	id := resume()
	s.refusesRetryably("store")
	up, down := begin(finishUp), begin(finishDown)
	own.Start()
	s.awaitService()
	testkit.Must(t, errors.Join(up(), down()))
	s.has("in", content)
	s.arrives(id, "staged", content)
}

// As after a failover, the connections that the replicas have are silent for good.
func (w backends) theDatabaseHangs(t *testing.T) {
	line := proxy.Start(t, w.postgres.Address)
	s, content := start(t, rig.Engines{Postgres: line.Addr, S3: w.s3.Address}, ""), testkit.NoiseString(5, 2*mib)
	finish := s.upload(s.client, "in", content)
	line.Blackhole()
	s.want(s.do("GET "+s.Replicas[1].URL+"/v1/work", nil), 503, "hub_unreachable")
	s.awaitService()
	testkit.Must(t, finish())
	s.has("in", content)
}

func (w backends) theBucketFails(t *testing.T) {
	var fault atomic.Pointer[http.HandlerFunc]
	forward := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: w.s3.Address})
	gate := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if fail := fault.Load(); fail != nil {
			(*fail)(w, r)
		} else {
			forward.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(gate.Close)
	s := start(t, rig.Engines{Postgres: w.postgres.Address, S3: gate.Listener.Addr().String()}, "")
	content := testkit.NoiseString(6, 12*mib)
	s.Agent.Sandbox("other") // which no staged work holds up
	for name, fail := range map[string]http.HandlerFunc{
		"down": func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) },
		"slow": func(_ http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			<-r.Context().Done()
		},
	} {
		finish := s.upload(s.client, name+"-in", content)
		resume := s.stage(name, content)
		fault.Store(&fail)
		id, up := resume(), begin(finish)
		testkit.Eventually(
			t,
			"the replica is not ready",
			func() bool { return s.do("GET "+s.Replicas[1].URL+"/healthz", nil).status == 503 },
		)
		s.refusesRetryably("spool")
		s.Replicas[2].AwaitLog("cannot use the bucket")
		s.want(s.do("PUT "+s.URL+"/v1/sandboxes/other/file?path=/small", strings.NewReader("needs no spool")), 200)
		fault.Store(nil)
		s.awaitService()
		testkit.Must(t, up())
		s.has(name+"-in", content)
		s.arrives(id, name, content)
	}
	if _, err := os.Stat(filepath.Join(s.Box, "refused")); err == nil {
		t.Error("a copy that was refused took effect")
	}
}
