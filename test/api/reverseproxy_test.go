package api

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"os/exec"
	"path"
	"strings"
	"syscall"
	"testing"
	"time"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/manual"
	"example.com/sluice/test/internal/rig"
)

// certify writes a certificate for loopback that owes nothing to the hub's CA, and
// returns it in PEM form.
func certify(t *testing.T, dir string) string {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	testkit.Must(t, err)
	template := &x509.Certificate{
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore:   time.Now().Add(-time.Hour),
		NotAfter:    time.Now().Add(time.Hour),
	}
	template.Subject.CommonName = "public"
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	testkit.Must(t, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	testkit.Must(t, err)
	certPEM := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}))
	testkit.WriteFile(t, dir+"/fullchain.pem", certPEM)
	testkit.WriteFile(t, dir+"/key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})))
	return certPEM
}

// reachAt makes the rig's clients go to url, and trust what certify wrote as their
// system's only root.
func (h *hub) reachAt(t *testing.T, url, dir string) (sluice func(args ...string) rig.Result) {
	h.URL, h.Config.CA = url, testkit.ReadFile(t, dir+"/fullchain.pem")
	h.http = h.HTTP()
	return func(args ...string) rig.Result {
		cmd := h.Command(args...)
		cmd.Env = append(
			cmd.Env,
			"SLUICE_CONFIG=",
			"SLUICE_URL="+url,
			"SLUICE_KEY="+h.Config.Key,
			"SSL_CERT_FILE="+dir+"/fullchain.pem",
		)
		return rig.Run(t, cmd)
	}
}

// restartWith appends to hub.toml.
func (h *hub) restartWith(settings string) {
	h.Hub.Stop().OK()
	h.AppendHubConfig(settings)
	h.StartHub()
}

func TestPublicCertificate(t *testing.T) {
	t.Parallel()
	h, dir := start(t, rig.Options{}), testkit.TempDir(t)
	certify(t, dir)
	h.restartWith(manual.Adapt(t, manual.Block(t, "docs/operating/proxy.md", "tls_cert"), "/etc/ssl/hub", dir))
	h.Sluice("ls", "box:/").Fails(1, copywork.Unauthenticated, "not trusted")
	sluice := h.reachAt(t, h.URL, dir)
	sluice("mkdir", "box:/made").OK() // by an agent that still trusts the hub's own CA

	h.Config.CA = certify(t, dir)
	testkit.Eventually(t, "the renewed certificate is served", func() bool {
		conn, err := tls.Dial("tcp", h.APIAddress(), h.TLS())
		return err == nil && conn.Close() == nil
	})

	h.Hub.Stop().OK()
	testkit.WriteFile(t, dir+"/key.pem", "half written")
	rig.Run(t, h.Daemon("sluice-hub", "serve", "--state-dir", h.HubDir)).Fails(78, copywork.InvalidRequest, "tls_key")
}

// launchFamily starts a program whose children must end with it.
func launchFamily(t *testing.T, cmd *exec.Cmd) *rig.Process {
	cmd.SysProcAttr.Setpgid = true
	p := rig.Launch(t, cmd)
	t.Cleanup(func() { _ = syscall.Kill(-p.PID(), syscall.SIGKILL) })
	return p
}

// behindNginx starts a hub behind nginx. site is the guide's config, or a change of it.
func behindNginx(t *testing.T, site func(string) string) (c caller, sluice func(...string) rig.Result, log string) {
	nginx, dir, address := testkit.NeedProgram(t, "nginx"), testkit.TempDir(t), "127.0.0.1:"+testkit.FreePort(t)
	settings := manual.Adapt(t, manual.Block(t, "docs/operating/proxy.md", "public_url"), "files.example.com", address)
	h := start(t, rig.Options{HubConfig: settings})
	certify(t, dir)
	config := site(manual.Adapt(t, manual.Block(t, "docs/operating/proxy.md", "proxy_pass"),
		"443 ssl", address+" ssl", "https://127.0.0.1:7443", h.URL,
		"/etc/ssl/hub", dir, "/var/log/nginx", dir, "/var/lib/sluice-hub", h.HubDir))
	for _, module := range []string{"client_body", "proxy", "fastcgi", "uwsgi", "scgi"} {
		config += module + "_temp_path " + dir + "/" + module + ";\n"
	}
	testkit.WriteFile(t, dir+"/nginx.conf", "daemon off; pid "+dir+"/pid; events {} http { access_log off;\n"+config+"}")
	proxy := launchFamily(t, rig.Command(nginx, nil, "-e", "stderr", "-p", dir, "-c", dir+"/nginx.conf"))
	sluice = h.reachAt(t, "https://"+address, dir)
	c = h.admin(t)
	testkit.Eventually(t, "nginx serves", func() bool {
		if proxy.Exited() {
			t.Fatal(proxy.Log())
		}
		return c.do("GET /healthz", "").status == http.StatusOK
	})
	return c, sluice, dir + "/sluice.log"
}

