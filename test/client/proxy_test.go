package client

import (
	"bytes"
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// interceptor handles a request in a proxy. It can pass the request on to hub, answer by itself, or both.
type interceptor func(w http.ResponseWriter, req *http.Request, hub http.Handler)

// behindProxy returns a client that reaches the hub through an HTTPS reverse proxy on loopback.
func behindProxy(t *testing.T, r *rig.Rig, intercept interceptor) *client.Client {
	target, err := url.Parse(r.URL)
	testkit.Must(t, err)
	hub := httputil.NewSingleHostReverseProxy(target)
	hub.Transport = r.HTTP().Transport
	hub.FlushInterval = -1
	hub.ErrorLog = log.New(io.Discard, "", 0)
	server := httptest.NewTLSServer(
		http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) { intercept(w, req, hub) }),
	)
	t.Cleanup(server.Close)
	cfg := r.Config
	cfg.URL = server.URL
	cfg.CA = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	return r.Client(cfg)
}

// loseFirstAnswers passes every request on, but replaces the first answer on each route by an error of the proxy's own.
func loseFirstAnswers(status int) interceptor {
	var seen sync.Map
	return func(w http.ResponseWriter, req *http.Request, hub http.Handler) {
		if _, again := seen.LoadOrStore(req.Method+req.URL.Path+req.Header.Get("Idempotency-Key"), true); again {
			hub.ServeHTTP(w, req)
			return
		}
		if !strings.HasSuffix(req.URL.Path, "/watch") { // The answer to a watch has no end to wait for.
			hub.ServeHTTP(httptest.NewRecorder(), req)
		}
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		_, _ = io.WriteString(w, `{"code":"GatewayError","message":"try again"}`)
	}
}

func TestAProxysErrorIsRetriedAndTheWorkRunsOnce(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	direct := r.Client(r.Config)
	for _, status := range []int{http.StatusInternalServerError, 520, 524, http.StatusTooManyRequests} {
		t.Run(fmt.Sprint(status), func(t *testing.T) {
			t.Parallel()
			c := behindProxy(t, r, loseFirstAnswers(status))
			// A second run of Remove or Move would fail, because its source is gone.
			for name, do := range calls {
				s := newCallFixture(t, r, c)
				s.direct = direct
				if _, err := do(t.Context(), s, client.Options{}); err != nil && name != "Exec" {
					t.Errorf("%s: %v", name, err)
				}
			}

			s, large := newCallFixture(t, r, c), testkit.NoiseString(1, 2<<20)
			_, err := c.WriteFile(t.Context(), s.at("large"), strings.NewReader(large), client.Options{})
			testkit.Must(t, err)
			_, err = c.ReadFile(t.Context(), s.at("large"), &s.output, client.Options{})
			if err != nil || s.output.String() != large {
				t.Errorf("%d of %d bytes came back: %v", s.output.Len(), len(large), err)
			}

			_, err = c.CreateKey(t.Context(), client.KeyRequest{Name: t.Name(), Allow: []client.Permission{client.Read}})
			testkit.Must(t, err)
			made := 0
			for key, err := range c.Keys(t.Context()) {
				testkit.Must(t, err)
				if key.Name == t.Name() {
					made++
				}
			}
			if made != 1 {
				t.Errorf("%d keys were made", made)
			}
		})
	}
}

func TestARepeatedRemovalOfAProviderSucceeds(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	c := behindProxy(t, r, loseFirstAnswers(http.StatusBadGateway))
	testkit.Must(t, c.RemoveProvider(t.Context(), "host"))
	if err := c.RemoveProvider(t.Context(), "host"); !errors.Is(err, copywork.NotFound) {
		t.Errorf("the removal of a provider that is gone gave %v", err)
	}
}

func isDownload(req *http.Request) bool {
	return req.Method == http.MethodGet && strings.HasSuffix(req.URL.Path, "/content")
}

