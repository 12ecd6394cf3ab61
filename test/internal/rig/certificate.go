package rig

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"example.com/sluice/internal/testkit"
)

// WriteCertificate writes a self-signed certificate and its key into dir, in place of any earlier pair. It returns the
// lines of hub.toml that name the two files.
func WriteCertificate(t testing.TB, dir string, expires time.Time) (settings string) {
	t.Helper()
	public, private, err := ed25519.GenerateKey(rand.Reader)
	testkit.Must(t, err)
	template := &x509.Certificate{DNSNames: []string{"localhost"}, NotAfter: expires}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	testkit.Must(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	testkit.Must(t, err)
	certFile := filepath.Join(dir, "api.pem")
	keyFile := filepath.Join(dir, "api.key")
	testkit.WriteFile(t, certFile, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})))
	testkit.WriteFile(t, keyFile, string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
	return fmt.Sprintf("tls_cert = %q\ntls_key = %q\n", certFile, keyFile)
}
