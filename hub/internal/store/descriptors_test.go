package store

import (
	"syscall"
	"testing"

	"example.com/sluice/internal/testkit"
)

// The limit is the whole process's, so this test must not be parallel.
func TestSQLiteNeedsNoFurtherDescriptor(t *testing.T) {
	s := openSQLite(t)
	var before syscall.Rlimit
	testkit.Must(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &before))
	testkit.Must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 0, Max: before.Max}))
	defer func() { testkit.Must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &before)) }()

	add(t, s, newWork())
	// Each snapshot keeps one connection of the pool busy.
	for range s.engine.(*sqliteEngine).readers.Stats().MaxOpenConnections {
		snapshot, err := s.snapshot(t.Context())
		testkit.Must(t, err)
		defer func() { _ = snapshot.Rollback() }()
		testkit.Must(t, snapshot.QueryRowContext(t.Context(), `SELECT id FROM work`).Scan(new(string)))
	}
}
