package login

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/time/rate"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/config"
)

const (
	// keysLifetime is how long a signing key may still be trusted after its issuer has withdrawn it.
	keysLifetime = 5 * time.Minute
	fetchTimeout = 10 * time.Second
)

// Issuer verifies the tokens of one OIDC issuer. It fetches the issuer's signing keys when it first needs them, and
// again when a token is signed with a key that it does not know.
type Issuer struct {
	url    string
	client *http.Client

	// discovering is a lock for which a request can stop waiting. It guards the fields below.
	discovering chan struct{}
	keys        *oidc.RemoteKeySet
	discovered  time.Time
}

// NewIssuer trusts roots for the issuer's TLS certificate, or the system's if that is nil. If tokenFile is not "", it
// holds a bearer token for the issuer, as a Kubernetes API server needs.
func NewIssuer(url string, roots *x509.CertPool, tokenFile string) *Issuer {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.TLSClientConfig = &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: roots}
	return &Issuer{
		url: url,
		client: &http.Client{
			Timeout:   fetchTimeout,
			Transport: fetcher{next: transport, tokenFile: tokenFile, pace: rate.NewLimiter(1, 10)},
		},
		discovering: make(chan struct{}, 1),
	}
}

func (i *Issuer) verify(ctx context.Context, text string) (*oidc.IDToken, error) {
	remote, err := i.keySet(ctx)
	if err != nil {
		return nil, i.unreachable(err)
	}
	checks := &oidc.Config{SkipClientIDCheck: true} // The rules check the audience.
	for _, algorithm := range algorithms {
		checks.SupportedSigningAlgs = append(checks.SupportedSigningAlgs, string(algorithm))
	}
	keys := &observedKeySet{KeySet: remote}
	token, err := oidc.NewVerifier(i.url, keys, checks).Verify(ctx, text)
	if expired, ok := errors.AsType[*oidc.TokenExpiredError](err); ok {
		return nil, refusal("the token expired at %s", expired.Expiry.UTC().Format(time.RFC3339))
	}
	if _, unreachable := errors.AsType[*url.Error](keys.err); unreachable {
		return nil, i.unreachable(keys.err)
	}
	if err != nil {
		return nil, refusal("the token is not valid: %.300s", err)
	}
	return token, nil
}

func (i *Issuer) unreachable(why error) error {
	return copywork.Errorf(copywork.HubUnreachable, "the hub cannot get the signing keys of %s: %.300s", i.url, why).
		WithRemedy("Try again shortly. If it lasts, check issuer, ca_file and token_file under [[oidc]] in hub.toml.")
}

// keySet returns the issuer's keys. The library would trust a key until it meets an unknown one, so the whole set is
// replaced from time to time.
func (i *Issuer) keySet(ctx context.Context) (*oidc.RemoteKeySet, error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	select {
	case i.discovering <- struct{}{}:
		defer func() { <-i.discovering }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if time.Since(i.discovered) < keysLifetime {
		return i.keys, nil
	}
	provider, err := oidc.NewProvider(oidc.ClientContext(ctx, i.client), i.url)
	if err != nil {
		return nil, err
	}
	var document struct {
		KeysURL string `json:"jwks_uri"`
	}
	if err := provider.Claims(&document); err != nil {
		return nil, err
	}
	i.keys = oidc.NewRemoteKeySet(oidc.ClientContext(context.Background(), i.client), document.KeysURL)
	i.discovered = time.Now()
	return i.keys, nil
}

// observedKeySet keeps the error of a key set, of which the library's verifier passes on only the text.
type observedKeySet struct {
	oidc.KeySet
	err error
}

func (s *observedKeySet) VerifySignature(ctx context.Context, token string) (payload []byte, err error) {
	payload, s.err = s.KeySet.VerifySignature(ctx, token)
	return payload, s.err
}

// fetcher makes the requests to an issuer. Anyone can cause those with a forged token, so it paces them. It follows no
// redirect, which could take the bearer token to another host.
type fetcher struct {
	next      http.RoundTripper
	tokenFile string
	pace      *rate.Limiter
}

func (f fetcher) RoundTrip(req *http.Request) (*http.Response, error) {
	const maxDocumentBytes = 1 << 20
	if req.URL.Scheme != "https" {
		return nil, errors.New("the URL is not https")
	}
	if err := f.pace.Wait(req.Context()); err != nil {
		return nil, err
	}
	if f.tokenFile != "" {
		token, err := config.ReadFile(f.tokenFile) // Kubernetes replaces the file from time to time.
		if err != nil {
			return nil, err
		}
		req = req.Clone(req.Context())
		req.Header.Set("Authorization", "Bearer "+strings.TrimSpace(token))
	}
	resp, err := f.next.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode != http.StatusOK {
		_ = resp.Body.Close()
		return nil, fmt.Errorf("the answer was status %d", resp.StatusCode)
	}
	resp.Body = http.MaxBytesReader(nil, resp.Body, maxDocumentBytes)
	return resp, nil
}
