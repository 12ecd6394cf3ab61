package live

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// openRoute makes a request of one of a sandbox's routes as the admin. It takes "METHOD ROUTE", and headers as
// "Name: value". The body is closed when the test ends.
func openRoute(w rig.Workspace, line string, headers ...string) *http.Response {
	w.Helper()
	method, route, _ := strings.Cut(line, " ")
	req, err := http.NewRequestWithContext(w.Context(), method, w.Rig.URL+"/v1/sandboxes/"+w.Box+route, nil)
	w.Must(err)
	req.Header.Set("Authorization", "Bearer "+w.Rig.Config.Key)
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		req.Header.Set(name, value)
	}
	resp, err := w.Rig.HTTP().Do(req)
	w.Must(err)
	w.Cleanup(func() { _ = resp.Body.Close() })
	return resp
}

// answer is a whole response.
type answer struct {
	status          int
	header, trailer http.Header
	body            string
}

// ask is openRoute for an answer that ends, and that must have the given status.
func ask(w rig.Workspace, status int, line string, headers ...string) answer {
	w.Helper()
	resp := openRoute(w, line, headers...) //nolint:bodyclose // openRoute closes it
	body, err := io.ReadAll(resp.Body)
	w.Must(err)
	if resp.StatusCode != status {
		w.Fatalf("%s with %q answered %d, want %d: %.300s", line, headers, resp.StatusCode, status, body)
	}
	return answer{status: resp.StatusCode, header: resp.Header, trailer: resp.Trailer, body: string(body)}
}

// digestField returns the value of a Repr-Digest, written without the product's help.
func digestField(content string) string {
	sum := sha256.Sum256([]byte(content))
	return "sha-256=:" + base64.StdEncoding.EncodeToString(sum[:]) + ":"
}

func hexDigest(content string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(content))) }

// sameBytes is rig.Equal for content that is too long to print.
func sameBytes(t testing.TB, what, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("%s has %d bytes, %.40q; want %d, %.40q", what, len(got), got, len(want), want)
	}
}

// writeSparse makes a file of the given size that is a hole, except for its last bytes.
func writeSparse(t testing.TB, path string, size int64, end string) {
	t.Helper()
	file, err := os.Create(path)
	testkit.Must(t, err)
	defer file.Close()
	_, err = file.WriteAt([]byte(end), size-int64(len(end)))
	testkit.Must(t, err)
}
