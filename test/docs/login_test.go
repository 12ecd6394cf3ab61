package docs

import (
	"crypto/ed25519"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/manual"
	"example.com/sluice/test/internal/rig"
)

// mockIssuer is an OIDC issuer on loopback.
type mockIssuer struct {
	url, caFile string
	key         ed25519.PrivateKey
}

func startMockIssuer(t *testing.T) *mockIssuer {
	public, private, err := ed25519.GenerateKey(nil)
	testkit.Must(t, err)
	routes := http.NewServeMux()
	routes.HandleFunc("/.well-known/openid-configuration", func(w http.ResponseWriter, req *http.Request) {
		fmt.Fprintf(w, `{"issuer": "https://%[1]s", "jwks_uri": "https://%[1]s/keys"}`, req.Host)
	})
	routes.HandleFunc("/keys", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"keys": [{"kty": "OKP", "crv": "Ed25519", "x": %q}]}`, base64.RawURLEncoding.EncodeToString(public))
	})
	server := httptest.NewTLSServer(routes)
	t.Cleanup(server.Close)
	caFile := testkit.TempDir(t) + "/issuer.pem"
	testkit.WriteFile(
		t,
		caFile,
		string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})),
	)
	return &mockIssuer{url: server.URL, caFile: caFile, key: private}
}

func (i *mockIssuer) token(subject, audience string) string {
	encode := base64.RawURLEncoding.EncodeToString
	expires := time.Now().Add(time.Hour).Unix()
	claims := fmt.Sprintf(`{"iss": %q, "sub": %q, "aud": %q, "exp": %d}`, i.url, subject, audience, expires)
	signed := encode([]byte(`{"alg": "EdDSA"}`)) + "." + encode([]byte(claims))
	return signed + "." + encode(ed25519.Sign(i.key, []byte(signed)))
}

// logIn starts a hub with a rule, runs a script that has no key, and returns what `sluice whoami` prints after it.
func logIn(t *testing.T, rule, script string) string {
	r := rig.Start(t, rig.Options{HubConfig: rule, NoAgent: true})
	cmd := rig.Shell(t, r.Dir, script+"sluice whoami")
	cmd.Env = append(cmd.Env, "SLUICE_URL="+r.URL, "SLUICE_CA_FILE="+r.CAFile())
	return rig.Run(t, cmd).OK().Stdout
}

func TestTheLoginFromGitHubActionsRuns(t *testing.T) {
	testkit.NeedProgram(t, "curl")
	testkit.NeedProgram(t, "jq")
	const subject = "repo:example/app:ref:refs/heads/main"
	issuer := startMockIssuer(t)
	runner := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		fmt.Fprintf(w, `{"value": %q}`, issuer.token(subject, req.FormValue("audience")))
	}))
	defer runner.Close()
	rule := manual.Adapt(t, manual.Block(t, "docs/operating/keys.md", "repo:example/app"),
		"https://token.actions.githubusercontent.com", issuer.url)
	rule += fmt.Sprintf("ca_file = %q\n", issuer.caFile)
	script := fmt.Sprintf("ACTIONS_ID_TOKEN_REQUEST_TOKEN=secret ACTIONS_ID_TOKEN_REQUEST_URL='%s/?v=1'\n", runner.URL)
	script += manual.Block(t, "docs/operating/keys.md", "ACTIONS_ID_TOKEN_REQUEST_URL")
	rig.Contains(t, logIn(t, rule, script), subject, "read,write", "ci-*")
}

func TestTheLoginFromAPodRuns(t *testing.T) {
	const subject, audience = "system:serviceaccount:ci:runner", "https://hub.example.com"
	issuer := startMockIssuer(t)
	rig.Contains(t, manual.Block(t, "docs/operating/keys.md", "serviceAccountToken"), audience)
	tokenFile := testkit.TempDir(t) + "/token"
	testkit.WriteFile(t, tokenFile, issuer.token(subject, audience))
	rule := manual.Adapt(t, manual.Block(t, "docs/operating/keys.md", "system:serviceaccount"),
		"https://kubernetes.default.svc.cluster.local", issuer.url,
		"/etc/sluice/cluster-ca.pem", issuer.caFile,
		"/etc/sluice/cluster-token", tokenFile)
	script := manual.Adapt(t, manual.Block(t, "docs/operating/keys.md", "/var/run/sluice/token"),
		"/var/run/sluice/token", tokenFile)
	rig.Contains(t, logIn(t, rule, script), subject, "read,write,exec")
}