func TestWhatAProxyAnswers(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	testkit.WriteFile(t, r.Box+"/large", testkit.NoiseString(1, 1<<20))
	large := client.Remote{Sandbox: "box", Path: "/large"}

	t.Run("Retry-After is honoured", func(t *testing.T) {
		t.Parallel()
		var openAt atomic.Pointer[time.Time]
		c := behindProxy(t, r, func(w http.ResponseWriter, req *http.Request, hub http.Handler) {
			if openAt.CompareAndSwap(nil, new(time.Now().Add(time.Second))) {
				w.Header().Set("Retry-After", "1")
				w.WriteHeader(http.StatusTooManyRequests)
				return
			}
			if early := time.Until(*openAt.Load()); early > 0 {
				t.Errorf("the request came %s too early", early)
			}
			hub.ServeHTTP(w, req)
		})
		_, err := c.Stat(t.Context(), large)
		testkit.Must(t, err)
	})

	for status, want := range map[int]copywork.Code{
		http.StatusPreconditionFailed: copywork.HubUnreachable,
		http.StatusNoContent:          copywork.InvalidRequest,
	} {
		t.Run(fmt.Sprint("a download that always gets ", status, " ends"), func(t *testing.T) {
			t.Parallel()
			const tooMany = 25
			var tries atomic.Int64
			c := behindProxy(t, r, func(w http.ResponseWriter, req *http.Request, hub http.Handler) {
				if isDownload(req) && tries.Add(1) < tooMany {
					w.WriteHeader(status)
					return
				}
				hub.ServeHTTP(w, req)
			})
			_, err := c.CopyOut(t.Context(), large, r.Path(fmt.Sprint(status)), client.Options{})
			if !errors.Is(err, want) {
				t.Errorf("after %d tries the error is %v", tries.Load(), err)
			}
		})
	}

	t.Run("a download outlasts a busy hub", func(t *testing.T) {
		t.Parallel()
		var refused atomic.Bool
		c := behindProxy(t, r, func(w http.ResponseWriter, req *http.Request, hub http.Handler) {
			if !isDownload(req) || refused.Swap(true) {
				hub.ServeHTTP(w, req)
				return
			}
			w.Header().Set("Content-Type", "application/problem+json")
			w.WriteHeader(http.StatusTooManyRequests)
			_, _ = io.WriteString(w, `{"status":429,"code":"busy","detail":"too many open files"}`)
		})
		_, err := c.ReadFile(t.Context(), large, io.Discard, client.Options{})
		testkit.Must(t, err)
	})

	t.Run("a list whose cursor is dropped ends", func(t *testing.T) {
		t.Parallel()
		c := behindProxy(t, r, func(w http.ResponseWriter, req *http.Request, hub http.Handler) {
			if req.Method == http.MethodGet {
				req.URL.RawQuery = "limit=1"
			}
			hub.ServeHTTP(w, req)
		})
		_, err := c.CreateKey(t.Context(), client.KeyRequest{Allow: []client.Permission{client.Read}})
		testkit.Must(t, err)
		listed := 0
		for _, err = range c.Keys(t.Context()) {
			if listed++; listed > 10 {
				break
			}
		}
		if !errors.Is(err, copywork.InvalidRequest) {
			t.Errorf("after %d items the error is %v", listed, err)
		}
	})

	t.Run("a refusal of the size is a limit", func(t *testing.T) {
		t.Parallel()
		for _, status := range []int{
			http.StatusRequestEntityTooLarge, http.StatusRequestURITooLong, http.StatusRequestHeaderFieldsTooLarge,
		} {
			c := behindProxy(t, r, func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { w.WriteHeader(status) })
			if _, err := c.Mkdir(t.Context(), large, client.Options{}); !errors.Is(err, copywork.LimitExceeded) {
				t.Errorf("status %d gave %v", status, err)
			}
		}
	})
}

// A change whose bytes are still to come cannot run without its client, so its outcome is known. The test ends the
// client's wait for an answer through the context, which is quicker than the 30 seconds after which it gives up.
func TestALostAnswerHidesOnlyTheOutcomeOfAWholeChange(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	for _, test := range []struct {
		call string
		size int
		want copywork.Code
	}{
		{"SyncIn", 1 << 20, copywork.Canceled},
		{"CopyIn", 1 << 20, copywork.Canceled},
		{"SyncIn", 1, copywork.OutcomeUnknown},
	} {
		t.Run(fmt.Sprint(test.call, " of ", test.size, " bytes"), func(t *testing.T) {
			t.Parallel()
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			s := newCallFixture(t, r, behindProxy(t, r, func(w http.ResponseWriter, req *http.Request, hub http.Handler) {
				if req.Method == http.MethodPost {
					body, _ := io.ReadAll(req.Body)
					req.Body = io.NopCloser(bytes.NewReader(body))
					if !bytes.Contains(body, []byte(`"kind":"index"`)) {
						hub.ServeHTTP(httptest.NewRecorder(), req)
						cancel()
						w.WriteHeader(http.StatusBadGateway)
						return
					}
				}
				hub.ServeHTTP(w, req)
			}))
			testkit.WriteFile(t, s.local+"/src/payload", testkit.NoiseString(1, test.size))
			_, err := calls[test.call](ctx, s, client.Options{})
			if codeOf(err) != test.want || !errors.Is(err, context.Canceled) {
				t.Errorf("the error is %v [%s]", err, codeOf(err))
			}
		})
	}
}
