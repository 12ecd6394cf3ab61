package store

import (
	"database/sql"
	"fmt"
	"slices"
	"strings"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/work"
	"example.com/sluice/internal/testkit"
)

// liveReads returns ended reads of one key, oldest first. Each has its own count of bytes.
func liveReads(key string, count int) (reads []work.Work) {
	for i := range count {
		w := newWork()
		w.ID = fmt.Sprintf("%s-%06d", key, i)
		w.Key = key
		w.Request.Kind = copywork.KindStat
		work.BeginLive(&w)
		work.EndLive(&w, copywork.Receipt{State: copywork.StateDone, Bytes: int64(i)}, epoch)
		reads = append(reads, w)
	}
	return reads
}

func holdsExactly(t *testing.T, s *Store, key string, want []work.Work) {
	t.Helper()
	got, err := s.WorkBefore(t.Context(), WorkQuery{Owners: Owners{Key: key}}, "", len(want)+1)
	testkit.Must(t, err)
	slices.Reverse(got)
	same := func(a, b work.Work) bool { return a.ID == b.ID && a.Receipt.Bytes == b.Receipt.Bytes }
	if !slices.EqualFunc(got, want, same) {
		t.Errorf("the key %s has %d works, which are not the %d that it should have", key, len(got), len(want))
	}
}

func liveReceiptsAreStoredOnce(t *testing.T, stores [2]*Store) {
	reads := liveReads("key", 100)
	testkit.Must(t, stores[0].AddLiveReceipts(t.Context(), reads[:70]))
	testkit.Must(t, stores[1].AddLiveReceipts(t.Context(), reads[50:]))
	holdsExactly(t, stores[1], "key", reads)

	offered, err := stores[0].WorkToOffer(t.Context(), "host", work.Live-1, 1)
	testkit.Must(t, err)
	unfinished, err := stores[0].WorkUnfinished(t.Context(), "")
	testkit.Must(t, err)
	due, err := stores[0].WorkDue(t.Context(), epoch, len(reads)+1)
	testkit.Must(t, err)
	if len(offered) != 0 || len(unfinished) != 0 || len(due) != len(reads) {
		t.Errorf("%d receipts are offered, %d unfinished and %d due", len(offered), len(unfinished), len(due))
	}
}

func trimmingKeepsAllElse(t *testing.T, stores [2]*Store) {
	durable := newWork()
	durable.ID = "a durable work that is older than them all"
	durable = add(t, stores[0], durable)
	reads := liveReads("key", 1200) // more than one transaction deletes
	others := liveReads("another", 20)
	testkit.Must(t, stores[0].AddLiveReceipts(t.Context(), slices.Concat(reads, others)))
	for _, s := range stores {
		testkit.Must(t, s.trimReceiptsOf(t.Context(), "key", 10))
		holdsExactly(t, s, "key", slices.Concat([]work.Work{durable}, reads[len(reads)-10:]))
	}
	holdsExactly(t, stores[0], "another", others)
	testkit.Must(t, stores[0].TrimLiveReceipts(t.Context(), 5, false))
	holdsExactly(t, stores[1], "another", others[len(others)-5:])
}

// Without the index, trimming would visit all of a key's durable receipts too.
func trimmingUsesItsIndex(t *testing.T, stores [2]*Store) {
	s := stores[0]
	testkit.Must(t, s.AddLiveReceipts(t.Context(), liveReads("key", 3000)))
	testkit.Must(t, s.change(t.Context(), `UPDATE work SET seq = 1 WHERE id NOT LIKE '%00'`))
	explain := `EXPLAIN QUERY PLAN `
	if _, isPostgres := s.engine.(*postgresEngine); isPostgres {
		explain = `EXPLAIN `
		testkit.Must(t, s.change(t.Context(), `ANALYZE work`)) // as the server does by itself
	}
	for statement, args := range map[string][]any{
		selectNewestToTrim: {"key", 10},
		selectOldestToTrim: {"key", "key-002000", 500},
		deleteTrimmed:      {"key", "key-002000"},
	} {
		var plan strings.Builder
		testkit.Must(t, s.query(t.Context(), func(rows *sql.Rows) error {
			names, _ := rows.Columns()
			var lastColumn string
			err := rows.Scan(slices.Repeat([]any{&lastColumn}, len(names))...)
			plan.WriteString(lastColumn + "\n")
			return err
		}, explain+statement, args...))
		if !strings.Contains(plan.String(), "work_live") {
			t.Errorf("the plan of %s is:\n%s", statement, &plan)
		}
	}
}

func BenchmarkLiveReceiptsOnSQLite(b *testing.B) { addBatches(b, openSQLite(b)) }

// addBatches stores batches of the size that a busy hub makes.
func addBatches(b *testing.B, s *Store) {
	for batch := 0; b.Loop(); batch++ {
		testkit.Must(b, s.AddLiveReceipts(b.Context(), liveReads(fmt.Sprintf("key-%06d", batch), 250)))
	}
}
