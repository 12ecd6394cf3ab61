package queue

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
)

func TestRetiredWorkTakesBoundedSpace(t *testing.T) {
	path := filepath.Join(t.TempDir(), "queue.db")
	q := openQueue(t, path)
	q.db.NoSync = true
	const works, bound = 100, 80 << 20
	report := []byte(strconv.Quote(strings.Repeat("x", 1<<20)))
	id := func(i int) string { return fmt.Sprintf("%03d", i) }
	now := time.Now()
	for i := range works {
		testkit.Must(t, q.Retire(id(i), report, now.Add(time.Hour+time.Duration(i)*time.Second)))
		testkit.Must(t, q.Expire(now))
	}
	info, err := os.Stat(path)
	testkit.Must(t, err)
	if info.Size() > bound {
		t.Errorf("the file has %d bytes", info.Size())
	}
	if _, err := q.Get(id(works - 20)); err != nil {
		t.Errorf("a recent work: %v", err)
	}
}

func TestAQueueThatHasLostItsFileOpensItAgain(t *testing.T) {
	q := openQueue(t, filepath.Join(t.TempDir(), "queue.db"))
	testkit.Must(t, q.Add(copywork.Work{ID: "w"}, nil))
	testkit.Must(t, q.db.Close())
	if _, err := q.Get("w"); err != nil {
		t.Error(err)
	}
	testkit.Must(t, q.Close())
	if _, err := q.Get("w"); err == nil || errors.Is(err, ErrUnknown) {
		t.Errorf("after Close: %v", err)
	}
}
