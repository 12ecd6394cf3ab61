package spool_test

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/budget"
	"example.com/sluice/hub/internal/spool"
	"example.com/sluice/internal/testkit"
)

func TestDirectoryKeepsItsBudgets(t *testing.T) {
	keepsBudgets(t, func(t *testing.T) site { return inDirectory(t, t.TempDir()) })
}

// keepsBudgets runs what every spool must do about memory and holes. The budgets are the process's, so these
// tests do not run in parallel.
func keepsBudgets(t *testing.T, open func(*testing.T) site) {
	for name, test := range map[string]func(site){
		"AReaderWithoutMemoryGetsVerifiedPieces": aReaderWithoutMemoryGetsVerifiedPieces,
		"AStalledUploadHoldsNoMemory":            aStalledUploadHoldsNoMemory,
		"HolesInAnOutputAreNotCharged":           holesInAnOutputAreNotCharged,
	} {
		t.Run(name, func(t *testing.T) { test(open(t)) })
	}
}

// takeShare takes all that an owner can still get of a pool, to the nearest KiB.
func takeShare(pool *budget.Pool, owner string) (taken int64) {
	for pool.TryTake(owner, 1<<10) {
		taken += 1 << 10
	}
	return taken
}

func shareLeft(pool *budget.Pool, owner string) int64 {
	taken := takeShare(pool, owner)
	pool.Release(owner, taken)
	return taken
}

func aReaderWithoutMemoryGetsVerifiedPieces(s site) {
	id, content := s.newBlob("key"), testkit.NoiseString(1, 200_000)+"MARK"+testkit.NoiseString(2, 100_000)
	s.writing(s.here, id, asking("a", 0, 1), content)
	s.seal(id)
	defer budget.Outgoing.Release("starved", takeShare(budget.Outgoing, "starved"))
	const offset = 70_001
	open := func() *spool.Reader {
		r, err := s.there.Read(budget.WithOwner(s.Context(), "starved"), id, "", offset)
		testkit.Must(s, err)
		s.Cleanup(r.Close)
		return r
	}
	if got, err := s.drain(open()); err != nil || got != content[offset:] {
		s.Errorf("got %d bytes: %v", len(got), err)
	}

	// The damage comes after this reader has checked the whole, and before it reaches that piece.
	early := open()
	first, err := early.Next(s.Context())
	if err != nil || len(first) > 32<<10 {
		s.Fatalf("a reader without memory got %d bytes at once: %v", len(first), err)
	}
	s.damage("MARK")
	for _, r := range []*spool.Reader{early, open()} {
		if got, err := s.drain(r); !errors.Is(err, copywork.DigestMismatch) || strings.Contains(got, "mark") {
			s.Errorf("after the damage, got %d bytes and %v", len(got), err)
		}
	}
}

func aStalledUploadHoldsNoMemory(s site) {
	ctx := budget.WithOwner(s.Context(), "uploader")
	before := shareLeft(budget.Incoming, "uploader")
	id, content := s.newBlob("key"), testkit.NoiseString(1, 5<<20)
	w, err := s.here.Begin(ctx, id, asking("a", 0, 1))
	testkit.Must(s, err)
	defer w.End()
	body, sender := io.Pipe()
	appended := make(chan error)
	go func() { appended <- spool.AppendFrom(w, body) }()
	_, err = io.WriteString(sender, content)
	testkit.Must(s, err)
	testkit.Eventually(s, "the bytes are stored and their memory is free", func() bool {
		status, err := s.here.Status(context.Background(), id)
		testkit.Must(s, err)
		return status.Size == int64(len(content)) && shareLeft(budget.Incoming, "uploader") == before
	})
	testkit.Must(s, sender.Close())
	testkit.Must(s, <-appended)
	s.wantSealed(id, content)
}

func holesInAnOutputAreNotCharged(s site) {
	content := "start" + strings.Repeat("\x00", quota) + "middle" + strings.Repeat("\x00", quota/2+12345)
	begin := asking("a", 0, 1)
	begin.Length = int64(len(content))
	begin.Output = true
	id := s.newBlob("key")
	s.writing(s.here, id, begin, content)
	s.wantSealed(id, content)
	const segments = quota * 3 / 2 / (4 << 20)
	if s.stored() > segments/2 {
		s.Errorf("%d files or objects are stored", s.stored())
	}

	// What is stored still counts.
	begin.Length = 0
	dense := s.writing(s.here, s.newBlob("key"), begin)
	if err := write(dense, strings.Repeat("x", quota)); !errors.Is(err, copywork.LimitExceeded) {
		s.Errorf("beyond the quota: %v", err)
	}
}
