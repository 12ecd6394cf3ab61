package client

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// causes are what a caller may give its context. The last two could pass for results of the call itself.
var causes = []error{
	nil,
	errors.New("the server is stopping"),
	io.EOF,
	copywork.Errorf(copywork.NotFound, "another call failed"),
}

func requireContextError(t *testing.T, what string, err, want error, code copywork.Code) {
	t.Helper()
	if !errors.Is(err, want) || codeOf(err) != code || errors.Is(err, fs.ErrNotExist) {
		t.Errorf("%s: the error %v [%s] should match %q and %s", what, err, codeOf(err), want, code)
	}
}

func TestEveryCallReportsAContextThatHasEnded(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	s := newCallFixture(t, r, r.Client(r.Config))
	work := s.detachedCopy()
	all := map[string]func(context.Context) error{
		"Stat":         func(ctx context.Context) error { return errorOf(s.client.Stat(ctx, s.at("src"))) },
		"Wait":         func(ctx context.Context) error { return errorOf(s.client.Wait(ctx, work)) },
		"Cancel":       func(ctx context.Context) error { return errorOf(s.client.Cancel(ctx, work)) },
		"FetchOutput":  func(ctx context.Context) error { return errorOf(s.client.FetchOutput(ctx, work, nil, nil)) },
		"CreateToken":  func(ctx context.Context) error { return errorOf(s.client.CreateToken(ctx, client.TokenRequest{})) },
		"AwaitDrained": func(ctx context.Context) error { return errorOf(s.client.AwaitDrained(ctx, "host")) },
		"Sandboxes": func(ctx context.Context) error {
			for _, err := range s.client.Sandboxes(ctx) {
				return err
			}
			return nil
		},
	}
	for name, do := range calls {
		all[name] = func(ctx context.Context) error { return errorOf(do(ctx, s, client.Options{})) }
	}
	for _, cause := range causes {
		canceled, cancel := context.WithCancelCause(t.Context())
		cancel(cause)
		expired, release := context.WithDeadlineCause(t.Context(), time.Now(), cause)
		for name, do := range all {
			requireContextError(t, name, do(canceled), context.Canceled, copywork.Canceled)
			requireContextError(t, name, do(expired), context.DeadlineExceeded, copywork.Timeout)
		}
		release()
	}
}

func errorOf[T any](_ T, err error) error { return err }

func TestAContextThatEndsDuringATransfer(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	direct, large := r.Client(r.Config), testkit.NoiseString(1, 256<<10)
	for _, name := range []string{"CopyIn", "SyncIn", "CopyOut", "SyncOut", "ReadFile", "Fetch", "FetchTo"} {
		for _, cause := range causes {
			ctx, cancel := context.WithCancelCause(t.Context())
			s := newCallFixture(t, r, behindProxy(t, r, func(w http.ResponseWriter, req *http.Request, hub http.Handler) {
				if !strings.HasSuffix(req.URL.Path, "/content") && !strings.HasSuffix(req.URL.Path, "/file") {
					hub.ServeHTTP(w, req)
					return
				}
				cancel(cause)
				w.WriteHeader(http.StatusBadGateway)
			}))
			s.direct = direct
			testkit.WriteFile(t, s.local+"/src/b.txt", large)
			testkit.WriteFile(t, s.guest+"/src/b.txt", large)
			_, err := calls[name](ctx, s, client.Options{})
			requireContextError(t, name, err, context.Canceled, copywork.Canceled)
			cancel(nil)
		}
	}
}

func TestAMissingPathMatchesErrNotExist(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	s := newCallFixture(t, r, r.Client(r.Config))
	testkit.Must(t, errors.Join(os.RemoveAll(s.guest), os.RemoveAll(s.local+"/src")))
	for _, name := range strings.Fields("CopyIn Stage SyncIn CopyOut SyncOut ReadFile ReadArchive List Remove Move") {
		if _, err := calls[name](t.Context(), s, client.Options{}); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestAnOverlongPathIsALimit(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	s := newCallFixture(t, r, r.Client(r.Config))
	s.guestPath = strings.Repeat("/long", 14_000)
	ticket := client.TicketRequest{Sandbox: "box", Path: s.guestPath, Direction: copywork.KindOut}
	got := map[string]error{
		"Stat":         errorOf(s.client.Stat(t.Context(), s.at("f"))),
		"CreateTicket": errorOf(s.client.CreateTicket(t.Context(), ticket)),
	}
	for name, do := range calls {
		if !strings.HasPrefix(name, "Fetch") { // they take no guest path
			got[name] = errorOf(do(t.Context(), s, client.Options{}))
		}
	}
	for name, err := range got {
		if !errors.Is(err, copywork.LimitExceeded) {
			t.Errorf("%s: %.200v [%s]", name, err, codeOf(err))
		}
	}
}
