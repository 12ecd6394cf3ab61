package client

import (
	"context"
	"encoding/json"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/wire"
)

func TestAHubThatAnswersShortPollsIsNotDown(t *testing.T) {
	running := copywork.Receipt{ID: "work", State: copywork.StateRunning}
	for name, wait := range map[string]func(context.Context, *Client) error{
		"for a receipt": func(ctx context.Context, c *Client) error {
			_, err := c.poll(ctx, running)
			return err
		},
		"for an output": func(ctx context.Context, c *Client) error {
			_, _, err := c.fetch(ctx, running, consumer{})
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			// The server acts as a proxy that cuts every long poll. The test ends the wait after the third cut.
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			var cuts atomic.Int32
			c := clientOf(t, func(w http.ResponseWriter, r *http.Request) {
				switch {
				case r.FormValue("wait") == "20s":
					if cuts.Add(1) == 3 {
						cancel()
					}
					w.WriteHeader(http.StatusGatewayTimeout)
				case r.Form.Has("offset"):
					w.Header().Set(wire.HeaderWork, running.ID)
					w.WriteHeader(http.StatusNoContent)
				default:
					_ = json.NewEncoder(w).Encode(running)
				}
			})
			if err := wait(ctx, c); cuts.Load() != 3 {
				t.Errorf("the client gave up after %d cuts: %v", cuts.Load(), err)
			}
		})
	}
}

func TestCutsOfASilentFollowAreSeparateOutages(t *testing.T) {
	t.Parallel()
	var connections atomic.Int32
	c := clientOf(t, func(w http.ResponseWriter, _ *http.Request) {
		if connections.Add(1) > 2 {
			w.WriteHeader(http.StatusNotFound)
			return
		}
		w.Header().Set("Content-Type", wire.JSONLines)
		_ = http.NewResponseController(w).Flush()
		time.Sleep(2 * blob.SteadyConnection) // The client must see that this connection has lasted.
		panic(http.ErrAbortHandler)
	})
	if _, err := c.Logs(t.Context(), "work", LogOptions{Follow: true}); connections.Load() <= 2 {
		t.Errorf("the client gave up after %d connections: %v", connections.Load(), err)
	}
}
