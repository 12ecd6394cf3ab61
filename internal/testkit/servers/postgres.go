package servers

import (
	"crypto/rand"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"

	"example.com/sluice/internal/testkit"
)

// PostgresPassword needs escaping in a URL, and is easy to find in a log.
const PostgresPassword = "hunter2/of@postgres"

// Postgres is a PostgreSQL server.
type Postgres struct {
	daemon
	// Address is its HOST:PORT.
	Address   string
	bin, port string
}

// StartPostgres starts a server that lasts as long as the test.
func StartPostgres(t testing.TB) *Postgres {
	t.Helper()
	p := &Postgres{daemon: daemon{t: t, dir: testkit.TempDir(t)}, bin: postgresPrograms(t), port: testkit.FreePort(t)}
	p.Address = "127.0.0.1:" + p.port
	testkit.WriteFile(t, filepath.Join(p.dir, "password"), PostgresPassword)
	if os.Geteuid() == 0 {
		testkit.Must(t, os.Chown(p.dir, nobody, nobody))
	}
	if out, err := p.command("initdb", "-D", "data", "-U", "sluice", "--pwfile", "password", "-A", "scram-sha-256", "-E",
		"UTF8", "--locale", "C", "--no-sync").
		CombinedOutput(); err != nil {
		t.Fatalf("initdb: %v\n%s", err, out)
	}
	t.Cleanup(p.Crash)
	p.Start()
	return p
}

// postgresPrograms returns the folder of initdb, which Debian keeps off the PATH.
func postgresPrograms(t testing.TB) string {
	if found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); found != nil {
		return filepath.Dir(found[len(found)-1])
	}
	return filepath.Dir(testkit.NeedProgram(t, "initdb"))
}

const nobody = 65534

// command runs as nobody under root, whom PostgreSQL refuses.
func (p *Postgres) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(p.bin, program), args...)
	cmd.Dir = p.dir
	if os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	return cmd
}

// Start starts the server again after Crash.
func (p *Postgres) Start() {
	p.t.Helper()
	// A dozen clusters may run at once, and each of their replicas takes up to 18 connections.
	cmd := p.command(
		"postgres",
		"-D",
		"data",
		"-p",
		p.port,
		"-c",
		"listen_addresses=127.0.0.1",
		"-c",
		"unix_socket_directories=",
		"-c",
		"max_connections=1000",
	)
	p.start(cmd, func() bool {
		conn, err := pgx.Connect(p.t.Context(), PostgresURL(p.Address, "postgres"))
		return err == nil && conn.Close(p.t.Context()) == nil
	})
}

// PID returns the id of the server's main process.
func (p *Postgres) PID() int { return p.cmd.Process.Pid }

// Crash stops the server at once. It will have to recover from its log.
func (p *Postgres) Crash() { p.stop(syscall.SIGQUIT) }

// PostgresURL returns the URL of a database, on the server or on a proxy of it.
func PostgresURL(address, database string) string {
	return (&url.URL{Scheme: "postgres", User: url.UserPassword("sluice", PostgresPassword), Host: address, Path: database,
		RawQuery: "sslmode=disable"}).String()
}

// NewDatabase makes an empty database on the server at an address, and returns its name. Its locale sorts as people
// do and not by bytes, like that of most real ones.
func NewDatabase(t testing.TB, address string) string {
	t.Helper()
	name := "hub_" + strings.ToLower(rand.Text())
	Exec(t, address, "postgres", "CREATE DATABASE "+name+" TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en-US'")
	return name
}

// Exec runs a statement in a database, and returns the number of its rows.
func Exec(t testing.TB, address, database, statement string) int64 {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), PostgresURL(address, database))
	testkit.Must(t, err)
	defer conn.Close(t.Context())
	tag, err := conn.Exec(t.Context(), statement)
	testkit.Must(t, err)
	return tag.RowsAffected()
}
