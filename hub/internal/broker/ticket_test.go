package broker

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/zap"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/auth"
	"example.com/sluice/hub/internal/cluster"
	"example.com/sluice/hub/internal/fleet"
	"example.com/sluice/hub/internal/monitor"
	"example.com/sluice/hub/internal/spool"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/hub/internal/work"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/live"
	"example.com/sluice/internal/secret"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/wire"
)

const (
	ticketTTL         = 5 * time.Minute
	ticketWorkTimeout = 24 * time.Hour
)

// ticketHub is a broker whose clock and sweeper the test drives. It is its own
// agent too: that accepts all work, answers each copy out, and obeys a cancel.
type ticketHub struct {
	*Broker
	t       *testing.T
	key     auth.Key
	link    *fleet.Link
	dir     string
	elapsed atomic.Int64
	// editLimits, if set, is applied to the limits each time that the broker reads them.
	editLimits atomic.Pointer[func(*Limits)]
}

func newTicketHub(t *testing.T) *ticketHub {
	h, ctx := &ticketHub{t: t, dir: t.TempDir()}, t.Context()
	now := func() time.Time {
		return time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC).Add(time.Duration(h.elapsed.Load()))
	}
	db, err := store.Open(ctx, filepath.Join(t.TempDir(), "hub.db"))
	testkit.Must(t, err)
	t.Cleanup(func() { _ = db.Close() })
	_, err = db.Enroll(ctx, store.Provider{Name: "host"}, "", func(store.Token) error { return nil })
	testkit.Must(t, err)
	blobs, err := spool.Open(h.dir, spool.Limits{Quota: 1 << 20})
	testkit.Must(t, err)
	h.Broker, err = New(ctx, Parts{
		Store:   db,
		Cluster: cluster.Single(),
		Spool:   blobs,
		Fleet:   fleet.New(db, cluster.Single(), nil, "", "", now),
		Keys:    auth.New(db, cluster.Single(), now, noPolicy),
		Now:     now,
		Log:     zap.NewNop(),
		Monitor: monitor.New(zap.NewNop(), io.Discard, db),
		Limits: func() Limits {
			limits := Limits{
				TicketTTL:    ticketTTL,
				MaxTicketTTL: time.Hour,
				WorkTimeout:  ticketWorkTimeout,
				NoProgress:   time.Minute,
				Keep:         time.Hour,
				BundleTTL:    ticketWorkTimeout,
				MaxBundleTTL: ticketWorkTimeout,
				Receipts:     ticketWorkTimeout,
				BlobBytes:    1 << 20,
				Tickets:      100,
				Bearers:      100,
			}
			if edit := h.editLimits.Load(); edit != nil {
				(*edit)(&limits)
			}
			return limits
		},
	})
	testkit.Must(t, err)
	h.useKey(0)
	h.link, _, err = h.Fleet.Attach(ctx, "host", fleet.Hello{Queue: "queue", Room: 100})
	testkit.Must(t, err)
	var feeding sync.WaitGroup
	feeding.Go(func() {
		if err := h.Feed(h.link, h); ctx.Err() == nil {
			t.Error(err)
		}
	})
	t.Cleanup(feeding.Wait)
	return h
}

func (h *ticketHub) useKey(ttl time.Duration) {
	req := wire.KeyRequest{Allow: []wire.Permission{wire.Read, wire.Write}}
	testkit.Must(h.t, req.TTL.UnmarshalText([]byte(ttl.String())))
	key, err := h.Keys.Create(h.t.Context(), auth.Operator, req, "")
	testkit.Must(h.t, err)
	h.key.Key, err = h.Store.Keys().Get(h.t.Context(), key.ID)
	testkit.Must(h.t, err)
}

// Call ends each live call at once, as an attachment to a command that has written nothing.
func (h *ticketHub) Call(call live.Call) error {
	h.link.Live.Deliver(live.Reply{
		Work: call.Work.ID,
		Head: &live.Head{Shape: copywork.Shape{Format: copywork.FormatStreams}},
		End:  &copywork.Receipt{State: copywork.StateDone},
	}, nil)
	return nil
}

