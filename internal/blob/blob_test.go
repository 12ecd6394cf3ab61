package blob_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/testkit"
)

var (
	policy  = blob.Policy{Stall: time.Minute, Outage: 30 * time.Second}
	errCut  = copywork.Errorf(copywork.HubUnreachable, "cut")
	content = []byte(testkit.NoiseString(1, 5*blob.ChunkSize+123))
)

func digestOf(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

// sink is a hub that keeps one generation.
type sink struct {
	ctx        context.Context
	generation string
	data       []byte
	// fault sees each piece after it is stored, and may take bytes back.
	fault func(*sink) error
}

func (s *sink) connect(ctx context.Context, hold blob.Hold, _ copywork.Shape) (blob.Conn, int64, error) {
	if s.ctx = ctx; hold.Generation() != s.generation {
		s.generation, s.data = hold.Generation(), nil
	}
	return s, int64(len(s.data)), nil
}

func (s *sink) Send(p []byte) error {
	s.data = append(s.data, p...)
	return s.fault(s)
}

func (s *sink) End(blob.Seal) error { return nil }

// once runs fault at the first piece that goes beyond offset.
func once(offset int, fault func(*sink) error) func(*sink) error {
	done := false
	return func(s *sink) error {
		if done || len(s.data) <= offset {
			return nil
		}
		done = true
		return fault(s)
	}
}

func loseAll(s *sink) error { s.data = nil; return errCut }

func TestSend(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for name, c := range map[string]struct {
		fault    func(*sink) error
		pipe     bool
		patience time.Duration
		runs     int
		fails    string
	}{
		"cuts that lose part of the window": {pipe: true, patience: testkit.Patience, runs: 1, fault: func(s *sink) error {
			if random.IntN(8) > 0 {
				return nil
			}
			s.data = s.data[:max(len(s.data)-random.IntN(64<<10), 0)]
			return errCut
		}},
		"endless cuts, with progress between them": {runs: 1, fault: func(*sink) error { return errCut }},
		"a connection that stalls": {runs: 1,
			fault: once(100, func(s *sink) error { <-s.ctx.Done(); return s.ctx.Err() })},
		"a loss beyond the window": {runs: 2, fault: once(4*blob.ChunkSize, loseAll)},
		"the same, from a pipe": {runs: 1, fault: once(4*blob.ChunkSize, loseAll), pipe: true,
			fails: "cannot be rewound"},
		"a hub that keeps nothing": {runs: 1, fault: loseAll, fails: "cut"},
		"a refusal": {runs: 1, fault: func(*sink) error { return copywork.NoSpace },
			fails: "no_space"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				hub, runs := &sink{fault: c.fault}, 0
				policy := blob.Policy{Stall: 50 * time.Millisecond, Outage: c.patience}
				sealed, err := blob.Sender{
					Sink:   hub.connect,
					Policy: policy,
					Writer: "w",
					Window: 2,
					Once:   c.pipe,
				}.Send(
					t.Context(),
					func(w *blob.Writer) error {
						runs++
						_, err := w.Write(content)
						return err
					},
				)
				switch {
				case runs != c.runs:
					t.Errorf("the source was read %d times: %v", runs, err)
				case c.fails != "":
					if err == nil || !strings.Contains(err.Error(), c.fails) {
						t.Errorf("the error is %v", err)
					}
				case err != nil:
					t.Error(err)
				case !bytes.Equal(hub.data, content) || sealed.Seal != blob.Seal{Generation: hub.generation,
					Size: int64(len(content)), SHA256: digestOf(content)}:
					t.Errorf("the hub has %d bytes, sealed as %+v", len(hub.data), sealed.Seal)
				}
			})
		})
	}
}

func TestOnlyASmallBlobIsInline(t *testing.T) {
	for size, inline := range map[int]bool{0: true, blob.InlineSize - 1: true, blob.InlineSize: false} {
		hub := &sink{fault: func(*sink) error { return nil }}
		sealed, err := blob.Sender{
			Sink:   hub.connect,
			Policy: policy,
			Writer: "w",
			Window: 2,
		}.Send(
			t.Context(),
			func(w *blob.Writer) error {
				_, err := w.Write(content[:size])
				return err
			},
		)
		testkit.Must(t, err)
		if sealed.IsInline() != inline || !bytes.Equal(append(hub.data, sealed.Content...), content[:size]) {
			t.Errorf("of %d bytes, %d are inline and %d on the hub", size, len(sealed.Content), len(hub.data))
		}
	}
}

// visit is what one connection to a source gives: up to n bytes of a generation, and
// then end.
type visit struct {
	generation string
	data       []byte
	n          int
	end        error
}

