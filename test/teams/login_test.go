package teams

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/manual"
	"example.com/sluice/test/internal/rig"
)

// issuer is an OIDC issuer on loopback. test/kubernetes has the tests with a real one.
type issuer struct {
	*httptest.Server
	t      *testing.T
	caFile string

	mu        sync.Mutex
	published jose.JSONWebKey
	isDown    bool
}

func startIssuer(t *testing.T) *issuer {
	i := &issuer{t: t, caFile: filepath.Join(testkit.TempDir(t), "issuer.pem")}
	i.Server = httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		i.mu.Lock()
		defer i.mu.Unlock()
		switch {
		case i.isDown:
			w.WriteHeader(http.StatusBadGateway)
		case r.URL.Path == "/keys":
			_ = json.NewEncoder(w).Encode(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{i.published.Public()}})
		default:
			_ = json.NewEncoder(w).Encode(map[string]string{"issuer": i.URL, "jwks_uri": i.URL + "/keys"})
		}
	}))
	t.Cleanup(i.Close)
	testkit.WriteFile(t, i.caFile, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: i.Certificate().Raw})))
	return i
}

func newSigningKey(t *testing.T, id string) jose.JSONWebKey {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	testkit.Must(t, err)
	return jose.JSONWebKey{Key: key, KeyID: id, Algorithm: string(jose.ES256)}
}

func (i *issuer) publish(key jose.JSONWebKey, isDown bool) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.published = key
	i.isDown = isDown
}

// token signs the claims that the rule accepts, after edit has changed them.
func (i *issuer) token(key jose.JSONWebKey, edit func(*jwt.Claims)) string {
	claims := jwt.Claims{
		Issuer:   i.URL,
		Subject:  "repo:acme/app:main",
		Audience: jwt.Audience{"sluice"},
		Expiry:   jwt.NewNumericDate(time.Now().Add(time.Hour)),
	}
	edit(&claims)
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.SignatureAlgorithm(key.Algorithm), Key: key}, nil)
	testkit.Must(i.t, err)
	token, err := jwt.Signed(signer).Claims(claims).Serialize()
	testkit.Must(i.t, err)
	return token
}

const rule = `
[[oidc]]
issuer = %q
ca_file = %q
audience = "sluice"
subject = "repo:acme/app:*"
allow = ["write"]
sandboxes = ["box"]
ttl = "10m"
quota_bytes = "3MiB"
`

