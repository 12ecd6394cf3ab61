package broker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"
	"time"

	"go.uber.org/zap"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/audit"
	"example.com/sluice/hub/internal/auth"
	"example.com/sluice/hub/internal/cluster"
	"example.com/sluice/hub/internal/fleet"
	"example.com/sluice/hub/internal/monitor"
	"example.com/sluice/hub/internal/spool"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/live"
	"example.com/sluice/internal/secret"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/wire"
)

// model drives a real broker, store and spool with callers and an agent that act at
// random. Messages are delayed, repeated and lost; the hub crashes; time jumps.
type model struct {
	t     *testing.T
	rand  *rand.Rand
	dir   string
	clock time.Time
	db    *store.Store
	key   auth.Key

	hub    *Broker
	feeder *feeder // nil while the provider is offline
	detach func(lastContact time.Time)

	queue    int                   // which queue the agent has
	offers   map[string]link.Offer // the agent's open work
	inFlight []func()              // its messages that have not arrived
	ran      map[string]link.Report

	works []*modelWork
	seen  map[string]int // how often each ending came up
}

// modelWork is what the callers know of one work.
type modelWork struct {
	id       string
	bearer   *Bearer
	claims   int
	effects  int
	sealed   bool
	staged   bool
	canceled bool
	final    *copywork.Receipt
}

const modelProvider = "host"

var modelLimits = Limits{
	TicketTTL: 5 * time.Minute, MaxTicketTTL: time.Hour, WorkTimeout: 24 * time.Hour, NoProgress: time.Minute,
	Keep: time.Hour, Receipts: 24 * time.Hour, BlobBytes: 1 << 20, Tickets: 100, Bearers: 100,
}

func newModel(t *testing.T, seed uint64, seen map[string]int) *model {
	m := &model{
		t: t, rand: rand.New(rand.NewPCG(seed, 0)), dir: t.TempDir(), clock: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC),
		offers: map[string]link.Offer{}, ran: map[string]link.Report{}, seen: seen,
	}
	var err error
	m.db, err = store.Open(t.Context(), filepath.Join(m.dir, "hub.db"))
	testkit.Must(t, err)
	t.Cleanup(func() { _ = m.db.Close() })
	m.key.Key, _, err = m.db.Keys().Issue(t.Context(), auth.Operator.Key, store.IdempotencyKey{}, describeKey)
	testkit.Must(t, err)
	_, err = m.db.Enroll(t.Context(), store.Provider{Name: modelProvider}, "", func(store.Token) error { return nil })
	testkit.Must(t, err)
	m.crashHub()
	return m
}

func (m *model) ctx() context.Context { return m.t.Context() }
func (m *model) now() time.Time       { return m.clock }
func (m *model) chance(in int) bool   { return m.rand.IntN(in) == 0 }

// crashHub keeps only what is on disk.
func (m *model) crashHub() {
	blobs, err := spool.Open(filepath.Join(m.dir, "spool"), spool.Limits{Quota: 1 << 30})
	testkit.Must(m.t, err)
	m.hub, err = New(m.ctx(), Parts{
		Store:   m.db,
		Cluster: cluster.Single(),
		Spool:   blobs,
		Fleet:   fleet.New(m.db, cluster.Single(), nil, "", "", m.now),
		Keys:    auth.New(m.db, cluster.Single(), m.now, noPolicy),
		Limits:  func() Limits { return modelLimits },
		Now:     m.now,
		Log:     zap.NewNop(),
		Monitor: monitor.New(zap.NewNop(), io.Discard, m.db),
	})
	testkit.Must(m.t, err)
	m.feeder = nil
}

func (m *model) disconnect() {
	if m.feeder != nil {
		m.detach(m.hub.Now())
		m.hub.Unlinked(m.ctx(), modelProvider)
		m.feeder = nil
	}
}

// connect has the agent drop what is not offered again, and repeat its reports.
func (m *model) connect() {
	if m.feeder != nil {
		return
	}
	if m.chance(8) {
		m.queue, m.ran, m.inFlight = m.queue+1, map[string]link.Report{}, nil
	}
	var l *fleet.Link
	var err error
	l, m.detach, err = m.hub.Fleet.Attach(m.ctx(), modelProvider, fleet.Hello{Queue: fmt.Sprint(m.queue), Room: 1000})
	testkit.Must(m.t, err)
	m.feeder = m.hub.newFeeder(l, m)
	clear(m.offers)
	m.feed()
}

func (m *model) feed() {
	if m.feeder != nil {
		testkit.Must(m.t, errors.Join(m.feeder.offerNew(), m.feeder.offerChanges()))
	}
}

