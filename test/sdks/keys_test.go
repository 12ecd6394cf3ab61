//go:build sdks

package sdks

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"testing"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/coreos/go-oidc/v3/oidc/oidctest"

	"example.com/sluice/internal/testkit"
)

const signingKeyID = "lab"

// issuer is the OIDC issuer that the lab's hub trusts.
type issuer struct {
	url    string
	caFile string
	key    *ecdsa.PrivateKey
}

func startIssuer(t testing.TB) *issuer {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	testkit.Must(t, err)
	handler := &oidctest.Server{
		PublicKeys: []oidctest.PublicKey{{PublicKey: key.Public(), KeyID: signingKeyID, Algorithm: oidc.ES256}},
		Algorithms: []string{oidc.ES256},
	}
	server := httptest.NewTLSServer(handler)
	t.Cleanup(server.Close)
	handler.SetIssuer(server.URL)
	caFile := filepath.Join(testkit.TempDir(t), "issuer.pem")
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	testkit.WriteFile(t, caFile, string(certificate))
	return &issuer{url: server.URL, caFile: caFile, key: key}
}

// hubConfig returns a rule that lets the subjects which start with "ci:" read.
func (i *issuer) hubConfig() string {
	const rule = "[[oidc]]\nissuer = %q\nca_file = %q\naudience = \"sluice\"\nsubject = \"ci:*\"\nallow = [\"read\"]\n"
	return fmt.Sprintf(rule, i.url, i.caFile)
}

func (i *issuer) token(subject string) (string, error) {
	claims, err := json.Marshal(map[string]any{
		"iss": i.url,
		"aud": "sluice",
		"sub": subject,
		"exp": time.Now().Add(time.Hour).Unix(),
	})
	return oidctest.SignIDToken(i.key, signingKeyID, oidc.ES256, string(claims)), err
}

func (i *issuer) serveToken(r *http.Request) (string, error) {
	return i.token(r.URL.Query().Get("subject"))
}

// exhaustKey makes requests with a key until its rate limit refuses one.
func (l *lab) exhaustKey(r *http.Request) (struct{}, error) {
	const mostRequests = 100
	key, err := decode[struct{ Secret string }](r)
	if err != nil {
		return struct{}{}, err
	}
	request, err := http.NewRequestWithContext(r.Context(), http.MethodGet, l.URL+"/v1/whoami", nil)
	if err != nil {
		return struct{}{}, err
	}
	request.Header.Set("Authorization", "Bearer "+key.Secret)
	client := l.HTTP()
	for range mostRequests {
		response, err := client.Do(request)
		if err != nil {
			return struct{}{}, err
		}
		_, _ = io.Copy(io.Discard, response.Body)
		_ = response.Body.Close()
		if response.StatusCode == http.StatusTooManyRequests {
			return struct{}{}, nil
		}
	}
	return struct{}{}, fmt.Errorf("the hub refused none of %d requests", mostRequests)
}
