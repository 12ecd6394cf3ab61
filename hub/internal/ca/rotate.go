package ca

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"os"
	"path/filepath"
	"time"

	"go.step.sm/crypto/keyutil"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/config"
	"example.com/sluice/internal/transient"
)

// Agents trust only the root, and each certificate chain includes its intermediate. A rotation therefore changes
// nothing on any host, and the replicas of a hub may use different intermediates.

// Life returns how long a certificate lasts in all.
func Life(cert *x509.Certificate) time.Duration { return cert.NotAfter.Sub(cert.NotBefore) }

// Due returns when a certificate should be replaced: at two thirds of its life.
func Due(cert *x509.Certificate) time.Time { return cert.NotAfter.Add(-Life(cert) / 3) }

// Rotate gives the CA in dir a new intermediate. If rootKey is "", it uses the one in dir.
func Rotate(dir, rootKey string, life time.Duration) error {
	cert, err := readRoot(dir)
	if err == nil && rootKey == "" {
		rootKey, err = readRootKey(dir)
	}
	if err != nil {
		return err
	}
	root, err := pairWithKey(cert, rootKey)
	if err != nil {
		return err
	}
	next, err := root.newIntermediate(life)
	if err == nil {
		err = verifyIntermediate(next, cert)
	}
	if err != nil {
		return err
	}
	return install(dir, next)
}

func readRootKey(dir string) (string, error) {
	if !HasRootKey(dir) {
		return "", copywork.Errorf(copywork.NotFound, "the root key is not in %s", dir).
			WithRemedy("Run `sluice-hub ca rotate --root-key FILE`, " +
				"or begin with `sluice-hub ca request` to have the intermediate signed where the key is.")
	}
	return config.ReadFile(filepath.Join(dir, rootKeyFile))
}

// Request makes the key of the next intermediate, and returns a request for its certificate. Until Accept is called,
// every further Request is for the same key.
func Request(dir string) (string, error) {
	if _, err := readRoot(dir); err != nil {
		return "", err
	}
	key, _, err := readKey(filepath.Join(dir, nextKeyFile))
	// A rotation is also the way to repair a damaged intermediate, so only a transient error stops it.
	current, currentErr := readIntermediate(dir)
	if transient.Is(currentErr) {
		return "", currentErr
	}
	if errors.Is(err, copywork.NotFound) || err == nil && current.key != nil && keyutil.Equal(key, current.key) {
		if key, err = keyutil.GenerateDefaultSigner(); err == nil {
			err = writeKey(dir, nextKeyFile, key, "")
		}
	}
	if err != nil {
		return "", err
	}
	csr, err := requestFor(key, &x509.CertificateRequest{Subject: pkix.Name{CommonName: intermediateName}})
	if err != nil {
		return "", err
	}
	return encode(requestBlock, csr.Raw), nil
}

// Sign answers a Request, wherever the root's key is kept. All its texts are PEM.
func Sign(rootCert, rootKey, request string, life time.Duration) (string, error) {
	certs, err := parseCertificates("the root", rootCert)
	if err != nil {
		return "", err
	}
	root, keyErr := pairWithKey(certs[0], rootKey)
	csr, requestErr := parseRequest(request)
	if err := errors.Join(keyErr, requestErr); err != nil {
		return "", err
	}
	cert, err := root.certify(csr.PublicKey, life)
	if err != nil {
		return "", err
	}
	return encode(certificateBlock, cert.Raw), nil
}

// Accept makes the answer to a Request the intermediate of the CA in dir.
func Accept(dir, certificate string) error {
	root, rootErr := readRoot(dir)
	certs, certErr := parseCertificates("the file", certificate)
	if err := errors.Join(rootErr, certErr); err != nil {
		return err
	}
	key, _, err := readKey(filepath.Join(dir, nextKeyFile))
	if errors.Is(err, copywork.NotFound) || err == nil && !keyutil.Equal(certs[0].PublicKey, key.Public()) {
		switch current, err := readIntermediate(dir); {
		case transient.Is(err):
			return err
		case err == nil && current.cert.Equal(certs[0]):
			return nil // This certificate has been accepted already.
		}
		err = invalid(
			"the certificate answers no open request of this hub",
		).WithRemedy("Have the output of `sluice-hub ca request` signed.")
	}
	next := issuer{certs[0], key}
	if err == nil {
		err = verifyIntermediate(next, root)
	}
	if err == nil {
		err = install(dir, next)
	}
	if err != nil {
		return err
	}
	return os.Remove(filepath.Join(dir, nextKeyFile))
}
