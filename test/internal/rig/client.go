package rig

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"testing"

	"example.com/sluice/client"
	"example.com/sluice/internal/testkit"
)

// Command prepares a command of sluice, as the admin, in Dir.
func (r *Rig) Command(args ...string) *exec.Cmd {
	cmd := Program(r.T, "sluice", []string{"SLUICE_CONFIG=" + r.ClientConfigFile()}, args...)
	cmd.Dir = r.Dir
	return cmd
}

// Script prepares a shell script that uses sluice as the admin, in Dir.
func (r *Rig) Script(script string) *exec.Cmd {
	cmd := Shell(r.T, r.Dir, script)
	cmd.Env = append(cmd.Env, "SLUICE_CONFIG="+r.ClientConfigFile())
	return cmd
}

// Sluice runs a command of sluice as the admin, and waits for it to end.
func (r *Rig) Sluice(args ...string) Result {
	r.T.Helper()
	return Run(r.T, r.Command(args...))
}

// SluiceAs is like Sluice, with another API key.
func (r *Rig) SluiceAs(key string, args ...string) Result {
	r.T.Helper()
	cmd := r.Command(args...)
	cmd.Env = append(cmd.Env, "SLUICE_KEY="+key)
	return Run(r.T, cmd)
}

// NewKey creates an API key with permissions such as "read,write", and returns its secret.
func (r *Rig) NewKey(allow string) string {
	r.T.Helper()
	return r.Sluice("key", "create", "--allow", allow).OK().Line()
}

// CreateKey makes an API key as the holder of the secret maker. The flags are those of `sluice key create`.
func (r *Rig) CreateKey(maker string, flags ...string) client.Key {
	r.T.Helper()
	return Decode[client.Key](r.T, r.SluiceAs(maker, append([]string{"key", "create", "--json"}, flags...)...).OK().Stdout)
}

// Client returns a Go client with cfg, which is usually a copy of Config.
func (r *Rig) Client(cfg client.Config) *client.Client {
	r.T.Helper()
	c, err := client.New(cfg)
	testkit.Must(r.T, err)
	r.T.Cleanup(c.Close)
	return c
}

// ClientAs returns a Go client that has another API key than the admin's.
func (r *Rig) ClientAs(key string) *client.Client {
	r.T.Helper()
	cfg := r.Config
	cfg.Key = key
	return r.Client(cfg)
}

// TLS returns a config that trusts the hub.
func (r *Rig) TLS() *tls.Config {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(r.Config.CA))
	return &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}
}

// HTTP returns a plain HTTP client that trusts the hub.
func (r *Rig) HTTP() *http.Client {
	transport := &http.Transport{TLSClientConfig: r.TLS(), MaxIdleConnsPerHost: 64}
	r.T.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport}
}

// MockHub serves handler in place of a hub's API until the test ends.
// It returns the environment that points the sluice command at that server.
func MockHub(t testing.TB, handler http.Handler) (env []string) {
	t.Helper()
	server := httptest.NewTLSServer(handler)
	t.Cleanup(server.Close)
	caFile := filepath.Join(testkit.TempDir(t), "ca.pem")
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	testkit.WriteFile(t, caFile, string(certificate))
	return []string{"SLUICE_URL=" + server.URL, "SLUICE_KEY=mock", "SLUICE_CA_FILE=" + caFile}
}

// Scrape returns the metrics that a daemon serves at address.
func Scrape(t testing.TB, address string) string {
	t.Helper()
	response, err := http.Get("http://" + address + "/metrics")
	testkit.Must(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	testkit.Must(t, err)
	return string(text)
}
