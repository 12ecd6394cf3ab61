package fleet

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/emptypb"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/link/linkpb"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/linkclient"
	"example.com/sluice/test/internal/rig"
)

func certificateOf(t *testing.T, stateDir string) *tls.Certificate {
	id := linkclient.Identity(t, stateDir)
	cert, err := id.TLS().GetClientCertificate(nil)
	testkit.Must(t, err)
	return cert
}

// reissue signs a certificate again with a hub's intermediate key, after edit.
func reissue(t *testing.T, hubDir string, cert *tls.Certificate, edit func(*x509.Certificate)) *tls.Certificate {
	signer, err := tls.LoadX509KeyPair(
		filepath.Join(hubDir, "ca/intermediate.pem"),
		filepath.Join(hubDir, "ca/intermediate.key"),
	)
	testkit.Must(t, err)
	template := *cert.Leaf
	edit(&template)
	der, err := x509.CreateCertificate(rand.Reader, &template, signer.Leaf, cert.Leaf.PublicKey, signer.PrivateKey)
	testkit.Must(t, err)
	return &tls.Certificate{Certificate: [][]byte{der, signer.Certificate[0]}, PrivateKey: cert.PrivateKey}
}

// callEach calls every method that is for enrolled providers on one connection, with an empty request, and returns the
// code of each answer.
func callEach(t *testing.T, r *rig.Rig, cert *tls.Certificate) func() []copywork.Code {
	config := r.TLS()
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return cert, nil }
	conn := linkclient.Dial(t, r.Link, config)
	service := linkpb.LinkService_ServiceDesc
	return func() (codes []copywork.Code) {
		var names []string
		for _, m := range service.Methods {
			names = append(names, m.MethodName)
		}
		for _, s := range service.Streams {
			names = append(names, s.StreamName)
		}
		for _, name := range slices.DeleteFunc(names, func(name string) bool { return name == "Enroll" || name == "Relay" }) {
			err := conn.Invoke(t.Context(), "/"+service.ServiceName+"/"+name, &emptypb.Empty{}, &emptypb.Empty{})
			if err == nil {
				t.Fatalf("%s accepted an empty request", name)
			}
			codes = append(codes, copywork.AsError(link.FromStatus(err)).Code)
		}
		return codes
	}
}

func allAre(codes []copywork.Code, want copywork.Code) bool {
	return len(codes) > 0 && !slices.ContainsFunc(codes, func(c copywork.Code) bool { return c != want })
}

func authenticated(codes []copywork.Code) bool {
	return !slices.Contains(codes, copywork.Unauthenticated) && !slices.Contains(codes, copywork.HubUnreachable)
}

func TestTheLinkAdmitsOnlyEnrolledProviders(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{NoAgent: true})
	own := certificateOf(t, r.EnrollIn("host", testkit.TempDir(t), r.Dir).StateDir)
	otherHub := r.Path("other")
	rig.Run(t, r.Daemon("sluice-hub", "init", "--state-dir", otherHub, "--host", "localhost")).OK()
	unchanged := func(*x509.Certificate) {}

	if codes := callEach(t, r, reissue(t, r.HubDir, own, unchanged))(); !authenticated(codes) {
		t.Fatalf("a good certificate got %q, so the refusals below would show nothing", codes)
	}
	// A certificate that TLS refuses looks to the caller like a failed connection.
	for name, c := range map[string]struct {
		cert *tls.Certificate
		want copywork.Code
	}{
		"no certificate": {&tls.Certificate{}, copywork.Unauthenticated},
		"another CA":     {reissue(t, otherHub, own, unchanged), copywork.HubUnreachable},
		"expired": {reissue(t, r.HubDir, own, func(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Second) }),
			copywork.HubUnreachable},
		"another name": {reissue(t, r.HubDir, own, func(c *x509.Certificate) {
			c.URIs = []*url.URL{{Scheme: "sluice",
				Host: "provider", Path: "/x"}}
		}), copywork.Unauthenticated},
	} {
		if codes := callEach(t, r, c.cert)(); !allAre(codes, c.want) {
			t.Errorf("%s: got %q, want only %s", name, codes, c.want)
		}
	}

	call := callEach(
		t,
		r,
		reissue(t, r.HubDir, own, func(c *x509.Certificate) { c.NotAfter = time.Now().Add(12 * time.Second) }),
	)
	if codes := call(); !authenticated(codes) {
		t.Fatalf("a certificate that is about to expire got %q", codes)
	}
	testkit.Eventually(
		t,
		"a certificate that expires on an open connection is refused",
		func() bool { return allAre(call(), copywork.Unauthenticated) },
	)
}

func TestTheHubDecidesWhatACertificateSays(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{NoAgent: true})
	token, err := link.ParseJoinToken(r.Sluice("token", "create").OK().Stdout)
	testkit.Must(t, err)
	conn := linkclient.Dial(t, token.Address, r.TLS())
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	testkit.Must(t, err)
	ask := func(secret, name string, request *x509.CertificateRequest) (*linkpb.EnrollResponse, error) {
		csr, err := x509.CreateCertificateRequest(rand.Reader, request, key)
		testkit.Must(t, err)
		reply, err := linkpb.NewLinkServiceClient(conn).
			Enroll(t.Context(), &linkpb.EnrollRequest{Protocol: link.Protocol, Token: secret, Name: name, Csr: csr})
		return reply, link.FromStatus(err)
	}
	if _, err := ask("", "host", &x509.CertificateRequest{}); !errors.Is(err, copywork.Unauthenticated) {
		t.Errorf("no token: %v", err)
	}
	if _, err := ask(
		token.Secret.Reveal(),
		"host",
		&x509.CertificateRequest{DNSNames: []string{link.ServerName}},
	); !errors.Is(
		err,
		copywork.InvalidRequest,
	) {
		t.Errorf("a request for the hub's own name: %v", err)
	}
	// The second reply is what a host gets whose first was lost. Its name is settled.
	for _, wish := range []string{"host", "another"} {
		reply, err := ask(token.Secret.Reveal(), wish, &x509.CertificateRequest{})
		testkit.Must(t, err)
		leaf, err := x509.ParseCertificate(reply.GetChain()[0])
		testkit.Must(t, err)
		if got := fmt.Sprint(leaf.Subject.CommonName, leaf.URIs, leaf.DNSNames); got != "host[sluice://provider/host] []" ||
			!slices.Equal(leaf.ExtKeyUsage, []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}) {
			t.Errorf("asking for %s gave %s with usage %v", wish, got, leaf.ExtKeyUsage)
		}
	}
}