func (*model) Call(live.Call) error       { return nil }
func (*model) Control(live.Control) error { return nil }
func (m *model) WatchNames(bool) error    { return nil }
func (m *model) Synced() error            { return nil }
func (m *model) Ask(fleet.Query) error    { return nil }

func (m *model) Offer(o link.Offer) error {
	id := o.Work.ID
	if o.Work.Queue != fmt.Sprint(m.queue) {
		m.t.Fatalf("%s was offered to a queue that did not accept it", id)
	}
	if report, ended := m.ran[id]; ended {
		m.send(func() error { return m.hub.Report(m.ctx(), modelProvider, report) })
		return nil
	}
	m.offers[id] = o
	m.send(func() error { return m.hub.Accepted(m.ctx(), modelProvider, id, "incarnation") })
	return nil
}

func (m *model) send(message func() error) {
	m.inFlight = append(m.inFlight, func() {
		if err := message(); !errors.Is(err, copywork.NotFound) {
			testkit.Must(m.t, err)
		}
	})
}

// deliver hands over any one message, and may keep it to come again.
func (m *model) deliver() {
	if m.feeder == nil || len(m.inFlight) == 0 {
		return
	}
	i := m.rand.IntN(len(m.inFlight))
	m.inFlight[i]()
	if !m.chance(4) {
		m.inFlight = slices.Delete(m.inFlight, i, i+1)
	}
}

// run has the agent finish a work. It may do so while it is offline.
func (m *model) run(w *modelWork) {
	o, open := m.offers[w.id]
	if !open || o.Input != link.InputReady && !o.Cancel {
		return
	}
	report := link.Report{Receipt: copywork.Receipt{ID: w.id}}
	report.Receipt.End(nil)
	switch {
	case o.Cancel && (o.Input != link.InputReady || !m.chance(3)): // else it came too late
		report.Receipt.End(copywork.Errorf(copywork.Canceled, "canceled"))
	case o.Work.Request.Kind.Writes():
		w.effects++
	default:
		report.Output = blob.Inline(copywork.Shape{Format: copywork.FormatFile}, []byte("output"))
	}
	delete(m.offers, w.id)
	m.ran[w.id] = report
	m.send(func() error { return m.hub.Report(m.ctx(), modelProvider, report) })
}

func (m *model) submit() {
	kinds := []copywork.Kind{copywork.KindIn, copywork.KindIn, copywork.KindOut, copywork.KindRemove}
	shape := copywork.Shape{Format: copywork.FormatFile}
	s := Submission{
		Sandbox: "box",
		Request: copywork.Request{Kind: kinds[m.rand.IntN(len(kinds))], Shape: shape},
		Detach:  m.chance(2),
	}
	if s.Request.Kind == copywork.KindIn && m.chance(2) {
		s.Inline = blob.Inline(shape, []byte("input"))
	}
	w, err := m.hub.draft(m.ctx(), m.key, s)
	testkit.Must(m.t, err)
	if id, err := m.hub.enqueue(m.ctx(), w, store.IdempotencyKey{}); m.feeder != nil {
		testkit.Must(m.t, err)
		m.works = append(m.works, &modelWork{id: id, sealed: s.Inline != nil || s.Request.Kind != copywork.KindIn})
	}
}

// issue stores an upload ticket as IssueTicket does once the agent has answered.
func (m *model) issue() {
	w, err := m.hub.draftTicket(
		m.ctx(),
		m.key,
		wire.TicketRequest{Sandbox: "box", Path: "/f", Direction: copywork.KindIn},
		0,
		"",
	)
	testkit.Must(m.t, err)
	bearer := &Bearer{ID: w.ID, Token: secret.Mint(secret.Ticket, w.ID)}
	w.Ticket.Hash = bearer.Token.Hash()
	_, err = m.hub.add(m.ctx(), w, store.IdempotencyKey{}, func(store.Load) error { return nil })
	testkit.Must(m.t, err)
	m.works = append(m.works, &modelWork{id: w.ID, bearer: bearer})
}

