package ca

import (
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"time"

	"go.step.sm/crypto/jose"
	"go.step.sm/crypto/keyutil"
)

// Template is the X.509 template by which a provisioner turns an order into a certificate. The names and the usage come
// from the token that the hub mints, and are never copied from the certificate request.
const Template = `{"subject": {{ toJson .Subject }}, "sans": {{ toJson .SANs }}, ` +
	`"keyUsage": ["digitalSignature"], "extKeyUsage": [{{ toJson .Token.usage }}]}`

// usage is an extended key usage, as a template spells it.
type usage string

const (
	clientAuth usage = "clientAuth"
	serverAuth usage = "serverAuth"
)

var extKeyUsages = map[usage]x509.ExtKeyUsage{
	clientAuth: x509.ExtKeyUsageClientAuth,
	serverAuth: x509.ExtKeyUsageServerAuth,
}

// order is a certificate that the hub wants signed.
type order struct {
	csr     *x509.CertificateRequest
	usage   usage
	subject string
	sans    []string
	ttl     time.Duration
}

// minter makes the one-time tokens of a JWK provisioner.
type minter struct {
	provisioner, audience string
	signer                jose.Signer
}

func newMinter(provisioner, audience string, key *jose.JSONWebKey) (minter, error) {
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.SignatureAlgorithm(key.Algorithm), Key: key.Key},
		new(jose.SignerOptions).WithType("JWT").WithHeader("kid", key.KeyID))
	return minter{provisioner, audience, signer}, err
}

func (m minter) mint(o order) (string, error) {
	now := time.Now()
	return jose.Signed(m.signer).Claims(struct {
		jose.Claims
		SANs  []string `json:"sans"`
		Usage usage    `json:"usage"`
	}{jose.Claims{
		ID: rand.Text(), Issuer: m.provisioner, Subject: o.subject, Audience: jose.Audience{m.audience},
		NotBefore: jose.NewNumericDate(now), Expiry: jose.NewNumericDate(now.Add(time.Minute)),
	}, o.sans, o.usage}).CompactSerialize()
}

// newRequest returns a new key, and a request for it that names nothing.
func newRequest() (crypto.Signer, *x509.CertificateRequest, error) {
	key, err := keyutil.GenerateDefaultSigner()
	if err != nil {
		return nil, nil, err
	}
	csr, err := requestFor(key, &x509.CertificateRequest{})
	return key, csr, err
}

func requestFor(key crypto.Signer, template *x509.CertificateRequest) (*x509.CertificateRequest, error) {
	der, err := x509.CreateCertificateRequest(rand.Reader, template, key)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificateRequest(der)
}
