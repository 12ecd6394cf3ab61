package queue

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"testing"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
)

func openQueue(t *testing.T, path string) *Queue {
	t.Helper()
	q, err := Open(path)
	testkit.Must(t, err)
	t.Cleanup(func() { _ = q.Close() })
	return q
}

func TestRetiredWorkIsRefusedUntilItExpires(t *testing.T) {
	q := openQueue(t, filepath.Join(t.TempDir(), "queue.db"))
	work, until := copywork.Work{ID: "w"}, time.Unix(1000, 0)
	testkit.Must(t, q.Add(work, []byte("input")))
	testkit.Must(t, q.Retire(work.ID, []byte(`"done"`), until))
	testkit.Must(t, q.Expire(until.Add(-time.Second)))
	if err := q.Add(work, nil); !errors.Is(err, copywork.Conflict) {
		t.Errorf("a replay: %v", err)
	}
	if r, err := q.Get(work.ID); err != nil || string(r.Report) != `"done"` {
		t.Errorf("got %+v, %v", r, err)
	}
	testkit.Must(t, q.Expire(until.Add(time.Second)))
	if _, err := q.Get(work.ID); !errors.Is(err, ErrUnknown) {
		t.Errorf("after its time: %v", err)
	}
}

// Whichever page is damaged, the queue must open either whole or as a new queue. If it kept its old id while some
// work was missing, that work could run twice.
func TestDamageToAnyPage(t *testing.T) {
	dir := t.TempDir()
	original := openQueue(t, filepath.Join(dir, "original"))
	for i := range 30 {
		testkit.Must(t, original.Add(copywork.Work{ID: fmt.Sprint("work-", i), Sandbox: "box"}, []byte("input")))
	}
	want, err := original.Unretired()
	testkit.Must(t, err)
	whole, page := testkit.ReadFile(t, filepath.Join(dir, "original")), os.Getpagesize()

	setAside := 0
	for at := 0; at < len(whole); at += page {
		flip := func(i int) string { return whole[:at+i] + string([]byte{whole[at+i] ^ 1}) + whole[at+i+1:] }
		for kind, damaged := range map[string]string{
			"id": flip(1), "count": flip(10), "length": flip(12),
			"great length": flip(15), "first": flip(16), "far first": flip(18),
			"zeroed": whole[:at] + string(make([]byte, page)) + whole[at+page:],
			"noise":  whole[:at] + testkit.NoiseString(1, page) + whole[at+page:],
			"cut":    whole[:at],
		} {
			path := filepath.Join(dir, fmt.Sprint(kind, at))
			testkit.WriteFile(t, path, damaged)
			q := openQueue(t, path)
			got, err := q.Unretired()
			testkit.Must(t, err)
			switch {
			case q.SetAside() != "" && q.ID() != original.ID() && len(got) == 0:
				setAside++
			case q.ID() != original.ID() || !reflect.DeepEqual(got, want):
				t.Errorf("%s at %d: the queue has %d of %d works under its old id", kind, at, len(got), len(want))
			}
			testkit.Must(t, q.Add(copywork.Work{ID: "new"}, nil))
		}
	}
	if setAside == 0 {
		t.Error("no damage was noticed")
	}
}