// upload sends a work's bytes, as a rival claimant if it has a ticket, and may stop
// short of the seal.
func (m *model) upload(w *modelWork) {
	record, err := m.db.Work(m.ctx(), w.id)
	if w.bearer != nil {
		bearer := *w.bearer
		bearer.Claim = secret.Token(fmt.Sprint(m.rand.Int()))
		pass, err := m.hub.Inspect(m.ctx(), bearer)
		if err != nil {
			return
		}
		defer func() { pass.End() }()
		if m.hub.Claim(pass) != nil {
			return
		}
		w.claims, record = w.claims+1, pass.Work
	}
	if err != nil || !record.AwaitsInput() {
		return
	}
	writer, err := m.hub.beginUpload(
		m.ctx(),
		record,
		spool.Begin{Head: spool.Head{Hold: blob.Hold{Writer: "w"}}, Assign: true, Restart: true},
	)
	if err != nil {
		return
	}
	testkit.Must(m.t, writer.Append([]byte("input")))
	writer.End()
	if status := writer.Status(); !m.chance(4) {
		_, err = m.hub.Seal(m.ctx(), record, blob.Seal{Generation: status.Generation, Size: status.Size}, wire.Skips{})
		w.sealed = err == nil
	}
}

func (m *model) cancel(w *modelWork) {
	w.canceled = true
	if _, err := m.hub.Cancel(
		m.ctx(),
		w.id,
		copywork.Errorf(copywork.Canceled, "canceled"),
	); !errors.Is(
		err,
		copywork.NotFound,
	) {
		testkit.Must(m.t, err)
	}
}

func (m *model) pass(d time.Duration) {
	m.clock = m.clock.Add(d)
	testkit.Must(m.t, m.hub.sweep(m.ctx()))
}

func (m *model) step() {
	recent := func(act func(*modelWork)) {
		if n := len(m.works); n > 0 {
			act(m.works[n-1-m.rand.IntN(min(n, 4))])
		}
	}
	switch roll := m.rand.IntN(100); {
	case roll < 12:
		m.submit()
	case roll < 16:
		m.issue()
	case roll < 32:
		recent(m.upload)
	case roll < 48:
		recent(m.run)
	case roll < 51:
		recent(m.cancel)
	case roll < 78:
		m.deliver()
	case roll < 88:
		m.connect()
	case roll < 92:
		m.disconnect()
	case roll < 94:
		m.crashHub()
	default:
		m.pass([]time.Duration{time.Second, 20 * time.Second, 70 * time.Second, 7 * time.Minute}[m.rand.IntN(4)])
	}
	m.feed()
}

// check holds one work to the promises.
func (m *model) check(w *modelWork) {
	record, err := m.db.Work(m.ctx(), w.id)
	testkit.Must(m.t, err)
	r := record.CurrentReceipt()
	w.staged = w.staged || r.State == copywork.StateStaged
	unknown := errors.Is(r.Err(), copywork.OutcomeUnknown)
	broken := ""
	switch {
	case w.claims > 1:
		broken = "its ticket was claimed twice"
	case w.effects > 1:
		broken = "it took effect twice"
	case w.effects > 0 && !w.sealed:
		broken = "it took effect without all its bytes"
	case w.final != nil && !reflect.DeepEqual(*w.final, r):
		broken = "its final receipt changed"
	case r.State.Ended() && r.Kind.Writes() && !unknown && (r.State == copywork.StateDone) != (w.effects == 1):
		broken = "its receipt does not match what happened"
	case w.staged && r.Error != nil && !w.canceled && record.Queue == fmt.Sprint(m.queue):
		broken = "it was acknowledged as staged, and lost"
	}
	if broken != "" {
		m.t.Fatalf("%s: %s\n%+v\n%+v %v", w.id, broken, *w, r, r.Error)
	}
	if r.State.Ended() && w.final == nil {
		w.final = &r
		if m.seen[string(r.State)]++; r.Error != nil {
			m.seen[string(r.Error.Code)]++
		}
	}
}

func TestModelOfWorkAndTickets(t *testing.T) {
	seen := map[string]int{}
	for seed := range uint64(8) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			m := newModel(t, seed, seen)
			for range 250 {
				m.step()
				for _, w := range m.works[max(len(m.works)-3, 0):] {
					m.check(w)
				}
			}
			for _, w := range m.works {
				m.check(w)
			}

			// Left alone, everything ends and is forgotten.
			for range 4 {
				m.pass(25 * time.Hour)
			}
			left, err := m.db.WorkBefore(m.ctx(), store.WorkQuery{}, "", 1)
			files, _ := os.ReadDir(filepath.Join(m.dir, "spool"))
			if err != nil || len(left)+len(files) > 0 {
				t.Errorf("after four days there are still %+v and %v (%v)", left, files, err)
			}
		})
	}
	for _, ending := range []string{"done", "canceled", "expired", "provider_offline", "outcome_unknown"} {
		if seen[ending] == 0 {
			t.Errorf("no work ended as %s, so the model is too tame: %v", ending, seen)
		}
	}
}

func describeKey(store.Key) *audit.Record {
	return audit.New(context.Background(), audit.EventKeyCreated)
}

func noPolicy() auth.Policy { return auth.Policy{} }