// roundTrips sends content in and out by the command, by key and by ticket.
func roundTrips(c caller, sluice func(...string) rig.Result, content string) {
	testkit.WriteFile(c.t, c.Path("tree/f"), content)
	sluice("cp", "tree", "box:/").OK()
	sluice("cp", "box:/tree", "back").OK()
	rig.Equal(c.t, "the digest of what came back", hexDigest(testkit.ReadFile(c.t, c.Path("back/f"))), hexDigest(content))
	sluice("cat", "box:/nosuch").Fails(1, copywork.NotFound, "/nosuch")

	c.do("PUT /v1/sandboxes/box@host/file?path=/a%20%2B%FF", content, digest(content)).is(200)
	c.has("a +\xff", content)
	c.do("GET "+box+"/file?path=/tree/f", "").is(200).gives(content).with(digest(content))

	up, down := c.ticket("in", "/by-ticket"), c.ticket("out", "/tree/f", `"reusable":true`)
	rig.Equal(c.t, "the ticket's URL", up.URL, c.URL+"/v1/tickets/"+up.Work)
	c.do("PUT "+up.Link, content[:5], "Sluice-Claim: mine", "Upload-Complete: ?0").is(204)
	c.do("HEAD "+up.Link, "", "Sluice-Claim: mine").is(200).with("Upload-Offset: 5")
	c.chunked("PATCH "+up.Link, content[5:], "", "Sluice-Claim: mine", "Upload-Offset: 5").is(200)
	c.has("by-ticket", content)
	c.do("GET "+down.Link, "", "Range: bytes=7-").is(206).gives(content[7:])
}

func TestBehindNginxWithItsDefaults(t *testing.T) {
	t.Parallel()
	c, sluice, _ := behindNginx(t, func(site string) string {
		bare, _, _ := strings.Cut(site, "proxy_ssl_verify")
		return bare + "}}\n"
	})
	roundTrips(c, sluice, large)
	testkit.WriteFile(t, c.Path("big"), testkit.NoiseString(3, 3<<20))
	sluice("cp", "big", "box:/").Fails(1, copywork.LimitExceeded, "client_max_body_size")
	c.lacks("big")

	// HTTP/1.0 cannot end a stream in a way that tells it from a cut, so it gets a length.
	size := c.huge("huge")
	c.do("GET "+box+"/file?path=/huge", "").is(200).with(fmt.Sprint("Content-Length: ", size))
}

func TestBehindNginxAsTheGuideSays(t *testing.T) {
	t.Parallel()
	c, sluice, log := behindNginx(t, func(site string) string { return site })
	roundTrips(c, sluice, testkit.NoiseString(4, 3<<20))

	// nginx and the test share an address, so only a forwarded one shows that the hub believes the header.
	c.do("GET "+box+"/file?path=/tree/f", "", "X-Forwarded-For: 203.0.113.9").is(200)
	rig.Contains(t, sluice("audit", "--path", "/tree/f").OK().Stdout, "203.0.113.9")

	// A folder runs nothing, so the WebSocket of this process brings only its receipt.
	process := c.submit(`{"sandbox":"box","request":{"kind":"process","path":"/","command":{"args":["true"]}}}`)
	config := client.Config{URL: c.URL, Key: c.secret, CA: c.Config.CA}
	attached, _ := c.Client(config).Attach(t.Context(), path.Base(process), client.Attachment{})
	rig.Equal(t, "the state that a WebSocket brings", attached.State, copywork.StateFailed)

	streamed := c.ticket("in", "/streamed")
	body, answer := c.begin("PUT " + streamed.Link)
	c.awaitBytes("/v1/work/" + streamed.Work) // before the request has ended
	testkit.Must(t, body.Close())
	(<-answer).is(200)
	c.has("streamed", large)

	testkit.Eventually(
		t,
		"nginx logs the ticket",
		func() bool { return strings.Contains(testkit.ReadFile(t, log), "/v1/tickets/"+streamed.Work) },
	)
	conceals(t, "nginx's log", testkit.ReadFile(t, log))
}