func (*ticketHub) Control(live.Control) error { return nil }
func (h *ticketHub) WatchNames(bool) error    { return nil }
func (h *ticketHub) Synced() error            { return nil }

func (h *ticketHub) Ask(q fleet.Query) error {
	h.link.Answer(q.ID, fleet.Answer{Sandboxes: []wire.Sandbox{{Name: q.Name, Incarnation: "one"}}})
	return nil
}

func (h *ticketHub) Offer(o link.Offer) error {
	ctx, id := h.link.Context(), o.Work.ID
	report := link.Report{Receipt: copywork.Receipt{ID: id, State: copywork.StateDone}}
	switch err := h.Accepted(ctx, "host", id, "one"); {
	case err != nil:
		return err
	case o.Cancel:
		report.Receipt.End(copywork.Errorf(copywork.Canceled, "canceled"))
	case o.Work.Request.Kind == copywork.KindOut:
		shape := copywork.Shape{Format: copywork.FormatFile}
		w, err := h.BeginWrite(ctx, "host", id, blob.Hold{Writer: "agent", Attempt: 1}, shape)
		if err != nil {
			return err
		}
		defer w.End()
		if err := w.Append([]byte("bytes")); err != nil {
			return err
		}
		report.Output = &blob.Sealed{Seal: blob.Seal{Generation: w.Status().Generation, Size: 5}, Shape: shape}
	default:
		return nil
	}
	return h.Report(ctx, "host", report)
}

// pass moves the clock on, and leaves the sweeper asleep.
func (h *ticketHub) pass(d time.Duration) { h.elapsed.Add(int64(d)) }

func (h *ticketHub) sweepAfter(d time.Duration) {
	h.pass(d)
	testkit.Must(h.t, h.sweep(h.t.Context()))
}

func (h *ticketHub) issue(direction copywork.Kind, reusable bool) Bearer {
	w, token, err := h.IssueTicket(
		h.t.Context(),
		h.key,
		wire.TicketRequest{Sandbox: "box", Path: "/f", Direction: direction, Reusable: reusable},
		0,
		"",
	)
	testkit.Must(h.t, err)
	if direction == copywork.KindOut {
		h.ended(w.ID)
	}
	return Bearer{ID: w.ID, Token: token, Claim: "mine"}
}

// use claims a ticket. The transfer is live until the pass is ended.
func (h *ticketHub) use(bearer Bearer) *Pass {
	h.t.Helper()
	pass, err := h.Inspect(h.t.Context(), bearer)
	testkit.Must(h.t, err)
	testkit.Must(h.t, h.Claim(pass))
	return pass
}

// upload sends some bytes, and returns their seal.
func (h *ticketHub) upload(pass *Pass) blob.Seal {
	w, err := h.beginUpload(
		pass.Context,
		pass.Work,
		spool.Begin{Head: spool.Head{Hold: blob.Hold{Writer: "bearer"}, Shape: pass.Work.Request.Shape}},
	)
	testkit.Must(h.t, err)
	defer w.End()
	testkit.Must(h.t, w.Append([]byte("bytes")))
	return blob.Seal{Generation: w.Status().Generation, Size: 5}
}

func (h *ticketHub) ended(id string) work.Work {
	h.t.Helper()
	ctx, cancel := context.WithTimeout(h.t.Context(), testkit.Patience)
	defer cancel()
	w, err := h.Await(ctx, id, nil)
	testkit.Must(h.t, err)
	return w
}

func (h *ticketHub) wantUsable(bearer Bearer, want bool) {
	h.t.Helper()
	pass, err := h.Inspect(h.t.Context(), bearer)
	if err == nil {
		pass.End()
	}
	if want && err != nil || !want && !errors.Is(err, ErrNoTicket) {
		h.t.Errorf("after %s, the ticket gives %v; want usable: %t", time.Duration(h.elapsed.Load()), err, want)
	}
}

// wantKept also fails for bytes that are there, but about to go.
func (h *ticketHub) wantKept(id string) {
	h.t.Helper()
	w, err := h.Store.Work(h.t.Context(), id)
	if _, statErr := os.Stat(filepath.Join(h.dir, id)); err != nil || statErr != nil || w.Cancel != nil {
		h.t.Errorf("after %s, the bytes are taken: %v, %v, %v", time.Duration(h.elapsed.Load()), err, statErr, w.Cancel)
	}
}

