// Package client is the Go client of a Sluice hub, for Linux, macOS and Windows.
//
// Every call that submits work resumes broken connections, verifies SHA-256 end to end, and never takes effect twice
// because of its own retries. Canceling a call's context cancels its work, and the receipt then says what happened.
//
// Every error of its own is a [*copywork.Error], and matches its code:
//
//	if errors.Is(err, copywork.NotFound) { ... }
//
// An error with that code also matches [io/fs.ErrNotExist]. The error of a call that its context ended also matches
// [context.Canceled] or [context.DeadlineExceeded], even if the context has a cause of its own.
package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/config"
	"example.com/sluice/internal/secret"
	"example.com/sluice/internal/tlsbatch"
)

// Client talks to one hub under one key. It is safe for concurrent use.
type Client struct {
	url    string
	key    secret.Token
	wait   config.Duration
	policy blob.Policy
	limits Limits
	http   *http.Client
}

// New checks cfg and returns a client. It does not contact the hub.
func New(cfg Config) (*Client, error) {
	c, err := newClient(cfg)
	if err != nil {
		return nil, err
	}
	if c.key == "" || c.key.Reveal() != copywork.Printable(c.key.Reveal()) {
		return nil, copywork.Errorf(copywork.Unauthenticated, "no key is set, or it has a line break in it").
			WithRemedy("Set key in client.toml, or SLUICE_KEY.")
	}
	return c, nil
}

// newClient is New without the need for a key.
func newClient(cfg Config) (*Client, error) {
	const defaultWait = 30 * time.Second
	c := &Client{
		url:  strings.TrimRight(strings.TrimSpace(cfg.URL), "/"),
		key:  secret.Token(strings.TrimSpace(cfg.Key)),
		wait: Duration(defaultWait),
	}
	u, err := url.Parse(c.url)
	if err != nil || u.Scheme != "https" || u.Host == "" || u.User != nil || u.RawQuery+u.Fragment != "" {
		return nil, copywork.Errorf(copywork.InvalidRequest,
			"the hub's URL must look like https://HOST:PORT; there is no plaintext mode").
			WithRemedy("Set url in client.toml, or SLUICE_URL.")
	}
	if cfg.Wait != nil {
		c.wait = *cfg.Wait
	}
	c.policy = blob.Policy{
		Stall:  cmp.Or(time.Duration(cfg.NoProgress), time.Minute),
		Outage: max(time.Duration(c.wait), defaultWait),
	}
	transport, err := newTransport(c.url, cfg.CA)
	if err != nil {
		return nil, err
	}
	// The API never redirects, and following a redirect could send the key to another server.
	c.http = &http.Client{
		Transport:     transport,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	c.limits, err = cfg.Limits.WithDefaults()
	return c, err
}

const connectTimeout = 10 * time.Second

func dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: connectTimeout}).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return &tlsbatch.Conn{Conn: conn}, nil
}

func newTransport(hub, ca string) (*http.Transport, error) {
	secure := &tls.Config{MinVersion: tls.VersionTLS12}
	if strings.TrimSpace(ca) != "" {
		var unindented strings.Builder
		for line := range strings.Lines(ca) {
			unindented.WriteString(strings.TrimSpace(line) + "\n")
		}
		secure.RootCAs = x509.NewCertPool()
		if !secure.RootCAs.AppendCertsFromPEM([]byte(unindented.String())) {
			return nil, copywork.Errorf(copywork.InvalidRequest, "the CA is not a certificate in PEM form").
				WithRemedy("Correct ca in client.toml, or SLUICE_CA_FILE.")
		}
	}
	transport := &http.Transport{
		Proxy: http.ProxyFromEnvironment, TLSClientConfig: secure, DisableCompression: true,
		DialContext: dial, TLSHandshakeTimeout: connectTimeout,
		MaxIdleConnsPerHost: 128, IdleConnTimeout: time.Minute, WriteBufferSize: writeBuffer,
	}
	// An HTTPS proxy is verified against the system's roots, and not against the hub's CA.
	if address, err := url.Parse(hub); err == nil {
		if proxy, _ := transport.Proxy(&http.Request{URL: address}); proxy != nil && proxy.Scheme == "https" {
			transport.DialTLSContext = (&tls.Dialer{NetDialer: &net.Dialer{Timeout: connectTimeout}}).DialContext
		}
	}
	return transport, nil
}

// Close releases the idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }
