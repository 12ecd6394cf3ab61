package spool_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/spool"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/hub/internal/work"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/secret"
	"example.com/sluice/internal/testkit"
)

const quota = 32 << 20

// site is one spool under test. It plays the broker's part.
type site struct {
	*testing.T
	db *store.Store
	// here and there are the spool as two replicas see it, or the one directory twice.
	here, there spool.Spool
	// stored returns how many files or objects there are, and damage spoils text in them.
	stored func() int
	damage func(text string)
}

// conform runs what every spool must do.
func conform(t *testing.T, open func(*testing.T) site) {
	for name, test := range map[string]func(site){
		"HoldAdmitsOneWriter":                   holdAdmitsOneWriter,
		"OneOfManyRivalsWins":                   oneOfManyRivalsWins,
		"RivalWaitsUntilTheWriterHasStayedAway": rivalWaitsUntilTheWriterHasStayedAway,
		"ReaderFollowsTheWriter":                readerFollowsTheWriter,
		"ResumeKeepsAllThatArrived":             resumeKeepsAllThatArrived,
		"ReaderOpensWhileTheWriterResumes":      readerOpensWhileTheWriterResumes,
		"ReaderIsCutOffByANewGeneration":        readerIsCutOffByANewGeneration,
		"OnlyASealEndsABlob":                    onlyASealEndsABlob,
		"DamageIsNeverDelivered":                damageIsNeverDelivered,
		"LimitsHold":                            limitsHold,
		"RemovalEndsEveryone":                   removalEndsEveryone,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(open(t))
		})
	}
}

// newBlob stores a copy in by a key, and returns its id.
func (s site) newBlob(key string) string {
	w := work.Work{Work: copywork.Work{ID: secret.NewID(), Request: copywork.Request{Kind: copywork.KindIn}}, Key: key}
	s.here.Add(w)
	_, err := s.db.AddWork(s.Context(), w, store.IdempotencyKey{}, func(store.Load) error { return nil })
	testkit.Must(s, err)
	return w.ID
}

func (s site) change(id string, edit func(*work.Work)) {
	w, err := s.db.ChangeWork(s.Context(), id, func(w *work.Work) error { edit(w); return nil })
	testkit.Must(s, errors.Join(err, s.here.Reconcile(w)))
}

func (s site) remove(id string) {
	s.change(id, func(w *work.Work) { w.Blob, w.Ended = nil, time.Now() })
}

// seal seals a blob as it stands.
func (s site) seal(id string) {
	status, err := s.there.Status(s.Context(), id)
	testkit.Must(s, err)
	seal := blob.Seal{Generation: status.Generation, Size: status.Size}
	_, err = s.here.Freeze(s.Context(), id, seal, true)
	testkit.Must(s, err)
	s.change(id, func(w *work.Work) { w.Blob = &blob.Sealed{Seal: seal} })
}

var errTooLarge = errors.New("too large")

func asking(writer string, attempt, try uint32) spool.Begin {
	return spool.Begin{
		Head:     spool.Head{Hold: blob.Hold{Writer: writer, Attempt: attempt, Try: try}},
		Limit:    1 << 30,
		TooLarge: errTooLarge,
	}
}

func write(w spool.Writer, data string) error { return errors.Join(w.Append([]byte(data)), w.Flush()) }

// writing takes the hold, and writes each piece by itself.
func (s site) writing(on spool.Spool, id string, begin spool.Begin, pieces ...string) spool.Writer {
	s.Helper()
	w, err := on.Begin(s.Context(), id, begin)
	testkit.Must(s, err)
	s.Cleanup(w.End)
	for _, piece := range pieces {
		testkit.Must(s, write(w, piece))
	}
	return w
}

func (s site) reading(id string, offset int64) *spool.Reader {
	s.Helper()
	r, err := s.there.Read(s.Context(), id, "", offset)
	testkit.Must(s, err)
	s.Cleanup(r.Close)
	return r
}

