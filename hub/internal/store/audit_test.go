package store

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/audit"
	"example.com/sluice/hub/internal/work"
	"example.com/sluice/internal/secret"
	"example.com/sluice/internal/testkit"
)

// readOf returns the record of a read.
func readOf(key string, kind copywork.Kind, path string) *audit.Record {
	w := newWork()
	w.Key = key
	w.Request.Kind = kind
	w.Request.Path, _ = copywork.ParsePath(path)
	return audit.WorkEnded(w)
}

// allAudit returns the ids of all records that a query chooses, by pages of the given size.
func allAudit(t *testing.T, s *Store, q AuditQuery, pageSize int) (ids []string) {
	t.Helper()
	for before, more := "", true; more; {
		var rows []AuditRow
		var err error
		rows, more, err = s.AuditBefore(t.Context(), q, before, pageSize)
		testkit.Must(t, err)
		for _, row := range rows {
			ids = append(ids, row.ID)
			before = row.ID
		}
	}
	return ids
}

// A query by path merges several ranges of an index. Whatever the size of its pages, it must give each record once.
func auditPagesLoseNothing(t *testing.T, stores [2]*Store) {
	random := rand.New(rand.NewPCG(1, 2))
	paths := []string{"/", "/a", "/a/b", "/a/b/c", "/a/b/\xff", "/a/bb", "/a b", "/a/" + strings.Repeat("long/", 700)}
	pick := func() copywork.Path {
		path, _ := copywork.ParsePath(paths[random.IntN(len(paths))])
		return path
	}
	var records []*audit.Record
	var moves []copywork.Request
	for range 120 {
		w := newWork()
		w.Request = copywork.Request{Kind: copywork.KindMove, Path: pick(), To: pick()}
		moves = append(moves, w.Request)
		records = append(records, audit.WorkEnded(w))
	}
	for range 2 { // A batch is repeated if the answer to its commit was lost.
		testkit.Must(t, stores[0].AddAuditBatch(t.Context(), records))
	}
	for _, text := range paths {
		path, _ := copywork.ParsePath(text)
		overlaps := func(other copywork.Path) bool { return other.Contains(path) || path.Contains(other) }
		var want []string
		for i, move := range slices.Backward(moves) {
			if overlaps(move.Path) || overlaps(move.To) {
				want = append(want, records[i].ID)
			}
		}
		for _, pageSize := range []int{7, 1000} {
			if got := allAudit(t, stores[1], AuditQuery{Path: &path}, pageSize); !slices.Equal(got, want) {
				t.Errorf("pages of %d give %d records for %.20q, want %d", pageSize, len(got), text, len(want))
			}
		}
	}
	if got := allAudit(t, stores[1], AuditQuery{Key: "key"}, 7); len(got) != len(records) {
		t.Errorf("the key has %d records, want %d", len(got), len(records))
	}
}

func oldAuditRecordsAreDeleted(t *testing.T, stores [2]*Store) {
	var records []*audit.Record
	for range 600 { // They take more than one batch to delete.
		old := readOf("key", copywork.KindOut, "/old")
		old.ID = audit.FirstID(time.Now().Add(-2*time.Hour)) + secret.NewID()
		records = append(records, old)
	}
	recent := readOf("key", copywork.KindOut, "/recent")
	testkit.Must(t, stores[0].AddAuditBatch(t.Context(), append(records, recent)))
	testkit.Must(t, stores[1].TrimAudit(t.Context(), AuditRetention{Age: time.Hour, Count: 1000}, true))
	if left := allAudit(t, stores[0], AuditQuery{}, 1000); !slices.Equal(left, []string{recent.ID}) {
		t.Errorf("%d records are left, want only the recent one", len(left))
	}

	// A lower count also applies to a key that has done nothing since the last trim.
	newest := readOf("key", copywork.KindOut, "/newest")
	testkit.Must(t, stores[0].AddAuditBatch(t.Context(), []*audit.Record{newest}))
	for _, count := range []int{1000, 1} {
		testkit.Must(t, stores[0].TrimAudit(t.Context(), AuditRetention{Age: time.Hour, Count: count}, true))
	}
	if left := allAudit(t, stores[1], AuditQuery{}, 1000); !slices.Equal(left, []string{newest.ID}) {
		t.Errorf("%d records are left, want only the newest", len(left))
	}
}

func aRecordSharesTheFateOfItsChange(t *testing.T, stores [2]*Store) {
	var logged []string
	stores[0].OnAudit(func(r *audit.Record) { logged = append(logged, r.Event.String()) })
	w := add(t, stores[0], newWork())
	end := func(outcome error) error {
		_, err := stores[0].ChangeWork(t.Context(), w.ID, func(w *work.Work) error {
			w.Ended = epoch
			return outcome
		})
		return err
	}
	if err := end(errRefused); !errors.Is(err, errRefused) {
		t.Fatal(err)
	}
	rename := func(from, to string) {
		testkit.Must(t, stores[0].change(t.Context(), `ALTER TABLE `+from+` RENAME TO `+to))
	}
	rename("audit", "gone")
	if end(nil) == nil {
		t.Error("the work has ended without its record")
	}
	rename("gone", "audit")
	testkit.Must(t, end(nil))
	testkit.Must(t, end(nil))
	if stored := allAudit(t, stores[1], AuditQuery{}, 10); len(stored) != 1 || len(logged) != 1 {
		t.Errorf("the store has the records %q, and the log %q; want one in each", stored, logged)
	}
}

