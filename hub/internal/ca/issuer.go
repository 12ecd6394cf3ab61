package ca

import (
	"crypto"
	"crypto/x509"
	"crypto/x509/pkix"
	"time"

	"go.step.sm/crypto/keyutil"
	"go.step.sm/crypto/x509util"
)

const intermediateName = "Sluice intermediate CA"

// issuer is a root or an intermediate, with its key.
type issuer struct {
	cert *x509.Certificate
	key  crypto.Signer
}

// certify signs an intermediate's certificate. If the root has no certificate yet, it signs the root's own.
func (root issuer) certify(key crypto.PublicKey, life time.Duration) (*x509.Certificate, error) {
	from := time.Now().Add(-min(time.Hour, life/10)) // for clocks that are behind
	cert := &x509.Certificate{
		Subject: pkix.Name{CommonName: intermediateName}, NotBefore: from, NotAfter: from.Add(life),
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign, BasicConstraintsValid: true, IsCA: true, MaxPathLenZero: true,
	}
	parent := root.cert
	if parent == nil {
		parent = cert
		cert.Subject.CommonName = "Sluice root CA"
		cert.MaxPathLen = 1
		cert.MaxPathLenZero = false
	} else if cert.NotAfter.After(parent.NotAfter) {
		cert.NotAfter = parent.NotAfter
	}
	return x509util.CreateCertificate(cert, parent, key, root.key)
}

func (root issuer) newIntermediate(life time.Duration) (next issuer, err error) {
	if next.key, err = keyutil.GenerateDefaultSigner(); err == nil {
		next.cert, err = root.certify(next.key.Public(), life)
	}
	return next, err
}

// pairWithKey returns the issuer for a root certificate, if keyPEM is that root's key.
func pairWithKey(root *x509.Certificate, keyPEM string) (issuer, error) {
	key, err := parseKey("the root key", keyPEM)
	if err == nil && !keyutil.Equal(root.PublicKey, key.Public()) {
		err = invalid(
			"this is not the key of the root certificate",
		).WithRemedy("Use the root.key that `sluice-hub init` made for this hub.")
	}
	return issuer{root, key}, err
}

// verifyIntermediate checks that agents will accept what i signs.
func verifyIntermediate(i issuer, root *x509.Certificate) error {
	const rotate = "Make a new one with `sluice-hub ca rotate`."
	switch {
	case !keyutil.Equal(i.cert.PublicKey, i.key.Public()):
		return invalid("the intermediate certificate is for another key").WithRemedy(rotate)
	case !i.cert.IsCA || i.cert.KeyUsage&x509.KeyUsageCertSign == 0:
		return invalid("the intermediate certificate may not sign certificates").WithRemedy(rotate)
	case time.Now().After(i.cert.NotAfter):
		return invalid("the intermediate certificate expired at %s", i.cert.NotAfter.Format(time.RFC3339)).
			WithRemedy("Check the clock. " + rotate)
	}
	for _, usage := range extKeyUsages {
		_, err := i.cert.Verify(x509.VerifyOptions{Roots: poolOf(root), KeyUsages: []x509.ExtKeyUsage{usage}})
		if err != nil {
			return invalid("the intermediate certificate does not verify under this hub's root: %v", err).WithRemedy(rotate)
		}
	}
	return nil
}