// drain returns what a reader gives, and the error if that is not the end.
func (s site) drain(r *spool.Reader) (string, error) {
	ctx, cancel := context.WithTimeout(s.Context(), testkit.Patience)
	defer cancel()
	var all strings.Builder
	for {
		data, err := r.Next(ctx)
		if errors.Is(err, io.EOF) {
			return all.String(), nil
		} else if err != nil {
			return all.String(), err
		}
		all.Write(data)
	}
}

func (s site) wantSealed(id, want string) {
	s.Helper()
	s.seal(id)
	if got, err := s.drain(s.reading(id, 0)); err != nil || got != want {
		s.Errorf("the blob is %.40q of %d bytes, want %.40q of %d: %v", got, len(got), want, len(want), err)
	}
}

func holdAdmitsOneWriter(s site) {
	elsewhere := asking("a", 2, 3)
	elsewhere.Offset = new(int64(1))
	for name, c := range map[string]struct {
		rival   spool.Begin
		refusal error
		want    string
	}{
		"another writer":       {asking("b", 9, 9), blob.ErrHeld, "first,late"},
		"the same hold":        {asking("a", 2, 2), blob.ErrHeld, "first,late"},
		"an earlier try":       {asking("a", 2, 1), blob.ErrHeld, "first,late"},
		"an earlier attempt":   {asking("a", 1, 9), blob.ErrStale, "first,late"},
		"at the wrong offset":  {elsewhere, spool.OffsetError{Have: 6}, "first,late"},
		"a later try goes on":  {asking("a", 2, 3), nil, "first,rival"},
		"a later attempt anew": {asking("a", 3, 1), nil, "rival"},
	} {
		id := s.newBlob("key")
		first := s.writing(s.here, id, asking("a", 2, 2), "first,")
		rival, err := s.there.Begin(s.Context(), id, c.rival)
		if !errors.Is(err, c.refusal) {
			s.Fatalf("%s: the rival got %v", name, err)
		}
		evicted := err == nil
		if err := write(first, "late"); (err != nil) != evicted || (first.Context().Err() != nil) != evicted {
			s.Errorf("%s: the first writer got %v", name, err)
		}
		if first.End(); evicted {
			testkit.Must(s, write(rival, "rival"))
			rival.End()
		}
		s.wantSealed(id, c.want)
	}
}

func oneOfManyRivalsWins(s site) {
	id := s.newBlob("key")
	var winners atomic.Int64
	var rivals sync.WaitGroup
	for i := range 16 {
		rivals.Go(func() {
			w, err := []spool.Spool{s.here, s.there}[i%2].Begin(s.Context(), id, asking(secret.NewID(), 0, 1))
			if err == nil {
				winners.Add(1)
				s.Cleanup(w.End)
			} else if !errors.Is(err, blob.ErrHeld) {
				s.Error(err)
			}
		})
	}
	if rivals.Wait(); winners.Load() != 1 {
		s.Errorf("%d writers got the hold", winners.Load())
	}
}

func rivalWaitsUntilTheWriterHasStayedAway(s site) {
	id := s.newBlob("key")
	first := s.writing(s.here, id, asking("a", 0, 1), "first")
	left := time.Now()
	first.End()
	var rival spool.Writer
	testkit.Eventually(s, "the rival has the hold", func() bool {
		var err error
		if rival, err = s.there.Begin(s.Context(), id, asking("b", 0, 1)); !errors.Is(err, blob.ErrHeld) {
			testkit.Must(s, err)
		}
		return err == nil
	})
	defer rival.End()
	if waited := time.Since(left); waited < time.Second {
		s.Errorf("the rival got in between two requests, after %s", waited)
	}
	testkit.Must(s, write(rival, "rival"))
	s.wantSealed(id, "rival")
}