func noKeyEscapesACascade(t *testing.T, stores [2]*Store) {
	root, _, err := stores[0].Keys().Issue(t.Context(), Key{Allow: []string{"admin"}}, IdempotencyKey{}, described)
	testkit.Must(t, err)
	race(t, stores, 20, ErrCreatorRevoked, func(s *Store, i int) (err error) {
		if i == 10 {
			_, err = s.RevokeKeys(t.Context(), Owners{Key: root.ID, Descendants: true}, epoch, described)
		} else {
			_, _, err = s.Keys().Issue(t.Context(), Key{Creator: root.ID}, IdempotencyKey{}, described)
		}
		return err
	})
	_, _, err = stores[1].Keys().Issue(t.Context(), Key{Creator: root.ID}, IdempotencyKey{}, described)
	if !errors.Is(err, ErrCreatorRevoked) {
		t.Errorf("a revoked key makes another: %v", err)
	}
	keys, err := stores[1].KeysAfter(t.Context(), Owners{}, "", 100)
	testkit.Must(t, err)
	if slices.ContainsFunc(keys, func(key Key) bool { return key.Revoked.IsZero() }) {
		t.Error("a key has escaped")
	}
}

func onlyIdleExchangedKeysAreForgotten(t *testing.T, stores [2]*Store) {
	issue := func(subject string, expires time.Time) string {
		key := Key{Credential: Credential{Expires: expires}, Subject: subject}
		key, _, err := stores[0].Keys().Issue(t.Context(), key, IdempotencyKey{}, described)
		testkit.Must(t, err)
		return key.ID
	}
	lastWeek := epoch.AddDate(0, 0, -7)
	busy := newWork()
	busy.Key = issue("job", lastWeek)
	add(t, stores[0], busy)
	forgotten := map[string]bool{
		issue("job", lastWeek): true,
		issue("job", epoch):    false,
		issue("", lastWeek):    false,
		busy.Key:               false,
	}
	testkit.Must(t, stores[1].ForgetExchangedKeys(t.Context(), epoch))
	for id, want := range forgotten {
		if _, err := stores[1].Keys().Get(t.Context(), id); errors.Is(err, ErrNotFound) != want {
			t.Errorf("looking for a key gives %v; want it forgotten: %t", err, want)
		}
	}
}

func BenchmarkAuditOnSQLite(b *testing.B) {
	s := openSQLite(b)
	addAMillionRecords(b, s)
	timeAuditQueries(b, s, "")
}

// addAMillionRecords adds records of which one key has made nearly all. The rare ones are the oldest.
func addAMillionRecords(b *testing.B, s *Store) {
	const records, batch = 1_000_000, 2000
	pending := []*audit.Record{
		readOf("rare", copywork.KindOut, "/work/pay"),
		readOf("busy", copywork.KindOut, "/work/pay"),
	}
	for i := range records {
		path := fmt.Sprintf("/work/dir-%d/file-%d", i%1000, i%50_000)
		pending = append(pending, readOf("busy", []copywork.Kind{copywork.KindStat, copywork.KindOut}[i%2], path))
		if len(pending) >= batch {
			testkit.Must(b, s.AddAuditBatch(b.Context(), pending))
			pending = nil
		}
	}
}

// timeAuditQueries reports how long the first page of some queries takes, in metrics whose names start with prefix.
func timeAuditQueries(b *testing.B, s *Store, prefix string) {
	at := func(text string) *copywork.Path {
		path, _ := copywork.ParsePath(text)
		return &path
	}
	timed := func(name string, do func()) {
		began := time.Now()
		do()
		b.ReportMetric(float64(time.Since(began).Microseconds())/1000, prefix+name+"-ms")
	}
	for name, q := range map[string]AuditQuery{
		"rare-path":               {Path: at("/work/pay")},
		"directory":               {Path: at("/work/dir-7")},
		"every-path":              {Path: at("/work")},
		"rare-key":                {Key: "rare"},
		"busy-key":                {Key: "busy"},
		"busy-key-and-rare-path":  {Key: "busy", Path: at("/work/pay")},
		"rare-key-and-every-path": {Key: "rare", Path: at("/work")},
	} {
		timed(name, func() {
			if rows, _, err := s.AuditBefore(b.Context(), q, "", 500); err != nil || len(rows) == 0 {
				b.Fatalf("%s gives %d records: %v", name, len(rows), err)
			}
		})
	}
	timed("usage", func() { testkit.Must(b, s.EachUsage(b.Context(), AuditQuery{}, func(UsageRow) {})) })
	b.ReportMetric(0, "ns/op")
}
