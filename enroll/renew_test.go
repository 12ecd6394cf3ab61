package enroll

import (
	"crypto/tls"
	"crypto/x509"
	"testing"
	"time"
)

func TestRenewalsSpreadAroundTwoThirdsOfTheChainsLife(t *testing.T) {
	from := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	leaf := &x509.Certificate{NotBefore: from, NotAfter: from.Add(24 * time.Hour)}
	for intermediateLeft, life := range map[time.Duration]time.Duration{1000 * time.Hour: 24 * time.Hour,
		6 * time.Hour: 6 * time.Hour} {
		c := credential{Certificate: tls.Certificate{Leaf: leaf}}
		_, c.expires = validity([]*x509.Certificate{leaf, {NotAfter: from.Add(intermediateLeft)}})
		first, last := c.due(0).Sub(from), c.due(1).Sub(from)
		if first < life*6/10 || first > life*2/3 || last < life*2/3 || last > life*3/4 || last-first < life/20 {
			t.Errorf("a chain that lasts %s is renewed after %s to %s", life, first, last)
		}
	}
}
