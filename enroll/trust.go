package enroll

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"sync"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/link"
)

// ErrClock matches an error that arose because this host's clock and its hub's disagree. Nothing else need be wrong,
// and the token was not used.
var ErrClock = errors.New("the clocks disagree")

// clockError is a refusal that also matches ErrClock.
type clockError struct{ refusal *copywork.Error }

func (e clockError) Error() string   { return e.refusal.Error() }
func (e clockError) Unwrap() []error { return []error{e.refusal, ErrClock} }

func wrongClock(format string, args ...any) error {
	return clockError{
		copywork.Errorf(copywork.Unauthenticated, format, args...).
			WithRemedy("Set the clock that is wrong, here or on the hub, and keep it set with NTP."),
	}
}

// checkClock allows a difference as large as the hub's backdating of certificates. A host with a larger difference
// would enroll, and then fail after each renewal.
func checkClock(hub time.Time) error {
	const tolerance = 5 * time.Minute
	ahead, way := time.Since(hub), "ahead of"
	if hub.IsZero() || ahead.Abs() <= tolerance {
		return nil
	}
	if ahead < 0 {
		way = "behind"
	}
	return wrongClock("this host's clock is %s %s the hub's, which says %s", ahead.Abs().Round(time.Minute), way,
		hub.Format(time.RFC3339))
}

// pin trusts one root certificate. A host that is enrolling knows only the root's fingerprint, and takes the root from
// the end of the hub's chain.
type pin struct {
	fingerprint string

	mu   sync.Mutex
	root *x509.Certificate
	err  error
}

func (p *pin) config() *tls.Config {
	return &tls.Config{
		MinVersion:         tls.VersionTLS13,
		ServerName:         link.ServerName,
		InsecureSkipVerify: true, //nolint:gosec // VerifyConnection checks the whole chain
		VerifyConnection: func(state tls.ConnectionState) error {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.err = p.verify(state.PeerCertificates)
			return p.err
		},
	}
}

// explain returns the pin's own error if it refused the server, and otherwise err. gRPC would pass that error on only
// as text.
func (p *pin) explain(err error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err != nil && p.err != nil {
		return p.err
	}
	return err
}

// found returns the root, once a handshake has succeeded.
func (p *pin) found() *x509.Certificate {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.root
}

func (p *pin) verify(chain []*x509.Certificate) error {
	root := p.root
	if root == nil {
		root = chain[len(chain)-1]
		if link.Fingerprint(root) != p.fingerprint {
			return copywork.Errorf(copywork.Unauthenticated,
				"the server at the token's address does not have the token's CA: the token is for another hub").
				WithRemedy("The token was not sent. Check that the address reaches the hub that made it, " +
					"with no TLS proxy between.")
		}
	}
	if err := verifyHub(root, chain); err != nil {
		return err
	}
	p.root = root
	return nil
}

func verifyHub(root *x509.Certificate, chain []*x509.Certificate) error {
	options := x509.VerifyOptions{DNSName: link.ServerName, Roots: poolOf(root), Intermediates: poolOf(chain[1:]...)}
	_, err := chain[0].Verify(options)
	if err == nil {
		return nil
	}
	// The clock is blamed only for a chain that is good at some other time.
	from, until := validity(chain)
	options.CurrentTime = from
	if _, otherErr := chain[0].Verify(options); otherErr != nil {
		return copywork.Errorf(copywork.Unauthenticated,
			"the server does not have a valid certificate of this host's hub: %v", err)
	}
	how := fmt.Sprintf("expired %s ago", time.Since(until).Round(time.Second))
	if time.Now().Before(from) {
		how = fmt.Sprintf("is not valid for another %s", time.Until(from).Round(time.Second))
	}
	return wrongClock("by this host's clock, which says %s, the hub's certificate %s",
		time.Now().UTC().Format(time.RFC3339), how)
}

func poolOf(certs ...*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, cert := range certs {
		pool.AddCert(cert)
	}
	return pool
}

// validity returns the span in which all of a chain is valid.
func validity(chain []*x509.Certificate) (from, until time.Time) {
	from, until = chain[0].NotBefore, chain[0].NotAfter
	for _, cert := range chain[1:] {
		if cert.NotBefore.After(from) {
			from = cert.NotBefore
		}
		if cert.NotAfter.Before(until) {
			until = cert.NotAfter
		}
	}
	return from, until
}
