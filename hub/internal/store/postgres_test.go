//go:build cluster

package store

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/secret"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/testkit/servers"
)

// openTogether opens stores at one moment, as replicas that start together do.
func openTogether(t *testing.T, url string) (stores [2]*Store) {
	opened := race(t, stores, len(stores), nil, func(_ *Store, i int) (err error) {
		if stores[i], err = OpenPostgres(t.Context(), url); err == nil {
			t.Cleanup(func() { _ = stores[i].Close() })
		}
		return err
	})
	if opened != len(stores) {
		t.FailNow()
	}
	return stores
}

func TestPostgres(t *testing.T) {
	server := servers.StartPostgres(t)
	urlOf := func(database string) string { return servers.PostgresURL(server.Address, database) }
	t.Run("Conforms", func(t *testing.T) {
		conform(t, func(t *testing.T) [2]*Store { return openTogether(t, urlOf(servers.NewDatabase(t, server.Address))) })
	})
	t.Run("ABurstOfNewsArrivesWhole", func(t *testing.T) {
		aBurstOfNewsArrivesWhole(t, openTogether(t, urlOf(servers.NewDatabase(t, server.Address))))
	})
	t.Run("OneReplicaGetsALink", func(t *testing.T) {
		oneReplicaGetsALink(t, openTogether(t, urlOf(servers.NewDatabase(t, server.Address))))
	})
	t.Run("LiveReceiptsMoveBetweenEngines", func(t *testing.T) {
		liveReceiptsMoveBetweenEngines(t, openTogether(t, urlOf(servers.NewDatabase(t, server.Address)))[0])
	})
	t.Run("AnOlderReplicaCountsWhileItMayRun", func(t *testing.T) {
		anOlderReplicaCountsWhileItMayRun(t, openTogether(t, urlOf(servers.NewDatabase(t, server.Address)))[0])
	})
	t.Run("ALaterVersionIsRefused", func(t *testing.T) {
		database := servers.NewDatabase(t, server.Address)
		openTogether(t, urlOf(database))
		servers.Exec(t, server.Address, database, `INSERT INTO goose_db_version (version_id, is_applied) VALUES (999, true)`)
		if _, err := OpenPostgres(t.Context(), urlOf(database)); !errors.Is(err, copywork.Unsupported) {
			t.Errorf("got %v", err)
		}
	})
	t.Run("ACarelessServerStillCommitsDurably", func(t *testing.T) {
		database := servers.NewDatabase(t, server.Address)
		servers.Exec(t, server.Address, database, `ALTER DATABASE `+database+` SET synchronous_commit = off`)
		servers.Exec(
			t,
			server.Address,
			database,
			`ALTER DATABASE `+database+` SET default_transaction_isolation = 'repeatable read'`,
		)
		stores := openTogether(t, urlOf(database))
		if setting, err := column[string](t.Context(), stores[0], `SHOW synchronous_commit`); err != nil ||
			setting[0] != "on" {
			t.Errorf("synchronous_commit is %v: %v", setting, err)
		}
		aLimitOnLoadHolds(t, stores)
	})
	t.Run("AHubThatHangsLosesItsLocks", func(t *testing.T) {
		stores := openTogether(t, urlOf(servers.NewDatabase(t, server.Address)))
		hung, err := stores[0].engine.(*postgresEngine).pool.BeginTx(context.Background(), nil)
		testkit.Must(t, err)
		defer func() { _ = hung.Rollback() }()
		testkit.Must(
			t,
			lockOrder(t.Context(), transaction{writer: postgresTx{stores[0].engine.(*postgresEngine), hung}}, "host"),
		)
		testkit.Eventually(t, "work can be added", func() bool {
			_, err := stores[1].AddWork(t.Context(), newWork(), IdempotencyKey{}, admitAll)
			if err != nil && !errors.Is(err, ErrUnavailable) {
				t.Fatal(err)
			}
			return err == nil
		})
	})
	t.Run("AWrongPasswordIsNamedAndNotShown", func(t *testing.T) {
		_, err := OpenPostgres(t.Context(), strings.Replace(urlOf("postgres"), "hunter2", "hunter3", 1))
		if !errors.Is(err, copywork.PermissionDenied) || !strings.Contains(err.Error(), "password authentication failed") ||
			strings.Contains(err.Error(), "hunter") {
			t.Errorf("got %v", err)
		}
	})
	t.Run("ACrashLosesNothingAndNeedsNoRestart", func(t *testing.T) {
		s := openTogether(t, urlOf(servers.NewDatabase(t, server.Address)))[0]
		before := add(t, s, newWork())
		server.Crash()
		if _, err := s.AddWork(t.Context(), newWork(), IdempotencyKey{}, admitAll); !errors.Is(err, ErrUnavailable) {
			t.Errorf("while it is down: %v", err)
		}
		server.Start()
		testkit.Eventually(t, "the store answers", func() bool { return s.Ping(t.Context()) == nil })
		after := add(t, s, newWork())
		if works, err := s.WorkToOffer(t.Context(), "host", 0, 9); err != nil || len(works) != 2 || after.Seq <= before.Seq {
			t.Errorf("got %d works, and the places %d and %d: %v", len(works), before.Seq, after.Seq, err)
		}
	})
}

