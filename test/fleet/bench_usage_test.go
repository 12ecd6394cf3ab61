package fleet

import (
	"context"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/prometheus/procfs"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/testkit/servers"
	"example.com/sluice/test/internal/rig"
)

// usage is what the hub's processes and PostgreSQL have used since they started.
type usage struct {
	at time.Time
	// These are CPU times, which include the time in the kernel.
	hubSeconds, databaseSeconds         float64
	transactions, rowsRead, rowsWritten float64
}

// readUsage leaves the figures of PostgreSQL at zero if db is nil.
func readUsage(b *testing.B, hubs []hubProcess, db *database) (u usage) {
	for _, hub := range hubs {
		u.hubSeconds += cpuSeconds(b, hub.PID())
	}
	if db != nil {
		u.databaseSeconds = cpuSeconds(b, db.server.PID())
		const query = `SELECT xact_commit + xact_rollback, tup_returned, tup_inserted + tup_updated + tup_deleted
			FROM pg_stat_database WHERE datname = current_database()`
		testkit.Must(b, db.conn.QueryRow(b.Context(), query).Scan(&u.transactions, &u.rowsRead, &u.rowsWritten))
	}
	u.at = time.Now()
	return u
}

// cpuSeconds returns the CPU time of a process and its children, including the children that have exited.
// PostgreSQL has a child for each connection.
func cpuSeconds(b *testing.B, pid int) (seconds float64) {
	const ticksPerSecond = 100
	processes, err := procfs.AllProcs()
	testkit.Must(b, err)
	for _, process := range processes {
		stat, err := process.Stat()
		if err != nil {
			continue // The process has exited since it was listed.
		}
		if stat.PID == pid || stat.PPID == pid {
			seconds += stat.CPUTime() + float64(stat.CUTime+stat.CSTime)/ticksPerSecond
		}
	}
	return seconds
}

// hubProcess is a single hub or a replica.
type hubProcess struct {
	*rig.Process
	linkAddress string
}

func linkAddresses(hubs []hubProcess) (addresses []string) {
	for _, hub := range hubs {
		addresses = append(addresses, hub.linkAddress)
	}
	return addresses
}

type memoryUse struct{ residentKiB, peakKiB float64 }

func (h hubProcess) memory(b *testing.B) memoryUse {
	process, err := procfs.NewProc(h.PID())
	testkit.Must(b, err)
	status, err := process.NewStatus()
	testkit.Must(b, err)
	return memoryUse{residentKiB: float64(status.VmRSS) / 1024, peakKiB: float64(status.VmHWM) / 1024}
}

// database reads the statistics of a cluster's database.
type database struct {
	server *servers.Postgres
	conn   *pgx.Conn
}

func watchDatabase(b *testing.B, server *servers.Postgres, name string) *database {
	conn, err := pgx.Connect(b.Context(), servers.PostgresURL(server.Address, name))
	testkit.Must(b, err)
	b.Cleanup(func() { _ = conn.Close(context.Background()) })
	return &database{server: server, conn: conn}
}

// size returns the bytes of the whole database, and of the tables and indexes that have rows for each provider.
func (d *database) size(b *testing.B) (all, ofProviders float64) {
	const query = `SELECT pg_database_size(current_database()),
		pg_total_relation_size('providers') + pg_total_relation_size('links') + pg_total_relation_size('hints')`
	testkit.Must(b, d.conn.QueryRow(b.Context(), query).Scan(&all, &ofProviders))
	return all, ofProviders
}
