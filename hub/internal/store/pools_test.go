package store

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"example.com/sluice/internal/testkit"
)

func aNameGoesToAHostOrAPool(t *testing.T, stores [2]*Store) {
	const rounds = 40
	token := newToken(t, stores[0], rounds)
	for round := range rounds {
		name := fmt.Sprint(round)
		won := race(t, stores, 2, ErrNameTaken, func(s *Store, i int) error {
			if i == 0 {
				return s.AddPool(t.Context(), name)
			}
			err := enroll(t, s, token, name, name)
			if errors.Is(err, ErrNameOfPool) {
				return ErrNameTaken
			}
			return err
		})
		if won != 1 {
			t.Fatalf("of a host and a pool, %d got one name", won)
		}
	}
}

// countingEngine counts the transactions of a real engine.
type countingEngine struct {
	engine
	transactions int
}

func (e *countingEngine) atomically(ctx context.Context, do func(context.Context, writer) error) error {
	e.transactions++
	return e.engine.atomically(ctx, do)
}

func hintsAreWrittenOnlyWhenNew(t *testing.T, stores [2]*Store) {
	token, _, err := stores[0].Tokens().Issue(t.Context(), Token{Uses: 1, Pool: "pool"}, IdempotencyKey{}, described)
	testkit.Must(t, err)
	testkit.Must(t, enroll(t, stores[0], token.ID, "host", "key"))
	counting := &countingEngine{engine: stores[0].engine}
	report := func(wantChanged int, names ...string) {
		t.Helper()
		if changed, err := (&Store{engine: counting}).SetHints(t.Context(), "host", names); changed != wantChanged {
			t.Errorf("reporting %q changes %d hints, want %d: %v", names, changed, wantChanged, err)
		}
	}
	finds := func(pool, name string, want int) {
		t.Helper()
		if found, err := stores[1].HintedProviders(t.Context(), pool, name); len(found) != want || err != nil {
			t.Errorf("%s@%s has %d hints, want %d: %v", name, pool, len(found), want, err)
		}
	}
	report(2, "a", "b")
	report(2, "b", "c")
	finds("pool", "a", 0)
	finds("pool", "c", 1)
	finds("other", "c", 0)
	before := counting.transactions
	report(0, "c", "b")
	if counting.transactions != before {
		t.Error("a report that changes nothing has made a transaction")
	}

	testkit.Must(t, stores[1].RemoveProvider(t.Context(), "key"))
	_, err = stores[0].SetHints(t.Context(), "host", []string{"late"})
	testkit.Must(t, err)
	if left, err := column[string](t.Context(), stores[0], `SELECT sandbox FROM hints`); len(left) > 0 || err != nil {
		t.Errorf("a removed provider has the hints %q: %v", left, err)
	}
}
