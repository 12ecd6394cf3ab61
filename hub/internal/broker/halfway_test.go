package broker

import (
	"context"
	"database/sql"
	"errors"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/auth"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/hub/internal/work"
	"example.com/sluice/internal/secret"
	"example.com/sluice/internal/testkit"
)

// addStaged stores a detached work that its agent has accepted.
func (m *model) addStaged(kind copywork.Kind) string {
	w, err := m.db.AddWork(m.ctx(), work.Work{
		Work: copywork.Work{
			ID:      secret.NewID(),
			Sandbox: "box",
			Request: copywork.Request{Kind: kind},
			Expires: m.now().Add(time.Hour),
		},
		Key:      m.key.ID,
		Provider: modelProvider,
		Seq:      work.Enqueue,
		Detached: true,
		Accepted: true,
	}, store.IdempotencyKey{}, func(store.Load) error { return nil })
	testkit.Must(m.t, err)
	return w.ID
}

func (m *model) stored(id string) work.Work {
	w, err := m.db.Work(m.ctx(), id)
	testkit.Must(m.t, err)
	return w
}

func (m *model) runSweeper() {
	ctx, cancel := context.WithCancel(m.ctx())
	var running sync.WaitGroup
	running.Go(func() { m.hub.Run(ctx) })
	m.t.Cleanup(func() {
		cancel()
		running.Wait()
	})
}

func TestARevocationThatWasCutShortIsFinished(t *testing.T) {
	m := newModel(t, 0, nil)
	command, change := m.addStaged(copywork.KindExec), m.addStaged(copywork.KindMkdir)
	_, err := m.hub.Keys.Revoke(m.ctx(), auth.Operator, m.key.ID, false)
	testkit.Must(t, err)
	m.crashHub()
	if m.stored(command).Cancel == nil {
		t.Fatal("the restarted hub would offer the revoked key's command as if nothing had happened")
	}

	// This submission was authenticated before the revocation, and reaches the store after it.
	late := m.addStaged(copywork.KindExec)
	m.runSweeper()
	testkit.Eventually(t, "the late command is canceled", func() bool { return m.stored(late).Cancel != nil })
	if w := m.stored(change); w.Cancel != nil || !w.Open() {
		t.Errorf("the staged change is %+v", w)
	}
}

func TestTheCommandOfAnExpiredKeyGoesOn(t *testing.T) {
	m := newModel(t, 0, nil)
	shortLived := m.key.Key
	shortLived.Expires = m.now().Add(time.Minute)
	var err error
	m.key.Key, _, err = m.db.Keys().Issue(m.ctx(), shortLived, store.IdempotencyKey{}, describeKey)
	testkit.Must(t, err)
	command := m.addStaged(copywork.KindExec)
	m.clock = m.clock.Add(2 * time.Minute)
	m.crashHub() // a hub checks the keys as it starts
	if w := m.stored(command); w.Cancel != nil || !w.Open() {
		t.Errorf("the command is %+v", w)
	}
}

func TestARemovalThatTheStoreCutShortIsFinished(t *testing.T) {
	m := newModel(t, 0, nil)
	work := m.addStaged(copywork.KindMkdir)
	db, err := sql.Open("sqlite", filepath.Join(m.dir, "hub.db"))
	testkit.Must(t, err)
	defer db.Close()
	_, err = db.ExecContext(m.ctx(), `CREATE TRIGGER fault BEFORE UPDATE ON work BEGIN SELECT RAISE(ABORT, 'fault'); END`)
	testkit.Must(t, err)
	if m.hub.RemoveProvider(m.ctx(), modelProvider) == nil {
		t.Fatal("the removal did not meet the fault")
	}
	_, err = db.ExecContext(m.ctx(), `DROP TRIGGER fault`)
	testkit.Must(t, err)

	m.runSweeper()
	testkit.Eventually(t, "the provider's name is free", func() bool {
		_, err := m.db.Provider(m.ctx(), modelProvider)
		return errors.Is(err, store.ErrNotFound)
	})
	if m.stored(work).Open() {
		t.Error("the provider's work is still open")
	}
}
