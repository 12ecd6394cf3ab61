package store

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/work"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/testkit"
)

func openSQLite(t testing.TB) *Store {
	s, err := Open(t.Context(), filepath.Join(t.TempDir(), "hub.db"))
	testkit.Must(t, err)
	t.Cleanup(func() { testkit.Must(t, s.Close()) })
	return s
}

func TestSQLiteConforms(t *testing.T) {
	conform(t, func(t *testing.T) [2]*Store {
		s := openSQLite(t)
		return [2]*Store{s, s}
	})
}

type step func(context.Context, transaction) error

// inOneGroup runs each step as a transaction, in order, each while the next is waiting.
// It returns their errors, and the ids of the keys that they left.
func inOneGroup(t *testing.T, s *Store, steps ...step) (errs []error, ids []string) {
	errs = make([]error, len(steps))
	var members sync.WaitGroup
	var start func(int)
	start = func(i int) {
		members.Go(func() {
			defer func() {
				if recover() != nil {
					errs[i] = errPanicked
				}
			}()
			errs[i] = s.transact(t.Context(), func(ctx context.Context, tx transaction) error {
				if visible, _ := column[string](ctx, s, `SELECT id FROM keys`); visible != nil {
					t.Errorf("%v were committed before step %d", visible, i)
				}
				if i+1 < len(steps) {
					start(i + 1)
					testkit.Eventually(t, "the next is waiting", func() bool { return s.engine.(*sqliteEngine).waiting.Load() == 1 })
				}
				return steps[i](ctx, tx)
			})
		})
	}
	start(0)
	members.Wait()
	ids, err := column[string](t.Context(), s, `SELECT id FROM keys ORDER BY id`)
	testkit.Must(t, err)
	return errs, ids
}

func inserting(id string, then error) step {
	return func(ctx context.Context, tx transaction) error {
		return errors.Join(tx.exec(ctx, `INSERT INTO keys (id, record) VALUES (?, '{}')`, id), then)
	}
}

func TestAGroupSharesOneCommitAndDropsOnlyItsFailures(t *testing.T) {
	panicking := func(ctx context.Context, tx transaction) error { panic(inserting("panic", nil)(ctx, tx) == nil) }
	errs, ids := inOneGroup(
		t,
		openSQLite(t),
		inserting(
			"first",
			errRefused,
		),
		inserting("a", nil),
		inserting("later", errRefused),
		panicking,
		inserting("a", nil),
		inserting("b", nil),
	)
	for i, want := range []error{errRefused, nil, errRefused, errPanicked, copywork.Internal, nil} {
		if !errors.Is(errs[i], want) {
			t.Errorf("step %d: got %v, want %v", i, errs[i], want)
		}
	}
	if !slices.Equal(ids, []string{"a", "b"}) {
		t.Errorf("the group left %v", ids)
	}
}

// SQLite rolls a whole transaction back after some errors, such as a full disk.
func TestNobodyIsToldOfACommitThatWasLost(t *testing.T) {
	s := openSQLite(t)
	unchanged := func(context.Context, transaction) error { return ErrUnchanged }
	fatal := func(ctx context.Context, tx transaction) error {
		return tx.exec(ctx, `INSERT OR ROLLBACK INTO keys (id, record) VALUES ('a', '{}')`)
	}
	errs, ids := inOneGroup(t, s, inserting("a", nil), unchanged, fatal, inserting("b", nil))
	if slices.Contains(errs[:3], nil) || errs[3] != nil || !slices.Equal(ids, []string{"b"}) {
		t.Errorf("the steps ended with %v, and left %v", errs, ids)
	}
}

// BenchmarkSmallCopy makes the transitions of a 4 KiB copy in, 16 at a time on each core.
func BenchmarkSmallCopy(b *testing.B) {
	s, content := openSQLite(b), blob.Inline(copywork.Shape{}, []byte(testkit.NoiseString(1, 4<<10)))
	b.SetParallelism(16)
	b.RunParallel(func(pb *testing.PB) {
		for pb.Next() {
			w := newWork()
			w.Blob = content
			_, addErr := s.AddWork(b.Context(), w, IdempotencyKey{}, admitAll)
			_, acceptErr := s.ChangeWork(b.Context(), w.ID, func(w *work.Work) error { w.Accepted = true; return nil })
			_, endErr := s.ChangeWork(b.Context(), w.ID, func(w *work.Work) error { w.Blob, w.Ended = nil, epoch; return nil })
			if err := errors.Join(addErr, acceptErr, endErr); err != nil {
				b.Error(err)
			}
		}
	})
}
