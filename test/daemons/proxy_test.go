package daemons

import (
	"encoding/base64"
	"encoding/pem"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"example.com/sluice/agent"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// tunnel is a proxy that wants a password, and connects only to the addresses it knows.
type tunnel struct {
	routes map[string]string
	// up counts the bytes that it has passed on from its clients.
	up atomic.Int64
}

const proxyUser = "agent:hunter2"

func (p *tunnel) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("Proxy-Authorization") != "Basic "+base64.StdEncoding.EncodeToString([]byte(proxyUser)) {
		w.WriteHeader(http.StatusProxyAuthRequired)
		return
	}
	target, known := p.routes[r.Host]
	if r.Method != http.MethodConnect || !known {
		w.WriteHeader(http.StatusForbidden)
		return
	}
	far, err := net.Dial("tcp", target)
	if err != nil {
		w.WriteHeader(http.StatusBadGateway)
		return
	}
	defer far.Close()
	near, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	_, _ = io.WriteString(near, "HTTP/1.1 200 OK\r\n\r\n")
	go func() {
		_, _ = io.Copy(near, far)
		_ = near.Close()
	}()
	_, _ = io.Copy(far, io.TeeReader(buffered, p))
}

func (p *tunnel) Write(data []byte) (int, error) {
	p.up.Add(int64(len(data)))
	return len(data), nil
}

// The hub goes by a name that only the proxy knows.
func TestTheLinkAndTheClientWorkThroughAProxy(t *testing.T) {
	t.Parallel()
	t.Run("http", func(t *testing.T) { workThroughAProxy(t, httptest.NewServer) })
	t.Run("https", func(t *testing.T) { workThroughAProxy(t, httptest.NewTLSServer) })
}

func workThroughAProxy(t *testing.T, serve func(http.Handler) *httptest.Server) {
	t.Parallel()
	const size = 3 << 20
	r := rig.Start(
		t,
		rig.Options{
			NoAgent:   true,
			HubConfig: `link_address = "hub.invalid:7444"` + "\n" + `public_url = "https://hub.invalid:7443"`,
		},
	)
	proxy := &tunnel{routes: map[string]string{"hub.invalid:7444": r.Link, "hub.invalid:7443": r.APIAddress()}}
	server := serve(proxy)
	t.Cleanup(server.Close)
	if server.TLS != nil {
		testkit.WriteFile(
			t,
			r.Path("proxy.pem"),
			string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})),
		)
	}
	through := func(user string) []string {
		return []string{
			"HTTPS_PROXY=" + strings.Replace(server.URL, "//", "//"+user+"@", 1),
			"SSL_CERT_FILE=" + r.Path("proxy.pem"),
		}
	}

	h := newHost(t, "host", r.Token())
	h.diagnose(1, through("agent:wrong")...).has("hub", agent.Fail, "through the proxy", "407")
	p := h.start(through(proxyUser)...)
	h.diagnose(0, through(proxyUser)...).has("hub", agent.OK, "through the proxy").has("certificate", agent.OK)
	h.diagnose(0, through("agent:wrong")...).has("hub", agent.Warn, "agent.env")

	testkit.WriteFile(t, r.Path("file"), testkit.NoiseString(1, size))
	for _, args := range [][]string{{"cp", "file", "box:/"}, {"cp", "box:/file", "back"}} {
		cmd := r.Command(args...)
		cmd.Env = append(append(cmd.Env, "SLUICE_URL=https://hub.invalid:7443"), through(proxyUser)...)
		rig.Run(t, cmd).OK()
	}
	if testkit.Digest(t, r.Path("back")) != testkit.Digest(t, r.Path("file")) || proxy.up.Load() < 2*size {
		t.Errorf("the file has changed, or went another way: the proxy passed on %d bytes", proxy.up.Load())
	}

	r.Hub.Kill()
	testkit.Eventually(t, "status has the proxy's answer", func() bool {
		e := h.status().Error
		return e != nil && e.Code == copywork.HubUnreachable && strings.Contains(e.Message, "502")
	})
	if shown := h.launch("doctor", through(proxyUser)...).Wait().Stdout + p.Log(); strings.Contains(shown, "hunter2") {
		t.Errorf("the proxy's password is shown: %s", shown)
	}
	r.StartHub()
	h.await(agent.Online)

	other := newHost(t, "other", r.Token())
	rig.Run(t, rig.Program(t, "sluice-agent", through(proxyUser),
		"enroll", "--state-dir", other.stateDir, "--token-file", other.tokenFile, "--name", "other")).OK()
}
