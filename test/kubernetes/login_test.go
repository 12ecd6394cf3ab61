//go:build kubernetes

package kubernetes

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/test/internal/rig"
)

const loginRule = `
	[[oidc]]
	issuer = %q
	ca_file = %q
	token_file = %q
	audience = "sluice"
	subject = "system:serviceaccount:default:builder"
	allow = ["read"]
	sandboxes = ["box"]
	paths = ["/outputs"]
	ttl = "20m"
	rate_limit = 50
	quota_bytes = "1MiB"
`

func TestAServiceAccountLogsIn(t *testing.T) {
	t.Parallel()
	issuer := startIssuer(t, "hub", "builder", "stranger")
	hubToken := issuer.dir + "/hub.token"
	testkit.WriteFile(t, hubToken, issuer.token("hub", issuer.url))
	r := rig.Start(t, rig.Options{HubConfig: fmt.Sprintf(loginRule, issuer.url, issuer.caFile(), hubToken)})
	treetest.Plant(t, r.Box, "outputs/file=result", "private=secret")
	r.Agent.Sandbox("other")
	login := func(token string) rig.Result {
		testkit.WriteFile(t, r.Path("token"), token)
		withoutKey := []string{"SLUICE_URL=" + r.URL, "SLUICE_CA_FILE=" + r.CAFile()}
		return rig.Run(t, rig.Program(t, "sluice", withoutKey, "login", "--token-file", r.Path("token")))
	}

	token := issuer.token("builder", "sluice")
	key := login(token).OK().Line()
	rig.Equal(t, "the file", r.SluiceAs(key, "cat", "box:/outputs/file").OK().Stdout, "result")
	for _, command := range []string{"cat box:/private", "ls other:/outputs", "rm box:/outputs/file"} {
		r.SluiceAs(key, strings.Fields(command)...).Fails(1, copywork.Forbidden)
	}
	described := rig.Decode[client.Key](t, r.SluiceAs(key, "whoami", "--json").OK().Stdout)
	rig.Equal(t, "the key's subject", described.Subject, "system:serviceaccount:default:builder of "+issuer.url)
	rig.Equal(t, "its life", described.ExpiresAt.Sub(described.CreatedAt), 20*time.Minute)
	rig.Equal(t, "its rate limit", described.RateLimit, 50)
	rig.Equal(t, "its quota", described.QuotaBytes, 1<<20)

	login(issuer.token("builder", "vault")).Fails(1, copywork.Unauthenticated, "no rule", "vault")
	login(issuer.token("stranger", "sluice")).Fails(1, copywork.Unauthenticated, "no rule", "stranger")
	login(issuer.withExpiry(token, time.Now().Add(time.Minute))).OK()
	login(issuer.withExpiry(token, time.Now().Add(-time.Minute))).Fails(1, copywork.Unauthenticated, "expired")

	// The API server withdraws its signing key. The hub's own token is then replaced, as a kubelet would do.
	issuer.server.Kill()
	issuer.startWithNewKey()
	testkit.WriteFile(t, hubToken, issuer.token("hub", issuer.url))
	login(issuer.token("builder", "sluice")).OK()
	login(token).Fails(1, copywork.Unauthenticated, "signature")
}

// tokenIssuer is an API server without a node. Unlike the one that the other tests share, it can be restarted.
type tokenIssuer struct {
	t *testing.T
	// dir is the working directory of its programs.
	dir             string
	port, url, etcd string
	adminToken      string
	signingKey      *ecdsa.PrivateKey
	server          *rig.Process
}

// startIssuer starts an API server that has these service accounts in the namespace "default".
func startIssuer(t *testing.T, accounts ...string) *tokenIssuer {
	rig.NeedNamespaces(t)
	i := &tokenIssuer{t: t, dir: testkit.TempDir(t), port: testkit.FreePort(t), adminToken: rand.Text()}
	i.url = "https://127.0.0.1:" + i.port
	i.etcd = "http://127.0.0.1:" + testkit.FreePort(t)
	rig.Launch(t, i.command("etcd", "--listen-client-urls", i.etcd, "--advertise-client-urls", i.etcd,
		"--listen-peer-urls", "http://127.0.0.1:"+testkit.FreePort(t)))
	testkit.WriteFile(t, i.dir+"/tokens.csv", i.adminToken+",admin,1,system:masters\n")
	i.startWithNewKey()
	for _, account := range accounts {
		testkit.Eventually(t, "the account is made", func() bool {
			return i.kubectl("create", "serviceaccount", account).Exit == 0
		})
	}
	return i
}

func (i *tokenIssuer) command(program string, args ...string) *exec.Cmd {
	cmd := rig.Command(testkit.NeedProgram(i.t, filepath.Join(programsDir(), program)), nil, args...)
	cmd.Dir = i.dir
	return cmd
}

func (i *tokenIssuer) caFile() string { return i.dir + "/certs/apiserver.crt" }

func (i *tokenIssuer) kubectl(args ...string) rig.Result {
	return rig.Run(i.t, i.command("kubectl", append(args, "--kubeconfig", "/dev/null", "--cache-dir", "cache",
		"--server", i.url, "--certificate-authority", i.caFile(), "--token", i.adminToken)...))
}

// startWithNewKey starts the API server. With RBAC, it shows its signing keys only to a service account.
func (i *tokenIssuer) startWithNewKey() {
	var err error
	i.signingKey, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	testkit.Must(i.t, err)
	der, err := x509.MarshalECPrivateKey(i.signingKey)
	testkit.Must(i.t, err)
	testkit.WriteFile(
		i.t,
		i.dir+"/accounts.key",
		string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der})),
	)
	i.server = rig.Launch(i.t, i.command("kube-apiserver", strings.Fields(`
		--etcd-servers `+i.etcd+` --cert-dir certs --token-auth-file tokens.csv --authorization-mode RBAC
		--bind-address 127.0.0.1 --secure-port `+i.port+` --advertise-address `+nodeAddress+`
		--service-account-key-file accounts.key --service-account-signing-key-file accounts.key
		--service-account-issuer `+i.url+` --service-account-jwks-uri `+i.url+`/openid/v1/jwks`)...))
	i.server.AwaitLog("Serving securely")
	testkit.Eventually(
		i.t,
		"the API server is ready",
		func() bool { return i.kubectl("get", "--raw", "/readyz").Exit == 0 },
	)
}

func (i *tokenIssuer) token(account, audience string) string {
	return i.kubectl("create", "token", account, "--audience", audience).OK().Line()
}

// withExpiry signs a token anew with another expiry. The API server itself issues none for less than ten minutes.
func (i *tokenIssuer) withExpiry(token string, expiry time.Time) string {
	parsed, err := jwt.ParseSigned(token, []jose.SignatureAlgorithm{jose.ES256})
	testkit.Must(i.t, err)
	var claims map[string]any
	testkit.Must(i.t, parsed.Claims(&i.signingKey.PublicKey, &claims))
	claims["exp"] = expiry.Unix()
	key := jose.JSONWebKey{Key: i.signingKey, KeyID: parsed.Headers[0].KeyID}
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: key}, nil)
	testkit.Must(i.t, err)
	signed, err := jwt.Signed(signer).Claims(claims).Serialize()
	testkit.Must(i.t, err)
	return signed
}
