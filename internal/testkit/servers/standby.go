package servers

import (
	"os"
	"testing"

	"example.com/sluice/internal/testkit"
)

// StartStandby starts a streaming standby of p that lasts as long as the test.
func (p *Postgres) StartStandby(t testing.TB) *Postgres {
	t.Helper()
	standby := &Postgres{daemon: daemon{t: t, dir: testkit.TempDir(t)}, bin: p.bin, port: testkit.FreePort(t)}
	standby.Address = "127.0.0.1:" + standby.port
	if os.Geteuid() == 0 {
		testkit.Must(t, os.Chown(standby.dir, nobody, nobody))
	}
	backup := standby.command("pg_basebackup", "--pgdata", "data", "--dbname", PostgresURL(p.Address, "postgres"),
		"--write-recovery-conf", "--checkpoint", "fast", "--no-sync")
	if out, err := backup.CombinedOutput(); err != nil {
		t.Fatalf("pg_basebackup: %v\n%s", err, out)
	}
	t.Cleanup(standby.Crash)
	standby.Start()
	return standby
}

// Promote makes a standby a primary, and waits until it takes writes.
func (p *Postgres) Promote() {
	p.t.Helper()
	if Exec(p.t, p.Address, "postgres", `SELECT WHERE pg_promote()`) != 1 {
		p.t.Fatal("the standby was not promoted in time")
	}
}