// The burst is many times what one notification holds, and has a line that none would.
func aBurstOfNewsArrivesWhole(t *testing.T, stores [2]*Store) {
	const n = 5000
	var listening, heard atomic.Int64
	testkit.Must(t, errors.Join(stores[0].Join(t.Context()), stores[1].Join(t.Context())))
	teller, hearer := stores[0].Peers(), stores[1].Peers()
	hearer.Subscribe(Revoked, func(string) { listening.Add(1) })
	hearer.Subscribe(WorkChanged, func(string) { heard.Add(1) })
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	for _, p := range []*Peers{teller, hearer} {
		running.Go(func() { p.Run(t.Context(), func(err error) { t.Error(err) }) })
	}
	testkit.Eventually(t, "it listens", func() bool { teller.Publish(Revoked, ""); return listening.Load() > 0 })
	for i := range n {
		if teller.Publish(WorkChanged, fmt.Sprintf("%026d", i)); i == n/2 {
			teller.Publish(Poked, strings.Repeat("x", maxPayload))
		}
	}
	testkit.Eventually(t, "all has been heard", func() bool { return heard.Load() == n })
}

func oneReplicaGetsALink(t *testing.T, stores [2]*Store) {
	ctx := t.Context()
	testkit.Must(t, errors.Join(stores[0].Join(ctx), stores[1].Join(ctx)))
	var seen Link
	for range 3 {
		won := race(t, stores, 10, ErrNotFound, func(s *Store, _ int) error {
			_, err := s.Peers().Attach(ctx, Link{Provider: "host", ID: secret.NewID(), Version: seen.Version})
			return err
		})
		_, lateErr := stores[0].Peers().Detach(ctx, "host", seen.ID)
		now, err := stores[1].Peers().Link(ctx, "host")
		if won != 1 || err != nil || !errors.Is(lateErr, ErrNotFound) || now.Replica == "" {
			t.Fatalf("%d links won, the end of the old one gave %v, and the store has %+v: %v", won, lateErr, now, err)
		}
		seen = now
	}
}

// liveReceiptsMoveBetweenEngines takes the steps of migrate, and then those of a replica's backup.
func liveReceiptsMoveBetweenEngines(t *testing.T, postgres *Store) {
	single := openSQLite(t)
	reads := liveReads("key", 3)
	testkit.Must(t, single.AddLiveReceipts(t.Context(), reads))
	testkit.Must(t, postgres.Import(t.Context(), single))
	path := filepath.Join(t.TempDir(), "backup.db")
	testkit.Must(t, postgres.Snapshot(t.Context(), path))
	backup, err := Open(t.Context(), path)
	testkit.Must(t, err)
	defer backup.Close()
	holdsExactly(t, backup, "key", reads)
	// They are still known to be live receipts.
	testkit.Must(t, backup.trimReceiptsOf(t.Context(), "key", 1))
	holdsExactly(t, backup, "key", reads[2:])
}

func anOlderReplicaCountsWhileItMayRun(t *testing.T, s *Store) {
	testkit.Must(t, s.Join(t.Context()))
	counts := func(want int, when string) {
		t.Helper()
		if got, err := s.peers.OlderReplicas(t.Context(), FormatOptions); got != want || err != nil {
			t.Errorf("%s, %d older replicas count: %v", when, got, err)
		}
	}
	s.peers.since = s.peers.since.Add(-Poll)
	counts(0, "at first")
	// The first release names no columns.
	testkit.Must(t, s.change(t.Context(), `INSERT INTO replicas VALUES ('old', now() + interval '1 hour')`))
	counts(1, "while its lease lasts")
	testkit.Must(t, s.change(t.Context(), `UPDATE replicas SET expires = now() WHERE id = 'old'`))
	counts(0, "after its lease")
	s.peers.since = time.Time{}
	counts(1, "after an outage of the database")
}

func BenchmarkLiveReceiptsOnPostgres(b *testing.B) {
	server := servers.StartPostgres(b)
	s, err := OpenPostgres(b.Context(), servers.PostgresURL(server.Address, servers.NewDatabase(b, server.Address)))
	testkit.Must(b, err)
	defer s.Close()
	addBatches(b, s)
}

func BenchmarkAuditOnPostgres(b *testing.B) {
	server := servers.StartPostgres(b)
	s, err := OpenPostgres(b.Context(), servers.PostgresURL(server.Address, servers.NewDatabase(b, server.Address)))
	testkit.Must(b, err)
	defer s.Close()
	run := func(statement string) {
		_, err := s.engine.(*postgresEngine).pool.ExecContext(b.Context(), statement)
		testkit.Must(b, err)
	}
	// The queries must be quick both before and after the server has gathered statistics.
	run(`ALTER TABLE audit SET (autovacuum_enabled = false)`)
	addAMillionRecords(b, s)
	timeAuditQueries(b, s, "unanalyzed-")
	run(`ANALYZE audit`)
	timeAuditQueries(b, s, "")
}
