package fleet

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"errors"
	"path/filepath"
	"testing"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/auth"
	"example.com/sluice/hub/internal/ca"
	"example.com/sluice/hub/internal/cluster"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/secret"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/wire"
)

// fixture is a fleet over a real store and CA, with a clock that the test moves.
type fixture struct {
	*Fleet
	t     *testing.T
	clock time.Time
}

func newFixture(t *testing.T) *fixture {
	dir := t.TempDir()
	db, err := store.Open(t.Context(), filepath.Join(dir, "hub.db"))
	testkit.Must(t, err)
	t.Cleanup(func() { _ = db.Close() })
	testkit.Must(t, ca.Create(dir))
	authority, err := ca.Open(dir, time.Hour)
	testkit.Must(t, err)
	f := &fixture{t: t, clock: time.Now().UTC()}
	f.Fleet = New(db, cluster.Single(), authority, "127.0.0.1:7444", "1.0.0", func() time.Time { return f.clock })
	return f
}

func (f *fixture) token(req wire.TokenRequest) secret.Token {
	token, err := f.CreateToken(f.t.Context(), auth.Operator, req, "")
	testkit.Must(f.t, err)
	parsed, err := link.ParseJoinToken(token.Secret)
	testkit.Must(f.t, err)
	return parsed.Secret
}

// newRequest returns a certificate request for a new key.
func (f *fixture) newRequest() []byte {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	testkit.Must(f.t, err)
	csr, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, key)
	testkit.Must(f.t, err)
	return csr
}

// enrolled enrolls a new key, and returns its request and its certificate.
func (f *fixture) enrolled(name string, req wire.TokenRequest) ([]byte, *x509.Certificate) {
	csr := f.newRequest()
	enrollment, err := f.Enroll(f.t.Context(), f.token(req), name, csr)
	testkit.Must(f.t, err)
	cert, err := x509.ParseCertificate(enrollment.Chain[0])
	testkit.Must(f.t, err)
	return csr, cert
}

// callAs starts a call on the link, and returns its context.
func (f *fixture) callAs(cert *x509.Certificate) context.Context {
	_, ctx, end, err := f.Authenticate(f.t.Context(), cert)
	testkit.Must(f.t, err)
	f.t.Cleanup(end)
	return ctx
}

func wantCode(t *testing.T, what string, err error, code copywork.Code) {
	t.Helper()
	if !errors.Is(err, code) {
		t.Errorf("%s gives %v, want %s", what, err, code)
	}
}

func TestOnlyASuccessfulEnrollmentUsesAToken(t *testing.T) {
	f := newFixture(t)
	f.enrolled("taken", wire.TokenRequest{})
	token := f.token(wire.TokenRequest{})

	_, err := f.Enroll(t.Context(), token, "taken", f.newRequest())
	wantCode(t, "a name that is taken", err, copywork.NameTaken)
	_, err = f.Enroll(t.Context(), token, "first", f.newRequest())
	testkit.Must(t, err)
	_, err = f.Enroll(t.Context(), token, "second", f.newRequest())
	wantCode(t, "a second use", err, copywork.Unauthenticated)
}

func TestAKnownKeyRenewsWithoutATokenUntilItLapses(t *testing.T) {
	f := newFixture(t)
	csr, _ := f.enrolled("host", wire.TokenRequest{})
	renewal, err := f.Enroll(t.Context(), "", "another-name", csr)
	if err != nil || renewal.Joined || renewal.Provider.Name != "host" {
		t.Errorf("the renewal gives %+v, %v", renewal.Provider, err)
	}
	f.clock = f.clock.Add(recoveryWindow + time.Second)
	_, err = f.Enroll(t.Context(), "", "", csr)
	wantCode(t, "a lapsed key", err, copywork.Expired)
}

func TestRevocationEndsCallsAndRenewals(t *testing.T) {
	f := newFixture(t)
	csr, cert := f.enrolled("host", wire.TokenRequest{})
	call := f.callAs(cert)
	_, err := f.Revoke(t.Context(), "host", false)
	testkit.Must(t, err)

	wantCode(t, "the running call", context.Cause(call), copywork.Forbidden)
	_, _, _, err = f.Authenticate(t.Context(), cert)
	wantCode(t, "a new call", err, copywork.Forbidden)
	_, err = f.Enroll(t.Context(), "", "", csr)
	wantCode(t, "a renewal", err, copywork.Forbidden)
}

func TestAReplacementEndsTheOldHostsCalls(t *testing.T) {
	f := newFixture(t)
	_, old := f.enrolled("host", wire.TokenRequest{})
	call := f.callAs(old)
	_, successor := f.enrolled("ignored", wire.TokenRequest{Replace: "host"})

	wantCode(t, "the old host's call", context.Cause(call), copywork.Unauthenticated)
	if name := ca.ProviderName(successor); name != "host" {
		t.Errorf("the successor is called %q", name)
	}
}

func TestASandboxNameNeedsAProviderOnlyIfTheKeySeesSeveral(t *testing.T) {
	f := newFixture(t)
	f.enrolled("eu", wire.TokenRequest{})
	f.enrolled("us", wire.TokenRequest{})
	limited := auth.Key{Key: store.Key{Sandbox: "job-*@us"}}

	if _, provider, err := f.Resolve(t.Context(), limited, "job-7", LookupOptions{}); err != nil || provider != "us" {
		t.Errorf("job-7 resolves to %q, %v", provider, err)
	}
	_, _, err := f.Resolve(t.Context(), auth.Operator, "job-7", LookupOptions{})
	wantCode(t, "a name without a provider", err, copywork.SandboxAmbiguous)
	_, _, err = f.Resolve(t.Context(), limited, "job-7@eu", LookupOptions{})
	wantCode(t, "a provider that the key does not see", err, copywork.Forbidden)
	_, _, err = f.Resolve(t.Context(), auth.Operator, "job-7@asia", LookupOptions{})
	wantCode(t, "an unknown provider", err, copywork.SandboxNotFound)
}

func TestADrainingProviderTakesNoWorkAlthoughItIsOnline(t *testing.T) {
	f := newFixture(t)
	f.enrolled("host", wire.TokenRequest{})
	_, err := f.Await(t.Context(), "host", false, 0)
	wantCode(t, "an offline provider", err, copywork.ProviderOffline)

	attached, detach, err := f.Attach(t.Context(), "host", Hello{})
	testkit.Must(t, err)
	defer detach(time.Now())
	if got, err := f.Await(t.Context(), "host", false, 0); got != attached {
		t.Errorf("an online provider gives another link, or %v", err)
	}
	testkit.Must(t, f.Drain(t.Context(), "host"))
	_, err = f.Await(t.Context(), "host", false, 0)
	wantCode(t, "a draining provider", err, copywork.ProviderOffline)
}