func readerFollowsTheWriter(s site) {
	id, bulk := s.newBlob("key"), testkit.NoiseString(1, 21<<20)
	begin := asking("a", 0, 1)
	flowed := make(chan struct{})
	begin.OnFlow = func() { close(flowed) }
	w, r := s.writing(s.here, id, begin), s.reading(id, 0)
	if s.there.Flowing(s.Context(), id) {
		s.Error("it flows before its first byte")
	}
	testkit.Must(s, w.Append([]byte("a trickle"))) // nobody flushes it
	if data, err := r.Next(s.Context()); err != nil || string(data) != "a trickle" || !s.there.Flowing(s.Context(), id) {
		s.Fatalf("got %q: %v", data, err)
	}
	<-flowed
	var following sync.WaitGroup
	defer following.Wait()
	following.Go(func() {
		if got, err := s.drain(r); err != nil || got != bulk || r.Seal().Size != int64(9+len(bulk)) {
			s.Errorf("the follower got %d bytes: %v", len(got), err)
		}
	})
	testkit.Must(s, spool.AppendFrom(w, strings.NewReader(bulk)))
	s.seal(id)
	for _, offset := range []int{0, 1, 4 << 20, 4<<20 - 1, len(bulk) - 1, len(bulk)} {
		if got, err := s.drain(s.reading(id, int64(9+offset))); err != nil || got != bulk[offset:] {
			s.Errorf("from %d on, got %d bytes: %v", offset, len(got), err)
		}
	}
	if _, err := s.drain(s.reading(id, int64(10+len(bulk)))); !errors.Is(err, blob.ErrStale) {
		s.Errorf("beyond the end: %v", err)
	}
}

// The sender's next connection arrives while the hub is still saving what came on its last.
func resumeKeepsAllThatArrived(s site) {
	id, before := s.newBlob("key"), testkit.NoiseString(2, 9<<20)
	first := s.writing(s.here, id, asking("a", 0, 1))
	testkit.Must(s, first.Append([]byte(before)))
	go first.End()
	spool.SetHandOver(s.there, testkit.Patience)
	second := s.writing(s.there, id, asking("a", 0, 2))
	if have := second.Status().Size; have != int64(len(before)) {
		s.Fatalf("it goes on at %d", have)
	}
	testkit.Must(s, write(second, "after"))
	s.wantSealed(id, before+"after")
}

// Resuming updates the head that a new reader takes its shape from. The race detector judges their locking.
func readerOpensWhileTheWriterResumes(s site) {
	id := s.newBlob("key")
	begin := asking("a", 1, 1)
	begin.Shape.Format = copywork.FormatFile
	s.writing(s.here, id, begin, "first").End()
	var readers sync.WaitGroup
	defer readers.Wait()
	for range 20 {
		readers.Go(func() {
			r, err := s.there.Read(s.Context(), id, "", 0)
			if err != nil {
				s.Error(err)
				return
			}
			defer r.Close()
			if r.Shape.Format != copywork.FormatFile {
				s.Errorf("the reader got the shape %+v", r.Shape)
			}
		})
		runtime.Gosched()
		begin.Hold.Try++
		s.writing(s.here, id, begin).End()
	}
}

func readerIsCutOffByANewGeneration(s site) {
	id := s.newBlob("key")
	s.writing(s.here, id, asking("a", 0, 1), "old")
	r := s.reading(id, 0)
	s.writing(s.here, id, asking("a", 1, 1), "new")
	_, nextErr := r.Next(s.Context())
	_, againErr := s.there.Read(s.Context(), id, r.Generation, 0)
	if !errors.Is(nextErr, blob.ErrStale) || !errors.Is(againErr, blob.ErrStale) {
		s.Errorf("going on gave %v, and coming back %v", nextErr, againErr)
	}
}

func onlyASealEndsABlob(s site) {
	id := s.newBlob("key")
	w := s.writing(s.here, id, asking("a", 0, 1), "abc")
	for _, wrong := range []blob.Seal{{Generation: "a-0", Size: 2}, {Generation: "a-1", Size: 3}} {
		if _, err := s.there.Freeze(s.Context(), id, wrong, false); !errors.Is(err, blob.ErrStale) {
			s.Errorf("%+v gave %v", wrong, err)
		}
	}
	_, err := s.there.Freeze(s.Context(), id, blob.Seal{Generation: "a-0", Size: 3}, true)
	testkit.Must(s, err)
	_, err = s.here.Begin(s.Context(), id, asking("a", 1, 1))
	if err == nil || write(w, "d") == nil || write(s.writing(s.here, id, asking("a", 0, 2)), "d") == nil {
		s.Error("a frozen blob could be changed")
	}
	impatient, cancel := context.WithCancel(s.Context())
	cancel()
	r := s.reading(id, 1)
	if data, err := r.Next(impatient); string(data) != "bc" {
		s.Errorf("what is there needs no patience, but the reader got %q: %v", data, err)
	}
	if _, err := r.Next(impatient); !errors.Is(err, context.Canceled) {
		s.Errorf("before the seal, the reader got %v", err)
	}
	s.seal(id)
	if _, err := r.Next(s.Context()); !errors.Is(err, io.EOF) {
		s.Errorf("after the seal, the reader got %v", err)
	}
}

