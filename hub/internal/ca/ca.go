// Package ca is the hub's certificate authority. It embeds smallstep's authority, with a root and an intermediate on
// disk. If the operator runs a step-ca, that can sign the providers' certificates instead.
package ca

import (
	"context"
	"crypto/x509"
	"strings"
	"sync/atomic"
	"time"
)

const providerURI = "sluice://provider/"

// CA signs the certificates of providers and of the hub itself.
type CA struct {
	dir  string
	ttl  time.Duration
	root *x509.Certificate
	own  atomic.Pointer[embedded]
	step *StepCA
}

// Open loads the CA in dir. Its certificates last for ttl. The root's key is not
// needed.
func Open(dir string, ttl time.Duration) (*CA, error) {
	root, err := readRoot(dir)
	if err != nil {
		return nil, err
	}
	c := &CA{dir: dir, ttl: ttl, root: root}
	_, err = c.Reload()
	return c, err
}

// Delegate makes step sign the providers' certificates. Call it before any other method.
func (c *CA) Delegate(step *StepCA) { c.step = step }

// Reload starts to use the intermediate on disk, if it differs from the one in use. After an error, the CA keeps the
// intermediate that it had.
func (c *CA) Reload() (changed bool, err error) {
	found, err := readIntermediate(c.dir)
	if err != nil {
		return false, err
	}
	if own := c.own.Load(); own != nil && own.intermediate.Equal(found.cert) {
		return false, nil
	}
	if err := verifyIntermediate(found, c.root); err != nil {
		return false, err
	}
	own, err := newEmbedded(c.root, found, c.ttl)
	if err != nil {
		return false, err
	}
	c.own.Store(own)
	return true, nil
}

// Root returns the certificate by which agents know their hub.
func (c *CA) Root() *x509.Certificate { return c.root }

// Intermediate returns the intermediate certificate that is in use.
func (c *CA) Intermediate() *x509.Certificate { return c.own.Load().intermediate }

// Pool returns the roots to which a provider's certificate may chain. A valid chain is not enough to be trusted,
// because the hub must also know the certificate's key.
func (c *CA) Pool() *x509.CertPool {
	if c.step != nil {
		return poolOf(append([]*x509.Certificate{c.root}, c.step.roots...)...)
	}
	return poolOf(c.root)
}

func poolOf(certs ...*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, cert := range certs {
		pool.AddCert(cert)
	}
	return pool
}

// SignProvider certifies the key of csr as the provider name, for client
// authentication only. The chain is DER, leaf first.
func (c *CA) SignProvider(ctx context.Context, csr *x509.CertificateRequest, name string) ([][]byte, error) {
	o := order{csr: csr, usage: clientAuth, subject: name, sans: []string{providerURI + name}, ttl: c.ttl}
	sign := c.signOwn
	if c.step != nil {
		// A host chooses its own name. Other services that trust this step-ca might take a common name such as
		// "postgres" for a user's name, so the subject gets a prefix.
		o.subject = providerURI + name
		sign = c.step.sign
	}
	chain, err := sign(ctx, o)
	return raw(chain), err
}

func (c *CA) signOwn(ctx context.Context, o order) ([]*x509.Certificate, error) {
	return c.own.Load().sign(ctx, o)
}

// Try checks that the CA can sign a provider's certificate. It discards the certificate and its key.
func (c *CA) Try(ctx context.Context) error {
	_, csr, err := newRequest()
	if err == nil {
		_, err = c.SignProvider(ctx, csr, "_check") // no provider can have this name
	}
	return err
}

// ProviderName returns the provider that a verified certificate names, or "".
func ProviderName(cert *x509.Certificate) string {
	for _, uri := range cert.URIs {
		if name, ok := strings.CutPrefix(uri.String(), providerURI); ok {
			return name
		}
	}
	return ""
}

func raw(chain []*x509.Certificate) (der [][]byte) {
	for _, cert := range chain {
		der = append(der, cert.Raw)
	}
	return der
}
