package store

import (
	"context"
	"errors"
	"testing"

	"example.com/sluice/hub/internal/work"
	"example.com/sluice/internal/testkit"
)

func TestAWorkIsReadAsItWasLastCommitted(t *testing.T) {
	s := openSQLite(t)
	w := add(t, s, newWork())
	wantAccepted := func(want bool) {
		t.Helper()
		got, err := s.Work(t.Context(), w.ID)
		if err != nil || got.Accepted != want {
			t.Errorf("Accepted is %v: %v", got.Accepted, err)
		}
	}

	err := s.transactOnWork(t.Context(), func(ctx context.Context, tx transaction) error {
		accepted := w
		accepted.Accepted = true
		testkit.Must(t, s.updateWork(ctx, tx, &accepted))
		s.remember(accepted)
		wantAccepted(false)
		return errRefused
	})
	if !errors.Is(err, errRefused) {
		t.Fatal(err)
	}
	wantAccepted(false)

	_, err = s.ChangeWork(t.Context(), w.ID, func(w *work.Work) error {
		w.Accepted = true
		w.Ended = epoch
		return nil
	})
	testkit.Must(t, err)
	wantAccepted(true)

	testkit.Must(t, s.ForgetWork(t.Context(), []string{w.ID}))
	if _, err := s.Work(t.Context(), w.ID); !errors.Is(err, ErrNotFound) {
		t.Errorf("a work that was forgotten gives %v", err)
	}
}