func (h *ticketHub) wantEmptySpool() {
	h.t.Helper()
	testkit.Eventually(h.t, "the spool is empty", func() bool {
		files, err := os.ReadDir(h.dir)
		return err == nil && len(files) == 0
	})
}

func TestTicketExpiryIsJudgedAtTheClaim(t *testing.T) {
	for _, direction := range []copywork.Kind{copywork.KindIn, copywork.KindOut} {
		h := newTicketHub(t)
		bearer := h.issue(direction, false)
		h.pass(ticketTTL - 1)
		pass, err := h.Inspect(t.Context(), bearer)
		testkit.Must(t, err)
		h.pass(1)
		if err := h.Claim(pass); !errors.Is(err, ErrNoTicket) {
			t.Errorf("a claim %s at the moment of expiry gave %v", direction, err)
		}
		pass.End()
		h.wantUsable(bearer, false)
	}
}

func TestTicketIsClaimedByOneOfThoseWhoSawItUnused(t *testing.T) {
	for _, direction := range []copywork.Kind{copywork.KindIn, copywork.KindOut} {
		h := newTicketHub(t)
		bearer := h.issue(direction, false)
		bearer.Claim = ""
		passes := make([]*Pass, 64)
		for i := range passes {
			var err error
			passes[i], err = h.Inspect(t.Context(), bearer)
			testkit.Must(t, err)
		}
		var claims sync.WaitGroup
		var wins atomic.Int32
		for _, pass := range passes {
			claims.Go(func() {
				if err := h.Claim(pass); err == nil {
					wins.Add(1)
				} else if !errors.Is(err, ErrNoTicket) {
					t.Error(err)
				}
				pass.End()
			})
		}
		if claims.Wait(); wins.Load() != 1 {
			t.Errorf("%d claims %s won", wins.Load(), direction)
		}
	}
}

func TestTicketTakesNoEmptyTokenWhateverItsRecordHolds(t *testing.T) {
	h := newTicketHub(t)
	for _, hash := range []secret.Hash{nil, {}, secret.Token("").Hash()} {
		unclaimed, claimed := h.issue(copywork.KindIn, false), h.issue(copywork.KindIn, false)
		h.use(claimed).End()
		_, unclaimedErr := h.Store.ChangeWork(
			t.Context(),
			unclaimed.ID,
			func(w *work.Work) error { w.Ticket.Hash = hash; return nil },
		)
		_, claimedErr := h.Store.ChangeWork(
			t.Context(),
			claimed.ID,
			func(w *work.Work) error { w.Ticket.Claim = hash; return nil },
		)
		testkit.Must(t, errors.Join(unclaimedErr, claimedErr))
		unclaimed.Token, claimed.Claim = "", ""
		h.wantUsable(unclaimed, false)
		h.wantUsable(claimed, false)
	}
}

func TestTicketOfAnInternalBlobOpensNothing(t *testing.T) {
	h := newTicketHub(t)
	hashes := map[string]bool{"": true, string(secret.Token("").Hash()): true}
	for _, kind := range []copywork.Kind{copywork.KindIn, copywork.KindOut} {
		request := copywork.Request{Kind: kind, Shape: copywork.Shape{Format: copywork.FormatFile}}
		w, _, err := h.Submit(t.Context(), h.key, Submission{Sandbox: "box", Request: request})
		testkit.Must(t, err)
		if hashes[string(w.Ticket.Hash)] {
			t.Errorf("a copy %s has a blank or shared token", kind)
		}
		hashes[string(w.Ticket.Hash)] = true

		// Nobody is told the token, so plant a known one, and a time in which it would hold.
		bearer := Bearer{ID: w.ID, Token: secret.Mint(secret.Ticket, w.ID)}
		for _, issued := range []bool{false, true} {
			_, err = h.Store.ChangeWork(t.Context(), w.ID, func(w *work.Work) error {
				w.Ticket = work.Ticket{
					Hash:    bearer.Token.Hash(),
					Expires: h.Now().Add(time.Hour),
					Issued:  w.Ticket.Issued || issued,
				}
				return nil
			})
			testkit.Must(t, err)
			h.wantUsable(bearer, issued)
		}
	}
}