// serve plays the visits in turn, and then is unreachable. Each is sealed as the
// given content.
func serve(sealedAs []byte, visits ...visit) blob.Source {
	return func(_ context.Context, _ string, offset int64) (*blob.Stream, error) {
		if len(visits) == 0 {
			return nil, errCut
		}
		v := visits[0]
		visits = visits[1:]
		rest := v.data[min(int(offset), len(v.data)):]
		return &blob.Stream{
			Generation: v.generation,
			Body: io.NopCloser(
				iotest.DataErrReader(io.MultiReader(bytes.NewReader(rest[:min(v.n, len(rest))]), iotest.ErrReader(v.end))),
			),
			Seal: func() (blob.Seal, error) {
				return blob.Seal{Generation: v.generation, Size: int64(len(sealedAs)), SHA256: digestOf(sealedAs)}, nil
			},
		}, nil
	}
}

func TestReceive(t *testing.T) {
	const all = 100
	good, other := []byte("the quick brown fox"), []byte("THE QUICK BROWN FOX")
	for name, c := range map[string]struct {
		visits []visit
		pipe   bool
		runs   int
		fails  error
	}{
		"cuts": {visits: []visit{{"1", good, 3, errCut}, {"1", good, 0, errCut}, {"1", good, all, io.EOF}},
			pipe: true, runs: 1},
		"an end that is early": {visits: []visit{{"1", good, 3, io.EOF}, {"1", good, all, io.EOF}}, runs: 1},
		"and no more after it": {visits: []visit{{"1", good, 3, io.EOF}}, runs: 1, fails: copywork.HubUnreachable},
		"other bytes":          {visits: []visit{{"1", other, all, io.EOF}}, runs: 1, fails: copywork.DigestMismatch},
		"more bytes": {visits: []visit{{"1", []byte(string(good) + "!"), all, io.EOF}}, runs: 1,
			fails: copywork.DigestMismatch},
		"a new generation": {visits: []visit{{"1", other, 3, blob.ErrStale}, {"2", good, all, io.EOF}}, runs: 2},
		"an unannounced new one": {visits: []visit{{"1", other, 3, errCut}, {"2", good, all, io.EOF},
			{"2", good, all, io.EOF}}, runs: 2},
		"a new one, into a pipe": {visits: []visit{{"1", other, 3, blob.ErrStale}}, pipe: true, runs: 1,
			fails: copywork.SourceChanged},
		"before its first byte": {visits: []visit{{"1", other, 0, blob.ErrStale}, {"2", good, all, io.EOF}}, pipe: true,
			runs: 2},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var got []byte
				runs := 0
				digest, err := blob.Receiver{
					Source: serve(good, c.visits...),
					Policy: policy,
					Once:   c.pipe,
				}.Receive(
					t.Context(),
					func(_ copywork.Shape, r io.Reader) (err error) {
						runs++
						got, err = io.ReadAll(r)
						return err
					},
				)
				if !errors.Is(err, c.fails) || runs != c.runs ||
					err == nil && (!bytes.Equal(got, good) || digest != digestOf(good)) {
					t.Errorf("run %d gave %q and %v", runs, got, err)
				}
			})
		})
	}
}

func TestConsumerThatStopsEarlyHasVerifiedNothing(t *testing.T) {
	_, err := blob.Receiver{Source: blob.Inline(copywork.Shape{}, []byte("abc")).Source, Policy: policy}.
		Receive(t.Context(), func(copywork.Shape, io.Reader) error { return nil })
	if err == nil {
		t.Error("it passed for a success")
	}
}

// silence is a stream that has no bytes, and is cut after some time.
type silence time.Duration

func (s silence) Read([]byte) (int, error) {
	time.Sleep(time.Duration(s))
	return 0, errCut
}

func TestCutsOfASilentStreamAreAnOutageOnlyIfNoConnectionLasts(t *testing.T) {
	const cuts = 200
	for lasts, want := range map[time.Duration]error{0: copywork.HubUnreachable, 20 * time.Second: nil} {
		synctest.Test(t, func(t *testing.T) {
			whole := serve(content, visit{"1", content, len(content), io.EOF})
			connections := 0
			source := func(ctx context.Context, generation string, offset int64) (*blob.Stream, error) {
				connections++
				if connections > cuts {
					return whole(ctx, generation, offset)
				}
				return &blob.Stream{Generation: "1", Body: io.NopCloser(silence(lasts))}, nil
			}
			discard := func(_ copywork.Shape, r io.Reader) error {
				_, err := io.Copy(io.Discard, r)
				return err
			}
			_, err := blob.Receiver{Source: source, Policy: policy}.Receive(t.Context(), discard)
			if !errors.Is(err, want) {
				t.Errorf("with connections that last %s, the error is %v, not %v", lasts, err, want)
			}
		})
	}
}