func damageIsNeverDelivered(s site) {
	id := s.newBlob("key")
	s.writing(s.here, id, asking("a", 0, 1), "AAAA", "BBBB", "CCCC")
	s.seal(id)
	s.damage("BBBB")
	if got, err := s.drain(s.reading(id, 0)); got != "AAAA" || !errors.Is(err, copywork.DigestMismatch) {
		s.Errorf("got %q and %v", got, err)
	}
}

func limitsHold(s site) {
	sized := func(length, limit int64) spool.Begin {
		begin := asking("a", 0, 1)
		begin.Length, begin.Limit = length, limit
		return begin
	}
	if err := write(s.writing(s.here, s.newBlob("other"), sized(0, 3), "abc"), "d"); !errors.Is(err, errTooLarge) {
		s.Errorf("beyond the limit: %v", err)
	}
	if err := write(
		s.writing(s.here, s.newBlob("other"), sized(3, 9), "abc"),
		"d",
	); !errors.Is(
		err,
		copywork.InvalidRequest,
	) {
		s.Errorf("beyond the length: %v", err)
	}
	for round := range 8 {
		s.reserveOneOfMany(fmt.Sprint(round), sized(quota-2, quota))
	}
	admitted := s.reserveOneOfMany("key", sized(quota-2, quota))
	if err := write(
		s.writing(s.there, s.newBlob("key"), asking("a", 0, 1), "ab"),
		"c",
	); !errors.Is(
		err,
		copywork.LimitExceeded,
	) {
		s.Errorf("beyond the quota: %v", err)
	}
	s.remove(admitted)
	s.writing(s.there, s.newBlob("key"), sized(quota-2, quota))
}

// reserveOneOfMany begins several of a key's blobs at once, of which only one fits.
func (s site) reserveOneOfMany(key string, begin spool.Begin) (admitted string) {
	ids := make([]string, 8)
	for i := range ids {
		ids[i] = s.newBlob(key)
	}
	winners := make(chan string, len(ids))
	var rivals sync.WaitGroup
	for i, id := range ids {
		rivals.Go(func() {
			if w, err := []spool.Spool{s.here, s.there}[i%2].Begin(s.Context(), id, begin); err == nil {
				w.End()
				winners <- id
			} else if !errors.Is(err, copywork.LimitExceeded) {
				s.Error(err)
			}
		})
	}
	if rivals.Wait(); len(winners) != 1 {
		s.Fatalf("%d blobs got room for one", len(winners))
	}
	return <-winners
}

func removalEndsEveryone(s site) {
	id, unbegun := s.newBlob("key"), s.newBlob("key")
	w, r := s.writing(s.there, id, asking("a", 0, 1), "abc"), s.reading(id, 3)
	waiting := make(chan error)
	go func() { _, err := s.drain(r); waiting <- err }()
	go func() { _, err := s.there.Read(s.Context(), unbegun, "", 0); waiting <- err }()
	if s.stored() != 1 {
		s.Errorf("%d pieces are stored", s.stored())
	}
	s.remove(id)
	s.remove(unbegun)
	testkit.Eventually(s, "the writer has been ended", func() bool { return w.Context().Err() != nil })
	_, beginErr := s.here.Begin(s.Context(), id, asking("a", 1, 1))
	_, statusErr := s.here.Status(s.Context(), id)
	for i, err := range []error{<-waiting, <-waiting, context.Cause(w.Context()), beginErr, statusErr} {
		if !errors.Is(err, spool.ErrGone) {
			s.Errorf("caller %d got %v", i, err)
		}
	}
	testkit.Eventually(s, "nothing is stored", func() bool { return s.stored() == 0 })
}