func TestLogin(t *testing.T) {
	t.Parallel()
	i := startIssuer(t)
	first := newSigningKey(t, "first")
	i.publish(first, false)
	r := rig.Start(t, rig.Options{HubConfig: fmt.Sprintf(rule, i.URL, i.caFile)})
	login := func(token string) rig.Result {
		// The file is as Notepad saves it, and the command has no key.
		testkit.WriteFile(t, r.Path("token"), "\uFEFF"+token+"\r\n")
		env := []string{"SLUICE_URL=" + r.URL, "SLUICE_CA_FILE=" + r.CAFile()}
		return rig.Run(t, rig.Program(t, "sluice", env, "login", "--token-file", r.Path("token")))
	}
	asIs := func(*jwt.Claims) {}

	t.Log("A valid token gives a key with the rule's limits.")
	valid := i.token(first, asIs)
	secret := login(valid).OK().Line()
	key := rig.Decode[client.Key](t, r.SluiceAs(secret, "whoami", "--json").OK().Stdout)
	rig.Equal(t, "the key's life", key.ExpiresAt.Sub(key.CreatedAt), 10*time.Minute)
	rig.Equal(t, "the key's sandbox", key.Sandbox, "box")
	r.SluiceAs(secret, "mkdir", "box:/made").OK()
	r.SluiceAs(secret, "ls", "box:/").Fails(1, copywork.Forbidden)
	records := r.Sluice("audit", "--key", key.ID).OK().Stdout
	rig.Contains(t, records, "key exchanged", "repo:acme/app:main", "box@host:/made")

	t.Log("The keys of one subject share a quota.")
	testkit.WriteFile(t, r.Path("noise"), testkit.NoiseString(1, 2<<20))
	r.SluiceAs(secret, "bundle", "create", "noise").OK()
	r.SluiceAs(login(valid).OK().Line(), "bundle", "create", "noise").
		Fails(1, copywork.LimitExceeded, "repo:acme/app:main")
	otherBranch := i.token(first, func(c *jwt.Claims) { c.Subject = "repo:acme/app:fix" })
	r.SluiceAs(login(otherBranch).OK().Line(), "bundle", "create", "noise").OK()

	t.Log("Any other token is refused, with the reason.")
	sharedSecret := jose.JSONWebKey{Key: bytes.Repeat([]byte("x"), 32), Algorithm: string(jose.HS256)}
	for _, c := range []struct{ token, reason string }{
		{i.token(first, func(c *jwt.Claims) { c.Audience = jwt.Audience{"vault"} }), `audience ["vault"]`},
		{i.token(first, func(c *jwt.Claims) { c.Subject = "repo:acme/app2:main" }), "no rule"},
		{i.token(first, func(c *jwt.Claims) { c.Subject = "x:repo:acme/app:main" }), "no rule"},
		{i.token(first, func(c *jwt.Claims) { c.Issuer += "/other" }), "issuer"},
		{i.token(first, func(c *jwt.Claims) { c.Expiry = jwt.NewNumericDate(time.Now().Add(-time.Minute)) }), "expired"},
		{i.token(first, func(c *jwt.Claims) { c.Expiry = nil }), "expired"},
		{i.token(first, func(c *jwt.Claims) { c.NotBefore = c.Expiry }), "not valid"},
		{i.token(newSigningKey(t, "first"), asIs), "signature"},
		{i.token(sharedSecret, asIs), "public key"},
		{r.Config.Key, "not a JWT"},
	} {
		login(c.token).Fails(1, copywork.Unauthenticated, c.reason)
	}

	t.Log("An issuer that is down is not blamed on the token.")
	second := newSigningKey(t, "second")
	i.publish(second, true)
	body := strings.NewReader(fmt.Sprintf(`{"token":%q}`, i.token(second, asIs)))
	response, err := r.HTTP().Post(r.URL+"/v1/login", "application/json", body)
	testkit.Must(t, err)
	testkit.Must(t, response.Body.Close())
	rig.Equal(t, "the status", response.StatusCode, http.StatusServiceUnavailable)

	t.Log("The hub follows a rotation of the signing keys.")
	i.publish(second, false)
	// A hub may have three replicas, which take requests in turn. Each drops the first key once it has met the second.
	for range 3 {
		login(i.token(second, asIs)).OK()
	}
	login(valid).Fails(1, copywork.Unauthenticated, "signature")

	for _, token := range []string{valid, r.Config.Key, secret} {
		if strings.Contains(r.Sluice("audit", "--json").OK().Stdout, token) {
			t.Error("an audit record has a token or a secret")
		}
	}
}

func TestAnUnsafeRuleIsRefused(t *testing.T) {
	t.Parallel()
	i := startIssuer(t)
	r := rig.Start(t, rig.Options{NoAgent: true})
	for _, c := range []struct{ old, new, reason string }{
		{`["write"]`, `["write", "admin"]`, "cannot grant admin"},
		{`["write"]`, `["exec"]` + "\n" + `paths = ["/out"]`, "exec or admin"},
		{`audience = "sluice"`, "", "audience is missing"},
		{`subject = "repo:acme/app:*"`, "", "subject is missing"},
		{`"repo:acme/app:*"`, `"*"`, "starts with a star"},
		{`issuer = "https`, `issuer = "http`, "https URL"},
		{`"10m"`, `"2d"`, "a day at most"},
		{"issuer.pem", "missing.pem", "ca_file"},
	} {
		config := `host = "localhost"` + manual.Adapt(t, fmt.Sprintf(rule, i.URL, i.caFile), c.old, c.new)
		testkit.WriteFile(t, r.Path("hub.toml"), config)
		rig.Run(t, r.Daemon("sluice-hub", "check", "--state-dir", r.HubDir, "--config", r.Path("hub.toml"))).
			Fails(78, copywork.InvalidRequest, c.reason)
	}
}
