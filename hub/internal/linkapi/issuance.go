package linkapi

import (
	"crypto/x509"
	"sync"
	"time"

	"example.com/sluice/copywork"
)

// One key gets at most maxIssued certificates in each issuePeriod.
const (
	maxIssued   = 10
	issuePeriod = 10 * time.Second
)

// issuanceLimiter keeps one provider from making the CA sign, and the store write, without end. It counts only the
// certificates that were issued, so a failed request that names another host's key does not use up that host's share.
//
// It counts in fixed windows, which all keys share. Starting a new window also forgets every key.
type issuanceLimiter struct {
	mu          sync.Mutex
	windowStart time.Time
	byKey       map[string]int
}

// publicKeyOf returns the key in a certificate request, or "" if the request is malformed.
func publicKeyOf(csr []byte) string {
	parsed, err := x509.ParseCertificateRequest(csr)
	if err != nil {
		return "" // the fleet will say what is wrong with the request
	}
	return string(parsed.RawSubjectPublicKeyInfo)
}

// check returns an error if key may not have another certificate now.
func (l *issuanceLimiter) check(key string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Since(l.windowStart) > issuePeriod {
		l.windowStart = time.Now()
		l.byKey = map[string]int{}
	}
	if l.byKey[key] >= maxIssued {
		const format = "this key is at its limit of %d certificates in %s"
		return copywork.Errorf(copywork.Busy, format, maxIssued, issuePeriod).WithRemedy("Try again shortly.")
	}
	return nil
}

// record counts a certificate that was issued for key. check must have been called first.
func (l *issuanceLimiter) record(key string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.byKey[key]++
}
