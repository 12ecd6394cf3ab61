package fleet

import (
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"example.com/sluice/client"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/testkit/servers"
	"example.com/sluice/test/internal/rig"
)

var (
	providers = flag.Int("providers", 5000, "how many providers to simulate")
	// Some of the hub's tasks visit every provider once a minute, so a shorter time gives an unreliable figure.
	idle  = flag.Duration("idle", time.Minute, "how long to watch the idle hub")
	calls = flag.Int("calls", 500, "how many small copies and stats to time")
)

const (
	fleetSandboxes = 10 // of each provider
	warmUpCopies   = 100
	listings       = 5
	// settleTime is how long the cost of new links is counted after the last one is up. Replicas read a changed link
	// again for 13 seconds, a dead replica's lease lasts 10, and PostgreSQL's statistics lag by up to 10.
	settleTime = 15 * time.Second
)

// BenchmarkFleet measures one hub on SQLite under a simulated fleet, migrates it to three replicas, and measures those
// in the same way. It prints the results as a Markdown table.
//
// The providers are in a pool, because that costs a replica more than providers without one do.
func BenchmarkFleet(b *testing.B) {
	b.ReportMetric(0, "ns/op")
	var results table
	defer func() { fmt.Print("\n", results.markdown(), "\n") }() // If a step fails, the earlier results are still shown.

	r := rig.Start(b, rig.Options{})
	admin := r.Client(r.Config)
	f := enrollPool(b, r, *providers, fleetSandboxes)
	unlink := f.link(b, r.Link)
	f.awaitSandboxes(b, admin)
	unlink()

	// A new process has no spare memory left from enrolling, which would hide the growth.
	r.RestartHub()
	single := &fleetRun{b: b, rig: r, admin: admin, fleet: f, column: results.addColumn("One hub on SQLite")}
	single.hubs = []hubProcess{{r.Hub, r.Link}}
	single.measure()

	r.Hub.Stop().OK()
	postgres := servers.StartPostgres(b)
	r.PlanCluster(rig.Engines{Postgres: postgres.Address, S3: servers.StartS3(b).Address})
	r.StartCluster()
	cluster := &fleetRun{b: b, rig: r, admin: admin, fleet: f, column: results.addColumn("Three replicas")}
	cluster.database = watchDatabase(b, postgres, r.Cluster.Database)
	for _, replica := range r.Cluster.Replicas {
		cluster.hubs = append(cluster.hubs, hubProcess{replica.Process, replica.Link})
	}
	cluster.measure()
}

// fleetRun takes the measurements of a single hub, or of a cluster.
type fleetRun struct {
	*column
	b     *testing.B
	rig   *rig.Rig
	admin *client.Client
	fleet *fleet
	// hubs has the hub's running processes.
	hubs []hubProcess
	// database is nil for a single hub.
	database *database
	// emptyKiB has the resident memory of each hub process before the fleet connects.
	emptyKiB []float64
}

func (r *fleetRun) measure() {
	r.record("Hosts", "%d", *providers)
	freshKiB := r.hubs[len(r.hubs)-1].memory(r.b).residentKiB
	r.measureEmpty()

	lostBefore := r.fleet.lost.Load()
	before := r.usage()
	unlink := r.fleet.link(r.b, linkAddresses(r.hubs)...)
	defer unlink()
	r.measureArrival("All hosts connect", before)

	r.measureIdle()
	r.measureCalls()
	r.measureSize()
	moved := r.measureKill()
	r.record("Links lost for any other reason", "%d", r.fleet.lost.Load()-lostBefore-moved)
	if r.rig.Cluster != nil {
		r.measureReplicaWithoutLinks(freshKiB)
	}
}

func (r *fleetRun) measureEmpty() {
	testkit.WriteFile(r.b, r.rig.Path("small"), testkit.NoiseString(1, 4<<10))
	for range warmUpCopies {
		r.copySmallFile()
	}
	var emptyMiB []float64
	for _, hub := range r.hubs {
		resident := hub.memory(r.b).residentKiB
		r.emptyKiB = append(r.emptyKiB, resident)
		emptyMiB = append(emptyMiB, resident/1024)
	}
	r.record("Memory of a process without hosts", "%s MiB", joinRounded(emptyMiB))
}

// measureArrival waits until the whole fleet is online, and records what that has cost since before.
func (r *fleetRun) measureArrival(event string, before usage) {
	r.fleet.awaitOnline(r.b)
	r.record(event+": time", "%.1f s", time.Since(before.at).Seconds())
	time.Sleep(settleTime)
	after := r.usage()
	r.record(event+": hub CPU", "%.1f s", after.hubSeconds-before.hubSeconds)
	if r.database != nil {
		r.record(event+": PostgreSQL CPU", "%.1f s", after.databaseSeconds-before.databaseSeconds)
		r.record(event+": transactions", "%.0f", after.transactions-before.transactions)
		r.record(event+": rows written", "%.0f", after.rowsWritten-before.rowsWritten)
	}
}

func (r *fleetRun) measureIdle() {
	before := r.usage()
	time.Sleep(*idle)
	after := r.usage()
	seconds := after.at.Sub(before.at).Seconds()
	r.record("Idle: hub CPU", "%.1f %% of a core", 100*(after.hubSeconds-before.hubSeconds)/seconds)
	if r.database != nil {
		r.record("Idle: PostgreSQL CPU", "%.1f %% of a core", 100*(after.databaseSeconds-before.databaseSeconds)/seconds)
		r.record("Idle: transactions", "%.0f a second", (after.transactions-before.transactions)/seconds)
		r.record("Idle: rows read", "%.0f a second", (after.rowsRead-before.rowsRead)/seconds)
		r.record("Idle: rows written", "%.1f a second", (after.rowsWritten-before.rowsWritten)/seconds)
	}
}

