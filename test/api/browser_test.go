package api

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/manual"
	"example.com/sluice/test/internal/rig"
)

// user picks a file in the guide's page, and tells the backend of any failure.
const user = `<script>
  onunhandledrejection = (event) => fetch("/failure", { method: "POST", body: String(event.reason) });
  const picked = new DataTransfer();
  picked.items.add(new File(["<b>é</b>".repeat(50000)], "picked.html", { type: "text/html" }));
  picker.files = picked.files;
  picker.dispatchEvent(new Event("change"));
</script>`

func TestBrowserOnAnotherOriginUsesTickets(t *testing.T) {
	t.Parallel()
	chromium, routes := testkit.NeedProgram(t, "chromium"), http.NewServeMux()
	backend := httptest.NewServer(routes)
	defer backend.Close()
	h := start(t, rig.Options{HubConfig: fmt.Sprintf("cors_origins = [%q]", backend.URL)})

	const savedAs = "résumé; 日本語.html"
	picker := manual.Block(t, "docs/guides/tickets.md", "picker.onchange")
	page, sluice := `<!doctype html><meta charset="utf-8">`+picker+user, h.Client(h.Config)
	routes.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, page) })
	routes.HandleFunc("POST /failure", func(_ http.ResponseWriter, r *http.Request) {
		reason, _ := io.ReadAll(r.Body)
		t.Errorf("the page failed: %s", reason)
	})
	for route, direction := range map[string]copywork.Kind{"POST /upload-link": copywork.KindIn,
		"POST /download-link": copywork.KindOut} {
		routes.HandleFunc(route, func(w http.ResponseWriter, r *http.Request) {
			ticket, err := sluice.CreateTicket(
				r.Context(),
				client.TicketRequest{Sandbox: "box", Path: "/picked", Direction: direction, Filename: savedAs},
			)
			if err != nil {
				t.Error(err)
			}
			_, _ = io.WriteString(w, ticket.Link)
		})
	}

	home := testkit.TempDir(t)
	saved := filepath.Join(home, "Downloads", savedAs)
	args := []string{
		"--headless",
		"--disable-gpu",
		"--disable-quic",
		"--no-first-run",
		"--disable-background-networking",
		"--disable-component-update",
		"--disable-sync",
		"--user-data-dir=" + filepath.Join(
			home,
			"profile",
		),
		"--no-proxy-server",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
		"--ignore-certificate-errors-spki-list=" + h.publicKeyPin(t),
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox")
	}
	browser := launchFamily(
		t,
		rig.Command(
			chromium,
			[]string{"HOME=" + home, "TMPDIR=" + home, "XDG_CONFIG_HOME=" + home, "LC_ALL=C.UTF-8"},
			append(args, backend.URL)...),
	)
	testkit.Eventually(t, "the browser saves "+savedAs, func() bool {
		if browser.Exited() || t.Failed() {
			t.Fatalf("the browser's log:\n%s", browser.Log())
		}
		info, err := os.Stat(saved)
		return err == nil && info.Size() > 0
	})
	content := strings.Repeat("<b>é</b>", 50000)
	h.admin(t).has("picked", content)
	rig.Equal(t, "the saved file's digest", hexDigest(testkit.ReadFile(t, saved)), hexDigest(content))
}

// publicKeyPin names the hub's key, so that the browser trusts that one alone.
func (h *hub) publicKeyPin(t *testing.T) string {
	conn := h.admin(t).raw("")
	sum := sha256.Sum256(conn.ConnectionState().PeerCertificates[0].RawSubjectPublicKeyInfo)
	return base64.StdEncoding.EncodeToString(sum[:])
}
