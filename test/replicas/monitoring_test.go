//go:build cluster

package replicas

import (
	"fmt"
	"net"
	"testing"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/testkit/servers"
	"example.com/sluice/test/internal/proxy"
	"example.com/sluice/test/internal/rig"
)

func freeAddress(t *testing.T) string { return "127.0.0.1:" + testkit.FreePort(t) }

func metricsAt(address string) string { return fmt.Sprintf("metrics_listen = %q\n", address) }

// startOneReplica starts a hub that is the only replica on its engines, and an agent.
func startOneReplica(t *testing.T, engines rig.Engines, opts rig.Options) *rig.Rig {
	opts.NoAgent = true
	r := rig.Start(t, opts)
	r.Hub.Stop().OK()
	r.PlanCluster(engines)
	rig.Run(t, r.Daemon("sluice-hub", "migrate", "--state-dir", r.HubDir)).OK()
	r.StartHub()
	r.SetUpAgent(testkit.TempDir(t), testkit.TempDir(t))
	r.Agent.Start()
	return r
}

func (w backends) prometheusSeesTheDatabaseStop(t *testing.T) {
	replica := freeAddress(t)
	single := freeAddress(t)
	agent := freeAddress(t)
	// Prometheus takes five seconds to find its targets, so it starts first.
	server := startPrometheus(t, []string{replica, single}, agent)
	postgres := servers.StartPostgres(t)
	r := startOneReplica(t, rig.Engines{Postgres: postgres.Address, S3: w.s3.Address},
		rig.Options{HubConfig: metricsAt(replica), AgentConfig: metricsAt(agent)})
	// A single hub with tls_cert has the metrics that the replica lacks.
	expiring := rig.WriteCertificate(t, testkit.TempDir(t), time.Now().Add(time.Hour))
	rig.Start(t, rig.Options{NoAgent: true, HubConfig: metricsAt(single) + expiring})

	r.CheckSpoolMetrics(replica)
	r.SluiceAs("wrong", "provider", "ls").Fails(1, copywork.Unauthenticated)
	server.await(`ALERTS{alertname="SluiceTLSCertExpiring", alertstate="firing"}`)
	server.checkDashboard()

	const storeAlert = `ALERTS{alertname="SluiceStoreUnreachable"}`
	server.await("absent(" + storeAlert + ")")
	postgres.Crash()
	server.await(fmt.Sprintf(`ALERTS{alertname="SluiceStoreUnreachable", alertstate="firing", instance=%q}`, replica))
	server.await(fmt.Sprintf(`sluice_hub_spool_up{instance=%q} == 1`, replica))
	postgres.Start()
	server.await("absent(" + storeAlert + ")")
	server.await(fmt.Sprintf(`sluice_hub_providers{instance=%q, state="online"} == 1`, replica))
}

// freezable returns an address that leads to target. After freeze, neither old nor new connections get an answer.
func freezable(t *testing.T, target string) (address string, freeze func()) {
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Must(t, err)
	name := newMovableName(t, &servers.Postgres{Address: target})
	line := proxy.Start(t, name.address)
	t.Cleanup(func() { _ = silent.Close() })
	return line.Addr, func() {
		name.target.Store(&servers.Postgres{Address: silent.Addr().String()})
		line.Blackhole()
	}
}

func (w backends) aScrapeOutlivesHungEngines(t *testing.T) {
	postgres, freezePostgres := freezable(t, w.postgres.Address)
	s3, freezeS3 := freezable(t, w.s3.Address)
	address := freeAddress(t)
	startOneReplica(t, rig.Engines{Postgres: postgres, S3: s3}, rig.Options{HubConfig: metricsAt(address)})
	// The store gives up on a query after five seconds, so a scrape that waited for the store would take longer.
	awaitPromptScrape := func(down string) (samples map[string]float64) {
		testkit.Eventually(t, "a prompt scrape has "+down+" at 0", func() bool {
			began := time.Now()
			samples = rig.Samples(t, address)
			up, served := samples[down]
			return served && up == 0 && time.Since(began) < 3*time.Second
		})
		return samples
	}
	fromTheStore := []string{
		"sluice_hub_spool_used_bytes", "sluice_hub_in_flight_bytes", `sluice_hub_providers{state="online"}`,
	}

	freezeS3()
	samples := awaitPromptScrape("sluice_hub_spool_up")
	rig.Equal(t, "store_up without the bucket", samples["sluice_hub_store_up"], 1)
	for _, series := range fromTheStore {
		_, served := samples[series]
		rig.Equal(t, "whether "+series+" is served without the bucket", served, true)
	}

	freezePostgres()
	samples = awaitPromptScrape("sluice_hub_store_up")
	rig.Equal(t, "the count of enrollments", samples[`sluice_hub_events_total{event="provider enrolled"}`], 1)
	for _, series := range fromTheStore {
		_, served := samples[series]
		rig.Equal(t, "whether "+series+" is served without the store", served, false)
	}
}