func (r *fleetRun) measureCalls() {
	r.recordLatency("A copy of 4 KiB", r.copySmallFile)
	r.recordLatency("A stat on a random host", r.statRandomSandbox)
	listProviders := func() { rig.Equal(r.b, "the providers online", countOnline(r.b, r.admin), *providers+1) }
	r.record("Listing all providers", "%.0f ms", percentile(timeCalls(listings, listProviders), 50))
	r.record("Listing the first page of sandboxes", "%.0f ms", percentile(timeCalls(listings, r.listFirstSandboxes), 50))
}

func (r *fleetRun) recordLatency(label string, call func()) {
	times := timeCalls(*calls, call)
	r.record(label, "%.1f ms median, %.1f ms p99", percentile(times, 50), percentile(times, 99))
}

// measureSize records the memory of each hub process, divided by the number of providers that are linked to it.
func (r *fleetRun) measureSize() {
	share := float64(*providers) / float64(len(r.hubs))
	var resident, peak []float64
	for i, hub := range r.hubs {
		memory := hub.memory(r.b)
		resident = append(resident, (memory.residentKiB-r.emptyKiB[i])/share)
		peak = append(peak, (memory.peakKiB-r.emptyKiB[i])/share)
	}
	r.record("Memory for each host of a process", "%s KiB", joinRounded(resident))
	r.record("Peak memory for each host of a process", "%s KiB", joinRounded(peak))
	if r.database != nil {
		all, ofProviders := r.database.size(r.b)
		r.record("Size of the database", "%.1f MiB", all/(1<<20))
		r.record("Size of the tables of hosts, for each host", "%.1f KiB", ofProviders/1024/float64(*providers))
	}
}

// measureKill kills the last hub process, and returns how many providers were linked to it. Those move to the other
// replicas. A single hub is started again.
func (r *fleetRun) measureKill() (moved int64) {
	const event = "One process is killed"
	moved = int64(*providers / len(r.hubs))
	r.record(event+": hosts that reconnect", "%d", moved)
	lostBefore := r.fleet.lost.Load()
	last := len(r.hubs) - 1
	victim := r.hubs[last]
	r.hubs = r.hubs[:last]
	before := r.usage()
	if r.rig.Cluster != nil {
		r.fleet.spreadOver(linkAddresses(r.hubs))
		victim.Kill()
	} else {
		r.rig.KillAndRestartHub()
		r.hubs = []hubProcess{{r.rig.Hub, r.rig.Link}}
	}
	testkit.Eventually(r.b, "the links are lost", func() bool { return r.fleet.lost.Load() >= lostBefore+moved })
	r.measureArrival(event, before)
	awaitListedOnline(r.b, r.admin)
	return moved
}

// measureReplicaWithoutLinks starts the killed replica again. No provider moves back to it, so whatever it has
// above freshKiB, its memory after its first start, is what every replica spends on the providers of the others.
func (r *fleetRun) measureReplicaWithoutLinks(freshKiB float64) {
	replica := r.rig.Cluster.Replicas[len(r.hubs)]
	replica.Start()
	awaitListedOnline(r.b, clientOfReplica(r.rig, replica))
	growth := hubProcess{replica.Process, replica.Link}.memory(r.b).residentKiB - freshKiB
	r.record("Memory for each host of another replica", "%.1f KiB", growth/float64(*providers))
}

func (r *fleetRun) usage() usage { return readUsage(r.b, r.hubs, r.database) }

// copySmallFile copies to the rig's agent, which is the only real one.
func (r *fleetRun) copySmallFile() {
	to := client.Remote{Sandbox: "box@host", Path: "/small"}
	_, err := r.admin.CopyIn(r.b.Context(), []string{r.rig.Path("small")}, to, client.Options{})
	testkit.Must(r.b, err)
}

func (r *fleetRun) statRandomSandbox() {
	name, _ := r.fleet.randomSandbox()
	_, err := r.admin.Stat(r.b.Context(), client.Remote{Sandbox: name + "@" + poolName, Path: "/"})
	testkit.Must(r.b, err)
}

func (r *fleetRun) listFirstSandboxes() {
	for _, err := range r.admin.Sandboxes(r.b.Context()) {
		testkit.Must(r.b, err)
		return
	}
	r.b.Fatal("no sandbox is listed")
}

// awaitListedOnline waits until the hub lists the simulated providers and the real agent as online.
func awaitListedOnline(b *testing.B, c *client.Client) {
	testkit.Eventually(b, "all providers are listed as online", func() bool { return countOnline(b, c) == *providers+1 })
}

func countOnline(b *testing.B, c *client.Client) (count int) {
	for provider, err := range c.Providers(b.Context()) {
		testkit.Must(b, err)
		if provider.Online {
			count++
		}
	}
	return count
}

func clientOfReplica(r *rig.Rig, replica *rig.Replica) *client.Client {
	config := r.Config
	config.URL = replica.URL
	return r.Client(config)
}

// timeCalls pauses between the calls, so that some of them coincide with the hub's periodic tasks.
func timeCalls(count int, call func()) (times []time.Duration) {
	for range count {
		began := time.Now()
		call()
		times = append(times, time.Since(began))
		time.Sleep(10 * time.Millisecond)
	}
	return times
}

// percentile returns the given percentile of times, in milliseconds.
func percentile(times []time.Duration, percent int) float64 {
	sorted := slices.Sorted(slices.Values(times))
	return float64(sorted[len(sorted)*percent/100]) / float64(time.Millisecond)
}
