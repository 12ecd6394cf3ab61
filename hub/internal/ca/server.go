package ca

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Source is what [tls.Config.GetCertificate] takes.
type Source = func(*tls.ClientHelloInfo) (*tls.Certificate, error)

// ServerCertificate returns a source that is valid for names. It renews itself at
// two thirds of its life, and after a rotation. The chain ends with the root, which a
// host that is enrolling knows only by its fingerprint.
//
// The certificate never comes from a step-ca. Anyone else who can get certificates there could otherwise get one for
// these names, and impersonate the hub to every agent.
func (c *CA) ServerCertificate(ctx context.Context, names ...string) (Source, error) {
	s := c.ownCertificate(serverAuth, names...)
	return s.forServer, s.renew(ctx)
}

// ownCertificate returns a certificate that the hub's own CA signs when it is first needed.
func (c *CA) ownCertificate(usage usage, names ...string) *renewable {
	return &renewable{
		names: names,
		usage: usage,
		ttl:   c.ttl,
		sign: func(ctx context.Context, o order) ([]*x509.Certificate, error) {
			chain, err := c.signOwn(ctx, o)
			return append(chain, c.root), err
		},
		outdated: func(cert *tls.Certificate) bool { return !slices.Equal(cert.Certificate[1], c.Intermediate().Raw) },
		failed:   func(error) {}, // only a lack of randomness can cause that
	}
}

// DelegatedCertificate is like ServerCertificate, but the step-ca signs. The step-ca may be down, even when the hub
// starts, and each failure is passed to failed.
func (c *CA) DelegatedCertificate(failed func(error), names ...string) Source {
	s := &renewable{
		names:    names,
		usage:    serverAuth,
		ttl:      c.ttl,
		sign:     c.step.sign,
		outdated: func(*tls.Certificate) bool { return false },
		failed:   failed,
	}
	return s.forServer
}

// renewable is a certificate that renews itself when its user finds it due.
type renewable struct {
	names    []string
	usage    usage
	ttl      time.Duration
	sign     func(context.Context, order) ([]*x509.Certificate, error)
	outdated func(*tls.Certificate) bool
	failed   func(error)
	current  atomic.Pointer[tls.Certificate]

	renewing sync.Mutex
	err      error
	failedAt time.Time
}

func (s *renewable) forServer(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	return s.get(hello.Context())
}

func (s *renewable) get(ctx context.Context) (*tls.Certificate, error) {
	const pause = 2 * time.Second // between tries at a CA that fails
	cert := s.current.Load()
	switch {
	case !usable(cert):
		s.renewing.Lock()
	case time.Now().Before(Due(cert.Leaf)) && !s.outdated(cert), !s.renewing.TryLock():
		return cert, nil
	}
	defer s.renewing.Unlock()
	if s.current.Load() == cert && time.Since(s.failedAt) > pause {
		// A caller that leaves must not count as a failure of the CA.
		s.err = s.renew(context.WithoutCancel(ctx))
		if s.err != nil {
			s.failedAt = time.Now()
			s.failed(s.err)
		}
	}
	cert = s.current.Load()
	if !usable(cert) && s.err != nil {
		return nil, s.err
	}
	return cert, nil
}

func usable(cert *tls.Certificate) bool { return cert != nil && time.Now().Before(cert.Leaf.NotAfter) }

func (s *renewable) renew(ctx context.Context) error {
	key, csr, err := newRequest()
	if err != nil {
		return err
	}
	chain, err := s.sign(ctx, order{csr: csr, usage: s.usage, subject: s.names[0], sans: s.names, ttl: s.ttl})
	if err != nil {
		return err
	}
	s.current.Store(&tls.Certificate{Certificate: raw(chain), PrivateKey: key, Leaf: chain[0]})
	return nil
}
