package ca

import (
	"context"
	"crypto/x509"
	"fmt"
	"time"

	"github.com/smallstep/certificates/authority"
	"github.com/smallstep/certificates/authority/provisioner"
	"go.step.sm/crypto/jose"
)

const (
	// The authority is never dialed; its name is only the audience of its tokens.
	authorityName   = "ca.sluice.invalid"
	provisionerName = "hub"
)

// embedded is smallstep's authority in this process, over one intermediate.
type embedded struct {
	intermediate *x509.Certificate
	authority    *authority.Authority
	minter       minter
}

func newEmbedded(root *x509.Certificate, intermediate issuer, ttl time.Duration) (*embedded, error) {
	// This key lives only in memory: the hub is its authority's only caller.
	jwk, err := jose.GenerateJWK("EC", "P-256", "ES256", "sig", provisionerName, 0)
	if err != nil {
		return nil, err
	}
	e := &embedded{intermediate: intermediate.cert}
	if e.minter, err = newMinter(provisionerName, "https://"+authorityName+signPath, jwk); err != nil {
		return nil, err
	}
	e.authority, err = authority.NewEmbedded(
		authority.WithConfig(&authority.Config{
			DNSNames: []string{authorityName},
			AuthorityConfig: &authority.AuthConfig{
				Provisioners: provisioner.List{newProvisioner(jwk, ttl)},
				// Allow for a peer whose clock is a little behind.
				Backdate: &provisioner.Duration{Duration: min(5*time.Minute, ttl/10)},
			},
		}),
		authority.WithX509RootCerts(
			root,
		),
		authority.WithX509Signer(intermediate.cert, intermediate.key),
		authority.WithQuietInit(),
	)
	return e, err
}

func newProvisioner(jwk *jose.JSONWebKey, ttl time.Duration) *provisioner.JWK {
	// The bounds leave room for the backdating, and for times being whole seconds.
	least := &provisioner.Duration{Duration: ttl / 2}
	life := &provisioner.Duration{Duration: ttl}
	most := &provisioner.Duration{Duration: 2 * ttl}
	return &provisioner.JWK{
		Type: "JWK", Name: provisionerName, Key: new(jwk.Public()),
		Claims:  &provisioner.Claims{MinTLSDur: least, MaxTLSDur: most, DefaultTLSDur: life},
		Options: &provisioner.Options{X509: &provisioner.X509Options{Template: Template}},
	}
}

func (e *embedded) sign(ctx context.Context, o order) ([]*x509.Certificate, error) {
	token, err := e.minter.mint(o)
	if err != nil {
		return nil, err
	}
	// The token never leaves this function, so nothing need remember that it was used.
	ctx = authority.NewContextWithSkipTokenReuse(provisioner.NewContextWithMethod(ctx, provisioner.SignMethod))
	options, err := e.authority.Authorize(ctx, token)
	if err != nil {
		return nil, fmt.Errorf("authorize a certificate: %w", err)
	}
	chain, err := e.authority.SignWithContext(ctx, o.csr, provisioner.SignOptions{}, options...)
	if err != nil {
		return nil, fmt.Errorf("sign a certificate: %w", err)
	}
	return chain, nil
}
