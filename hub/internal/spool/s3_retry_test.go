package spool

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"example.com/sluice/internal/testkit"
)

// A server that refuses a request at once leaves the client still sending its body. The race detector reports any
// state that the next attempt shares with that request.
func TestAPutThatIsRefusedEarlyIsRepeatedWhole(t *testing.T) {
	data := []byte(testkit.NoiseString(1, 8<<20))
	var attempts atomic.Int64
	objects := objectsAt(t, func(w http.ResponseWriter, r *http.Request) {
		if attempts.Add(1) < maxAttempts {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		if got, err := io.ReadAll(r.Body); err != nil || !bytes.Equal(got, data) {
			t.Errorf("the server got %d bytes that differ from the object's %d: %v", len(got), len(data), err)
		}
	})
	testkit.Must(t, objects.put(t.Context(), "name", data))
}

func TestAForbiddenPutIsNotRepeated(t *testing.T) {
	var attempts atomic.Int64
	objects := objectsAt(t, func(w http.ResponseWriter, _ *http.Request) {
		attempts.Add(1)
		w.WriteHeader(http.StatusForbidden)
	})
	err := objects.put(t.Context(), "name", []byte("data"))
	if err == nil || !strings.Contains(err.Error(), "status 403") || attempts.Load() != 1 {
		t.Errorf("%d attempts ended with %v", attempts.Load(), err)
	}
}

// objectsAt returns a folder of a bucket on a server that answers with serve.
func objectsAt(t *testing.T, serve http.HandlerFunc) *objects {
	t.Setenv("AWS_ACCESS_KEY_ID", "id")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "secret")
	server := httptest.NewServer(serve)
	t.Cleanup(server.Close)
	objects, err := connect(Location{URL: "s3://bucket", Endpoint: server.URL, Region: "region"}, "folder")
	testkit.Must(t, err)
	return objects
}
