//go:build cluster

package replicas

import (
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/testkit/servers"
	"example.com/sluice/test/internal/rig"
)

// movableName stands for a DNS name: moving it redirects new connections, and leaves the existing ones where they are.
type movableName struct {
	address string
	target  atomic.Pointer[servers.Postgres]
}

func newMovableName(t *testing.T, first *servers.Postgres) *movableName {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	name := &movableName{address: listener.Addr().String()}
	name.target.Store(first)
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			go name.forward(near)
		}
	}()
	return name
}

func (n *movableName) forward(near net.Conn) {
	defer near.Close()
	far, err := net.Dial("tcp", n.target.Load().Address)
	if err != nil {
		return
	}
	go func() {
		defer far.Close()
		_, _ = io.Copy(far, near)
	}()
	_, _ = io.Copy(near, far)
}

// failover is a cluster whose database has a standby.
type failover struct {
	*fixture
	name         *movableName
	old, standby *servers.Postgres
}

func startFailover(t *testing.T, s3 *servers.S3) failover {
	f := failover{old: servers.StartPostgres(t)}
	f.name = newMovableName(t, f.old)
	f.fixture = start(t, rig.Engines{Postgres: f.name.address, S3: s3.Address}, "")
	f.standby = f.old.StartStandby(t)
	return f
}

// awaitListeners waits until every replica listens for notifications on the standby.
func (f failover) awaitListeners() {
	testkit.Eventually(f.t, "every replica listens on the new primary", func() bool {
		const listeners = `SELECT FROM pg_stat_activity WHERE query = 'LISTEN sluice'`
		return servers.Exec(f.t, f.standby.Address, f.Database, listeners) == int64(len(f.Replicas))
	})
}

func (f failover) writesReachTheStandby() {
	for i := range f.Replicas {
		id := f.want(f.do("PUT "+f.fileAt(i, "after"), strings.NewReader("after")), 200).header.Get("Sluice-Work")
		if servers.Exec(f.t, f.standby.Address, f.Database, `SELECT FROM work WHERE open = 0 AND id = '`+id+`'`) != 1 {
			f.t.Errorf("the work %q of replica %d is not on the new primary", id, i)
		}
	}
}

func TestReplicasFollowAFailover(t *testing.T) {
	t.Parallel()
	s3 := servers.StartS3(t)
	t.Run("TheOldPrimaryTurnsReadOnly", func(t *testing.T) {
		t.Parallel()
		f, content := startFailover(t, s3), testkit.NoiseString(1, 2*mib)
		resume := f.stage("staged", content)
		servers.Exec(t, f.old.Address, "postgres", `ALTER SYSTEM SET default_transaction_read_only = on`)
		servers.Exec(t, f.old.Address, "postgres", `SELECT pg_reload_conf()`)
		for _, replica := range f.Replicas {
			testkit.Eventually(t, "the replica says that it is unwell", func() bool {
				return f.do("GET "+replica.URL+"/healthz", nil).status == 503
			})
		}
		f.want(f.do("PUT "+f.fileAt(1, "refused"), strings.NewReader("refused")), 503, "hub_unreachable", "read-only")
		testkit.Eventually(t, "the standby has caught up", func() bool {
			const caughtUp = `SELECT FROM pg_stat_replication WHERE replay_lsn >= pg_current_wal_flush_lsn()`
			return servers.Exec(t, f.old.Address, "postgres", caughtUp) == 1
		})

		f.standby.Promote()
		f.name.target.Store(f.standby)
		id := resume()
		f.awaitListeners()
		f.awaitService()
		f.arrives(id, "staged", content)
		f.writesReachTheStandby()
	})
	t.Run("TheOldPrimaryStillTakesWrites", func(t *testing.T) {
		t.Parallel()
		f := startFailover(t, s3)
		f.standby.Promote()
		f.name.target.Store(f.standby)
		f.awaitListeners()
		f.awaitService()
		f.writesReachTheStandby()
	})
}

// In a rig's cluster, a provider links to one replica and the admin reaches the others.
func TestARevokedKeysCommandIsCanceledAcrossReplicas(t *testing.T) {
	t.Parallel()
	const test = "TestOnlyARevokedKeysCommandsAreCanceled"
	engines := rig.Engines{Postgres: servers.StartPostgres(t).Address, S3: servers.StartS3(t).Address}
	cmd := exec.Command("go", "test", "-count=1", "-v", "-run", "^"+test+"$", "./test/link")
	cmd.Dir, cmd.Env = rig.ModuleDir(), append(os.Environ(), engines.Env())
	if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS: "+test+" ") {
		t.Fatalf("%s did not pass: %v\n%s", test, err, out)
	}
}
