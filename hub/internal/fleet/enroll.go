package fleet

import (
	"cmp"
	"context"
	"crypto/ecdsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"time"

	"go.uber.org/zap"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/audit"
	"example.com/sluice/hub/internal/auth"
	"example.com/sluice/hub/internal/ca"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/secret"
	"example.com/sluice/internal/wire"
)

const (
	defaultTokenTTL = 24 * time.Hour
	// recoveryWindow is how long after its latest certificate a host can still get a new one with its key alone.
	recoveryWindow = 90 * 24 * time.Hour
)

// CreateToken makes a join token.
func (f *Fleet) CreateToken(
	ctx context.Context,
	maker auth.Key,
	req wire.TokenRequest,
	idempotency string,
) (wire.Token, error) {
	if err := f.checkTokenRequest(ctx, maker, req); err != nil {
		return wire.Token{}, err
	}
	now := f.now()
	idempotencyKey, err := store.NewIdempotencyKey(maker.ID, idempotency, now, struct{ Token wire.TokenRequest }{req})
	if err != nil {
		return wire.Token{}, err
	}
	if req.Pool != "" {
		if err := f.addPool(ctx, req.Pool); err != nil {
			return wire.Token{}, err
		}
	}
	expires := now.Add(cmp.Or(time.Duration(req.TTL), defaultTokenTTL))
	token, plain, err := f.store.Tokens().Issue(ctx, store.Token{
		Credential: store.Credential{
			Created: now,
			Expires: expires,
		},
		Uses:      cmp.Or(req.Uses, 1),
		Replace:   req.Replace,
		Ephemeral: req.Ephemeral,
		Pool:      req.Pool,
	}, idempotencyKey, func(token store.Token) *audit.Record {
		return audit.New(ctx, audit.EventJoinTokenCreated,
			zap.String("id", token.ID),
			zap.Int("uses", token.Uses),
			audit.Text("replace", token.Replace),
			audit.Text("pool", token.Pool))
	})
	if err != nil {
		return wire.Token{}, err
	}
	out := describeToken(token)
	out.Secret = link.JoinToken{Secret: plain, Fingerprint: link.Fingerprint(f.ca.Root()), Address: f.address}.Reveal()
	return out, nil
}

func (f *Fleet) checkTokenRequest(ctx context.Context, maker auth.Key, req wire.TokenRequest) (err error) {
	switch {
	case req.Uses < 0:
		err = copywork.Errorf(copywork.InvalidRequest, "uses cannot be negative")
	case req.Replace != "" && req.Uses > 1:
		err = copywork.Errorf(copywork.InvalidRequest, "a token that replaces a provider has one use")
	case req.Replace != "":
		_, err = f.Provider(ctx, maker, req.Replace)
	}
	return err
}

func describeToken(t store.Token) wire.Token {
	return wire.Token{
		ID:        t.ID,
		Uses:      t.Uses,
		Used:      t.Used,
		Replace:   t.Replace,
		Ephemeral: t.Ephemeral,
		Pool:      t.Pool,
		CreatedAt: t.Created,
		ExpiresAt: t.Expires,
		RevokedAt: t.Revoked,
	}
}

// Tokens returns up to limit join tokens whose ids sort after the given one.
func (f *Fleet) Tokens(ctx context.Context, after string, limit int) ([]wire.Token, error) {
	tokens, err := f.store.TokensAfter(ctx, after, limit)
	out := make([]wire.Token, len(tokens))
	for i, t := range tokens {
		out[i] = describeToken(t)
	}
	return out, err
}

// RevokeToken keeps a join token from being used again. Hosts that have already joined are not affected.
func (f *Fleet) RevokeToken(ctx context.Context, id string) (wire.Token, error) {
	token, err := f.store.RevokeToken(ctx, id, f.now(), audit.New(ctx, audit.EventJoinTokenRevoked, zap.String("id", id)))
	if errors.Is(err, store.ErrNotFound) {
		err = copywork.Errorf(copywork.NotFound, "there is no join token with this id").
			WithRemedy("`sluice token ls` lists the ids.")
	}
	return describeToken(token), err
}

func keyDigest(subjectPublicKeyInfo []byte) string {
	sum := sha256.Sum256(subjectPublicKeyInfo)
	return hex.EncodeToString(sum[:])
}

// Enrollment is a certificate that was issued.
type Enrollment struct {
	Provider store.Provider
	Chain    [][]byte
	// Joined says that the key was new.
	Joined bool
}

// Enroll issues a certificate for the key in a certificate request. A key that the hub knows keeps its name, and needs
// no token. A new key joins under wantedName, and counts as one use of the token. If the key is known, the result has
// its provider even when the request is refused.
func (f *Fleet) Enroll(
	ctx context.Context,
	token secret.Token,
	wantedName string,
	csrDER []byte,
) (e Enrollment, err error) {
	csr, err := parseRequest(csrDER)
	if err != nil {
		return e, err
	}
	publicKey := keyDigest(csr.RawSubjectPublicKeyInfo)
	if e.Provider, err = f.store.ProviderByKey(ctx, publicKey); errors.Is(err, store.ErrNotFound) {
		e, err = f.join(ctx, token, wantedName, publicKey)
	}
	if err == nil {
		err = cmp.Or(trusted(e.Provider), f.recoverable(e.Provider))
	}
	if err == nil {
		e.Chain, err = f.certify(ctx, e, csr)
	}
	return e, err
}

func (f *Fleet) recoverable(p store.Provider) error {
	if f.now().Sub(p.Certified) <= recoveryWindow {
		return nil
	}
	return copywork.Errorf(copywork.Expired, "the provider %s has not renewed its certificate since %s", p.Name,
		p.Certified.Format(time.DateOnly)).
		WithRemedy("Enroll it again, with a token from `sluice token create --replace " + p.Name + "`.")
}