func TestTicketIsExtendedByItsClaim(t *testing.T) {
	h := newTicketHub(t)
	bearer := h.issue(copywork.KindIn, false)
	h.pass(ticketTTL - time.Second)
	pass := h.use(bearer)
	if left := pass.Work.Ticket.Expires.Sub(h.Now()); left != ticketTTL {
		t.Errorf("the claim left %s", left)
	}
	h.upload(pass)
	h.pass(time.Minute)
	pass.End()

	h.sweepAfter(ticketTTL - time.Second)
	h.wantUsable(bearer, true)
	h.wantKept(bearer.ID)
	h.sweepAfter(time.Second)
	h.wantUsable(bearer, false)
	if err := h.ended(bearer.ID).Receipt.Err(); !errors.Is(err, copywork.Expired) {
		t.Errorf("the abandoned upload ended with %v", err)
	}
	h.wantEmptySpool()
}

func TestTicketKeepsItsBytesWhileATransferIsLive(t *testing.T) {
	h := newTicketHub(t)
	up := h.use(h.issue(copywork.KindIn, false))
	down := h.use(h.issue(copywork.KindOut, false))
	reusable := h.use(h.issue(copywork.KindOut, true))
	h.upload(up)
	for range 4 {
		h.sweepAfter(ticketTTL + time.Second)
		for _, pass := range []*Pass{up, down, reusable} {
			h.wantKept(pass.Work.ID)
		}
	}
	h.wantUsable(reusable.bearer, false) // using it does not make it last
	for _, pass := range []*Pass{up, down, reusable} {
		pass.End()
	}
	h.sweepAfter(ticketTTL)
	h.wantEmptySpool()
}

func TestTicketUploadThatIsWholeLastsUntilTheWorkTimeout(t *testing.T) {
	h := newTicketHub(t)
	pass := h.use(h.issue(copywork.KindIn, false))
	_, err := h.Seal(t.Context(), pass.Work, h.upload(pass), wire.Skips{})
	testkit.Must(t, err)
	pass.End()
	h.sweepAfter(ticketWorkTimeout - time.Second)
	h.wantKept(pass.Work.ID)
	h.sweepAfter(time.Second)
	h.wantEmptySpool()
}

func TestTicketThatIsNeverClaimedIsSwept(t *testing.T) {
	h := newTicketHub(t)
	up, down := h.issue(copywork.KindIn, false), h.issue(copywork.KindOut, false)
	h.sweepAfter(ticketTTL - time.Second)
	h.wantUsable(up, true)
	h.wantKept(down.ID)
	h.sweepAfter(time.Second)
	h.wantEmptySpool()
	if err := h.ended(up.ID).Receipt.Err(); !errors.Is(err, copywork.Expired) {
		t.Errorf("the upload ended with %v", err)
	}
	h.sweepAfter(h.Limits().Receipts)
	if left, err := h.Receipts(t.Context(), h.key, wire.WorkFilter{}, "", 10); err != nil || len(left) > 0 {
		t.Errorf("the store still has %v (%v)", left, err)
	}
}

func TestTicketEndsWithItsKey(t *testing.T) {
	h := newTicketHub(t)
	h.useKey(time.Minute)
	bearer := h.issue(copywork.KindOut, true)
	h.pass(time.Minute - time.Second)
	h.wantUsable(bearer, true)
	h.pass(time.Second)
	h.wantUsable(bearer, false)
}

func TestALiveTransferHasTimeToResumeAfterACrash(t *testing.T) {
	for _, direction := range []copywork.Kind{copywork.KindIn, copywork.KindOut} {
		h := newTicketHub(t)
		pass := h.use(h.issue(direction, false))
		for range 20 {
			h.sweepAfter(ticketTTL / 8)
			w, err := h.Store.Work(t.Context(), pass.Work.ID)
			if left := w.Ticket.Expires.Sub(h.Now()); err != nil || left < ticketTTL*3/4 {
				t.Fatalf("a ticket %s has %s left on disk: %v", direction, left, err)
			}
		}
		pass.End()
	}
}
