package fleet

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"testing"
	"time"

	"example.com/sluice/internal/link"
	"example.com/sluice/internal/testkit"
)

func newRequest(t testing.TB) (key *ecdsa.PrivateKey, csr []byte) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	testkit.Must(t, err)
	csr, err = x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, key)
	testkit.Must(t, err)
	return key, csr
}

// issue signs template for a new key, with parent or else with that key itself.
func issue(t testing.TB, parent *tls.Certificate, name string, template x509.Certificate) tls.Certificate {
	key, _ := newRequest(t)
	template.Subject, template.NotBefore, template.NotAfter = pkix.Name{
		CommonName: name,
	}, time.Now().
		Add(-time.Hour),
		time.Now().
			Add(100*time.Hour)
	if parent == nil {
		parent = &tls.Certificate{Leaf: &template, PrivateKey: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, &template, parent.Leaf, key.Public(), parent.PrivateKey)
	testkit.Must(t, err)
	leaf, err := x509.ParseCertificate(der)
	testkit.Must(t, err)
	return tls.Certificate{Certificate: append([][]byte{der}, parent.Certificate...), PrivateKey: key, Leaf: leaf}
}

// hubCertificate is one that the hub could have given itself.
func (s fixture) hubCertificate() tls.Certificate {
	intermediate, err := tls.LoadX509KeyPair(s.caFile("intermediate.pem"), s.caFile("intermediate.key"))
	testkit.Must(s.T, err)
	return issue(s.T, &intermediate, "hub", x509.Certificate{DNSNames: []string{link.ServerName}})
}
