package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/audit"
	"example.com/sluice/hub/internal/work"
	"example.com/sluice/internal/secret"
	"example.com/sluice/internal/testkit"
)

// conform runs what every engine must do. open returns two stores on one new database.
func conform(t *testing.T, open func(*testing.T) [2]*Store) {
	for name, test := range map[string]func(*testing.T, [2]*Store){
		"NoChangeIsLost":                    noChangeIsLost,
		"AFailureHarmsNoNeighbour":          aFailureHarmsNoNeighbour,
		"WorkAppearsInOrder":                workAppearsInOrder,
		"ALimitOnLoadHolds":                 aLimitOnLoadHolds,
		"RepeatsMakeOneWork":                repeatsMakeOneWork,
		"ARepeatExpires":                    aRepeatExpires,
		"ATokenIsUsedAsOftenAsItSays":       aTokenIsUsedAsOftenAsItSays,
		"ANameGoesToOneHost":                aNameGoesToOneHost,
		"ANameGoesToAHostOrAPool":           aNameGoesToAHostOrAPool,
		"HintsAreWrittenOnlyWhenNew":        hintsAreWrittenOnlyWhenNew,
		"ListsSortByBytes":                  listsSortByBytes,
		"AnyTextIsKeptOrMatchesNothing":     anyTextIsKeptOrMatchesNothing,
		"WorkIsFoundByEachOfItsQualities":   workIsFoundByEachOfItsQualities,
		"LiveReceiptsAreStoredOnce":         liveReceiptsAreStoredOnce,
		"TrimmingKeepsAllElse":              trimmingKeepsAllElse,
		"AuditPagesLoseNothing":             auditPagesLoseNothing,
		"ARecordSharesTheFateOfItsChange":   aRecordSharesTheFateOfItsChange,
		"OldAuditRecordsAreDeleted":         oldAuditRecordsAreDeleted,
		"NoKeyEscapesACascade":              noKeyEscapesACascade,
		"OnlyIdleExchangedKeysAreForgotten": onlyIdleExchangedKeysAreForgotten,
		"TrimmingUsesItsIndex":              trimmingUsesItsIndex,
	} {
		t.Run(name, func(t *testing.T) { test(t, open(t)) })
	}
}

var (
	epoch      = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	errRefused = errors.New("refused")
)

func admitAll(Load) error { return nil }

func newWork() work.Work {
	return work.Work{
		Work:     copywork.Work{ID: secret.NewID(), Sandbox: "box"},
		Key:      "key",
		Provider: "host",
		Seq:      work.Enqueue,
		Due:      epoch,
	}
}

func add(t testing.TB, s *Store, w work.Work) work.Work {
	t.Helper()
	w, err := s.AddWork(t.Context(), w, IdempotencyKey{}, admitAll)
	testkit.Must(t, err)
	return w
}

// race calls do from n goroutines at once, on either store, and counts the successes.
// Any error must be the expected one.
func race(t *testing.T, stores [2]*Store, n int, expected error, do func(s *Store, i int) error) int {
	t.Helper()
	var won atomic.Int64
	var racers sync.WaitGroup
	for i := range n {
		racers.Go(func() {
			if err := do(stores[i%2], i); err == nil {
				won.Add(1)
			} else if !errors.Is(err, expected) {
				t.Errorf("racer %d: %v", i, err)
			}
		})
	}
	racers.Wait()
	return int(won.Load())
}

func noChangeIsLost(t *testing.T, stores [2]*Store) {
	const n = 100
	id := add(t, stores[0], newWork()).ID
	var calls atomic.Int64
	race(t, stores, n, nil, func(s *Store, _ int) error {
		_, err := s.ChangeWork(t.Context(), id, func(w *work.Work) error { calls.Add(1); w.Receipt.Files++; return nil })
		return err
	})
	if w, err := stores[1].Work(t.Context(), id); err != nil || w.Receipt.Files != n || calls.Load() != n {
		t.Errorf("%d changes made %d calls and a count of %d: %v", n, calls.Load(), w.Receipt.Files, err)
	}
}

// Each racer has written its idempotency key when two in three are refused.
func aFailureHarmsNoNeighbour(t *testing.T, stores [2]*Store) {
	race(t, stores, 150, nil, func(s *Store, i int) error {
		w, refusal := newWork(), []error{nil, errRefused, ErrUnchanged}[i%3]
		repeat, _ := NewIdempotencyKey("key", w.ID, epoch, i)
		_, err := s.AddWork(t.Context(), w, repeat, func(Load) error { return refusal })
		if (err != nil) != errors.Is(refusal, errRefused) {
			return fmt.Errorf("refused with %q, but ended with %q", refusal, err) //nolint:errorlint // either may be nil
		}
		other := stores[(i+1)%2]
		recalled, err := other.Lookup(t.Context(), repeat)
		_, missing := other.Work(t.Context(), w.ID)
		if (missing == nil) != (refusal == nil) || (recalled != "") != (refusal == nil) {
			//nolint:errorlint // as above
			return fmt.Errorf("refused with %q, and left the work %q and the repeat %q", refusal, missing, recalled)
		}
		return err
	})
}