func (f *Fleet) certify(ctx context.Context, e Enrollment, csr *x509.CertificateRequest) ([][]byte, error) {
	p := e.Provider
	chain, err := f.ca.SignProvider(ctx, csr, p.Name)
	if err != nil {
		return nil, err
	}
	leaf, err := x509.ParseCertificate(chain[0])
	if err != nil {
		return nil, err
	}
	var records []*audit.Record
	if !e.Joined { // The record of an enrollment stands for its first certificate too.
		renewal := audit.OfProvider(ctx, audit.EventCertificateRenewed, p.Name)
		renewal.Class = audit.Routine
		records = append(records, renewal)
	}
	_, err = f.change(ctx, p.Name, func(now *store.Provider) error {
		if now.PublicKey != p.PublicKey {
			return errUnknownKey
		}
		now.Certified = f.now()
		now.Expires = leaf.NotAfter
		return trusted(*now)
	}, records...)
	return chain, err
}

// parseRequest refuses a request that the CA would refuse. The CA is asked only after the token has been used.
func parseRequest(der []byte) (*x509.CertificateRequest, error) {
	csr, err := x509.ParseCertificateRequest(der)
	if err != nil || csr.CheckSignature() != nil {
		return nil, copywork.Errorf(copywork.InvalidRequest, "the certificate request is malformed, or not signed by its key")
	}
	_, isECDSA := csr.PublicKey.(*ecdsa.PublicKey)
	if !isECDSA || csr.Subject.CommonName != "" ||
		len(csr.DNSNames)+len(csr.URIs)+len(csr.IPAddresses)+len(csr.EmailAddresses) > 0 {
		const message = "the certificate request must hold an ECDSA key and no names: the hub decides the name"
		return nil, copywork.Errorf(copywork.InvalidRequest, message)
	}
	return csr, nil
}

func (f *Fleet) join(ctx context.Context, token secret.Token, name, publicKey string) (Enrollment, error) {
	if token == "" { // The host is renewing, but the hub no longer knows its key.
		return Enrollment{}, errUnknownKey
	}
	now := f.now()
	checkToken := func(t store.Token) error {
		why := ""
		switch {
		case !t.Hash.Matches(token):
			why = "is not one of this hub's"
		case !t.Revoked.IsZero():
			why = "has been revoked"
		case !t.Live(now):
			why = "has expired"
		case t.Used >= t.Uses:
			why = "has been used up"
		default:
			return copywork.CheckLabel("provider name", name)
		}
		return copywork.Errorf(copywork.Unauthenticated, "the hub does not know this host's key, and the join token %s", why).
			WithRemedy("Make a new one with `sluice token create`.")
	}
	// Check the token outside a transaction first, so that a flood of wrong tokens cannot delay the store's writes.
	t, err := f.store.Tokens().Get(ctx, token.ID(secret.Join))
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return Enrollment{}, err
	}
	if !t.Hash.Matches(token) {
		return Enrollment{}, checkToken(t)
	}
	old, err := f.store.Provider(ctx, t.Replace) // This finds nothing unless the token replaces a provider.
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return Enrollment{}, err
	}
	p, err := f.store.Enroll(
		ctx,
		store.Provider{Name: name, PublicKey: publicKey, Enrolled: now, Certified: now},
		t.ID,
		checkToken,
	)
	if errors.Is(err, store.ErrNameTaken) {
		err = copywork.Errorf(copywork.NameTaken, "another host has enrolled as %s", name).
			WithRemedy("If this host takes its place, use a token from `sluice token create --replace " + name + "`, " +
				"or free the name with `sluice provider rm " + name + "`. " +
				"If not, choose another name with --name. The token was not used.")
	}
	if errors.Is(err, store.ErrNameOfPool) {
		err = copywork.Errorf(copywork.NameTaken, "a pool is named %s, so no host can be", p.Name).
			WithRemedy("Choose another name with --name. The token was not used.")
	}
	if err != nil {
		return Enrollment{}, err
	}
	if old.PublicKey != "" && old.PublicKey != publicKey {
		f.endCalls(old.PublicKey, errUnknownKey)
	}
	return Enrollment{Provider: p, Joined: true}, nil
}

var errUnknownKey = copywork.Errorf(copywork.Unauthenticated, "the client certificate belongs to no enrolled provider").
	WithRemedy("The provider was removed or replaced. Enroll this host again.")

// Authenticate returns the provider that a verified certificate belongs to, and a context that ends if that provider is
// revoked, removed or replaced. TLS checks a certificate once per connection, but Authenticate runs on every call.
func (f *Fleet) Authenticate(
	ctx context.Context,
	cert *x509.Certificate,
) (name string, _ context.Context, end func(), err error) {
	if f.now().After(cert.NotAfter) {
		return "", nil, nil, copywork.Errorf(copywork.Unauthenticated, "the client certificate has expired")
	}
	publicKey := keyDigest(cert.RawSubjectPublicKeyInfo)
	ctx, end = f.sessions.Begin(ctx, publicKey)
	p, err := f.store.ProviderByKey(ctx, publicKey)
	if errors.Is(err, store.ErrNotFound) || err == nil && p.Name != ca.ProviderName(cert) {
		err = errUnknownKey
	}
	if err == nil {
		err = trusted(p)
	}
	if err == nil && p.Held {
		err = HeldError{errHeld(p.Name)}
	}
	if err != nil {
		end()
		return p.Name, nil, nil, err
	}
	return p.Name, ctx, end, nil
}
