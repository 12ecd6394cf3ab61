package hub

import (
	"cmp"
	"context"
	"crypto/x509"
	"path/filepath"
	"time"

	"example.com/sluice/hub/internal/audit"
	"example.com/sluice/hub/internal/ca"
	"example.com/sluice/internal/link"
)

// This file has what an operator can do to a hub's CA. Each function needs only the hub's disk and store, and works
// while the hub runs. Keys, certificates and requests are passed as PEM text.

// CAStatus describes a hub's own CA.
type CAStatus struct {
	Root         CACertificate `json:"root"`
	Intermediate CACertificate `json:"intermediate"`
	// RotateAt is when the intermediate should be replaced. At that time a running hub rotates it if RootKeyOnHub is
	// set, and otherwise logs a warning.
	RotateAt     time.Time `json:"rotate_at"`
	RootKeyOnHub bool      `json:"root_key_on_hub"`
}

// CACertificate describes a root or an intermediate.
type CACertificate struct {
	// Fingerprint is the SHA-256 of the certificate, in hex.
	Fingerprint string    `json:"fingerprint"`
	ExpiresAt   time.Time `json:"expires_at"`
}

func describeCertificate(cert *x509.Certificate) CACertificate {
	return CACertificate{link.Fingerprint(cert), cert.NotAfter}
}

// ShowCA describes the CA of the hub in stateDir.
func ShowCA(stateDir string) (CAStatus, error) {
	dir := filepath.Join(stateDir, caDir)
	root, intermediate, err := ca.Read(dir)
	if err != nil {
		return CAStatus{}, err
	}
	return CAStatus{
		describeCertificate(root),
		describeCertificate(intermediate),
		ca.Due(intermediate),
		ca.HasRootKey(dir),
	}, nil
}

// RotateCA gives a hub a new intermediate that lasts for ttl, or a year if that is 0.
// rootKey may be "" if the key is on the hub; it is not stored.
func RotateCA(stateDir, rootKey string, ttl time.Duration) error {
	return auditedCAChange(stateDir, audit.EventCARotated, func(dir string) error {
		return ca.Rotate(dir, rootKey, cmp.Or(ttl, ca.IntermediateLife))
	})
}

// RequestIntermediate begins a rotation in which the root's key never comes to the
// hub. It returns a request for [SignIntermediate].
func RequestIntermediate(stateDir string) (request string, err error) {
	err = auditedCAChange(stateDir, audit.EventCARotationRequested, func(dir string) (err error) {
		request, err = ca.Request(dir)
		return err
	})
	return request, err
}

// SignIntermediate returns a certificate for [AcceptIntermediate]. It needs no hub.
func SignIntermediate(root, rootKey, request string, ttl time.Duration) (string, error) {
	return ca.Sign(root, rootKey, request, cmp.Or(ttl, ca.IntermediateLife))
}

// AcceptIntermediate ends the rotation that [RequestIntermediate] began.
func AcceptIntermediate(stateDir, certificate string) error {
	return auditedCAChange(stateDir, audit.EventCARotated, func(dir string) error { return ca.Accept(dir, certificate) })
}

// CheckCA checks that the CA which cfg names can sign a host's certificate. It discards the certificate.
func CheckCA(ctx context.Context, cfg Config) error {
	cfg, err := cfg.prepare()
	if err != nil {
		return err
	}
	authority, err := cfg.openAuthority()
	if err != nil {
		return err
	}
	return authority.Try(ctx)
}

func (c Config) openAuthority() (*ca.CA, error) {
	step, err := c.StepCA.open()
	if err != nil {
		return nil, err
	}
	authority, err := ca.Open(c.path(caDir), time.Duration(c.CertificateTTL))
	if err != nil {
		return nil, err
	}
	authority.Delegate(step)
	return authority, nil
}