// A reader that only ever asks for what follows the last that it saw misses nothing.
func workAppearsInOrder(t *testing.T, stores [2]*Store) {
	const n = 400
	var writing sync.WaitGroup
	var written atomic.Bool
	writing.Go(func() {
		defer written.Store(true)
		race(t, stores, 16, nil, func(s *Store, _ int) (err error) {
			for i := 0; i < n/16 && err == nil; i++ {
				w := newWork()
				w.Seq = 0
				if _, err = s.AddWork(t.Context(), w, IdempotencyKey{}, admitAll); err == nil {
					_, err = s.ChangeWork(t.Context(), w.ID, func(w *work.Work) error { w.Seq = work.Enqueue; return nil })
				}
			}
			return err
		})
	})
	defer writing.Wait()
	var seen, last int64
	for done := false; !done; {
		done = written.Load()
		page, err := stores[0].WorkToOffer(t.Context(), "host", last, n)
		testkit.Must(t, err)
		for _, w := range page {
			seen, last = seen+1, w.Seq
		}
	}
	if seen != n {
		t.Errorf("the reader saw %d of %d works", seen, n)
	}
}

func aLimitOnLoadHolds(t *testing.T, stores [2]*Store) {
	for limit := 1; limit <= 5; limit++ {
		won := race(t, stores, 20, errRefused, func(s *Store, _ int) error {
			_, err := s.AddWork(t.Context(), newWork(), IdempotencyKey{}, func(load Load) error {
				if load.Provider >= limit || load.Sandbox != load.Provider {
					return errRefused
				}
				return nil
			})
			return err
		})
		if won != 1 {
			t.Fatalf("%d works got the one free place", won)
		}
	}
}

func repeatsMakeOneWork(t *testing.T, stores [2]*Store) {
	for round := range 5 {
		repeat, _ := NewIdempotencyKey("key", fmt.Sprint(round), epoch, "the request")
		ids := make([]string, 20)
		race(t, stores, len(ids), nil, func(s *Store, i int) error {
			w, err := s.AddWork(t.Context(), newWork(), repeat, admitAll)
			ids[i] = w.ID
			return err
		})
		if ids = slices.Compact(ids); len(ids) != 1 {
			t.Fatalf("one request made the works %v", ids)
		}
	}
	other, _ := NewIdempotencyKey("key", "0", epoch, "another request")
	if _, err := stores[0].AddWork(t.Context(), newWork(), other, admitAll); !errors.Is(err, copywork.Conflict) {
		t.Errorf("the same label with other parameters: %v", err)
	}
}

func aRepeatExpires(t *testing.T, stores [2]*Store) {
	issue := func(at time.Time) (Key, secret.Token) {
		repeat, _ := NewIdempotencyKey("key", "label", at, "the request")
		key, token, err := stores[0].Keys().Issue(t.Context(), Key{}, repeat, described)
		testkit.Must(t, err)
		return key, token
	}
	first, voided := issue(epoch)
	again, fresh := issue(epoch.Add(IdempotencyWindow - time.Second))
	stored, err := stores[1].Keys().Get(t.Context(), first.ID)
	if err != nil || again.ID != first.ID || stored.Hash.Matches(voided) || !stored.Hash.Matches(fresh) {
		t.Errorf("a repeat did not give the same key a fresh secret: %v", err)
	}
	later, _ := issue(epoch.Add(IdempotencyWindow))
	testkit.Must(t, stores[1].ForgetIdempotencyKeys(t.Context(), epoch.Add(2*IdempotencyWindow)))
	if forgotten, _ := issue(epoch); later.ID == first.ID || forgotten.ID == later.ID {
		t.Error("an idempotency key outlived its window")
	}
}

func enroll(t *testing.T, s *Store, tokenID, name, key string) error {
	_, err := s.Enroll(t.Context(), Provider{Name: name, PublicKey: key}, tokenID, func(token Token) error {
		if token.Used >= token.Uses {
			return errRefused
		}
		return nil
	})
	return err
}

func newToken(t *testing.T, s *Store, uses int) string {
	token, _, err := s.Tokens().Issue(t.Context(), Token{Uses: uses}, IdempotencyKey{}, described)
	testkit.Must(t, err)
	return token.ID
}

func aTokenIsUsedAsOftenAsItSays(t *testing.T, stores [2]*Store) {
	token := newToken(t, stores[0], 3)
	won := race(
		t,
		stores,
		30,
		errRefused,
		func(s *Store, i int) error { return enroll(t, s, token, fmt.Sprint(i), fmt.Sprint(i)) },
	)
	if won != 3 {
		t.Errorf("%d hosts enrolled with a token for 3", won)
	}
}

func aNameGoesToOneHost(t *testing.T, stores [2]*Store) {
	for round := range 5 {
		tokens := make([]string, 16)
		for i := range tokens {
			tokens[i] = newToken(t, stores[0], 1)
		}
		won := race(
			t,
			stores,
			len(tokens),
			ErrNameTaken,
			func(s *Store, i int) error { return enroll(t, s, tokens[i], fmt.Sprint(round), tokens[i]) },
		)
		if won != 1 {
			t.Fatalf("%d hosts got one name", won)
		}
	}
}

func listsSortByBytes(t *testing.T, stores [2]*Store) {
	want := []string{"B", "Z", "a", "a-b", "a.a", "a_0", "aa"}
	token := newToken(t, stores[0], len(want))
	for _, name := range slices.Backward(want) {
		testkit.Must(t, enroll(t, stores[0], token, name, name))
	}
	got := []string{""}
	for range 4 {
		page, err := stores[1].Providers(t.Context(), got[len(got)-1], 2)
		testkit.Must(t, err)
		for _, p := range page {
			got = append(got, p.Name)
		}
	}
	if !slices.Equal(got[1:], want) {
		t.Errorf("got %q, want %q", got[1:], want)
	}
}

func anyTextIsKeptOrMatchesNothing(t *testing.T, stores [2]*Store) {
	const odd = "a\x00'); ?1 $1 \\ 😀"
	key, _, err := stores[0].Keys().Issue(t.Context(), Key{Name: odd}, IdempotencyKey{}, described)
	testkit.Must(t, err)
	if key, err = stores[1].Keys().Get(t.Context(), key.ID); err != nil || key.Name != odd {
		t.Errorf("the name came back as %q: %v", key.Name, err)
	}
	for _, id := range []string{odd, "\xff", key.ID + "\x00", ""} {
		_, getErr := stores[0].Keys().Get(t.Context(), id)
		_, revokeErr := stores[0].RevokeKeys(t.Context(), Owners{Key: id}, epoch, described)
		_, listErr := stores[0].KeysAfter(t.Context(), Owners{}, id, 1)
		if !errors.Is(getErr, ErrNotFound) || !errors.Is(revokeErr, ErrNotFound) || listErr != nil {
			t.Errorf("the id %q: get %v, revoke %v, list %v", id, getErr, revokeErr, listErr)
		}
	}
}

func workIsFoundByEachOfItsQualities(t *testing.T, stores [2]*Store) {
	ctx, s := t.Context(), stores[1]
	for id, edit := range map[string]func(*work.Work){
		"a": func(w *work.Work) { w.Request.Kind = copywork.KindIn },
		"b": func(w *work.Work) { w.Request.Kind, w.Key, w.Provider = copywork.KindMkdir, "other", "elsewhere" },
		"c": func(w *work.Work) { w.Ended, w.Due = epoch, epoch.Add(-time.Hour) },
	} {
		w := newWork()
		w.ID = id
		edit(&w)
		add(t, stores[0], w)
	}
	expect := func(what, want string) func([]work.Work, error) {
		return func(works []work.Work, err error) {
			got := ""
			for _, w := range works {
				got += w.ID
			}
			if err != nil || got != want {
				t.Errorf("%s: got %q, want %q: %v", what, got, want, err)
			}
		}
	}
	expect("to offer", "a")(s.WorkToOffer(ctx, "host", 0, 9))
	var spooled []work.Work
	err := s.EachSpooled(ctx, func(w work.Work) error { spooled = append(spooled, w); return nil })
	expect("spooled", "a")(spooled, err)
	expect("all", "cba")(s.WorkBefore(ctx, WorkQuery{}, "", 9))
	expect("a key's", "a")(s.WorkBefore(ctx, WorkQuery{Owners: Owners{Key: "key"}}, "c", 9))
	expect("due", "c")(s.WorkDue(ctx, epoch.Add(-time.Minute), 9))
	testkit.Must(t, s.MakeDue(ctx, "elsewhere"))
	expect("made due", "bc")(s.WorkDue(ctx, epoch.Add(-time.Minute), 9))
	testkit.Must(t, s.ForgetWork(ctx, []string{"c", "a"}))
	expect("not forgotten", "ba")(s.WorkBefore(ctx, WorkQuery{}, "", 9))
	for key, want := range map[string]int{"": 2, "other": 1, "nobody": 0} {
		if ids, err := s.WorkUnfinished(ctx, key); err != nil || len(ids) != want {
			t.Errorf("unfinished of %q: %v, %v", key, ids, err)
		}
	}
}

func described[T any](T) *audit.Record { return audit.New(context.Background(), audit.EventKeyCreated) }
