package ca

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
)

func newCA(t *testing.T) *CA {
	dir := filepath.Join(t.TempDir(), "ca")
	testkit.Must(t, Create(dir))
	c, err := Open(dir, time.Hour)
	testkit.Must(t, err)
	return c
}

// signHost returns a new provider certificate, after verifying its chain against the root alone.
func signHost(t *testing.T, c *CA) (leaf, intermediate *x509.Certificate) {
	t.Helper()
	_, csr, err := newRequest()
	testkit.Must(t, err)
	der, err := c.SignProvider(t.Context(), csr, "host-1")
	testkit.Must(t, err)
	chain, err := x509.ParseCertificates(slices.Concat(der...))
	testkit.Must(t, err)
	_, err = chain[0].Verify(x509.VerifyOptions{
		Roots:         c.Pool(),
		Intermediates: poolOf(chain[1:]...),
		KeyUsages:     []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
	testkit.Must(t, err)
	return chain[0], chain[1]
}

func TestAProviderCertificateCanOnlyIdentifyAClient(t *testing.T) {
	leaf, _ := signHost(t, newCA(t))
	if name := ProviderName(leaf); name != "host-1" {
		t.Errorf("the certificate names %q", name)
	}
	if leaf.IsCA || len(leaf.DNSNames) > 0 ||
		!slices.Equal(leaf.ExtKeyUsage, []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}) {
		t.Errorf("the certificate has CA %t, names %v and usages %v", leaf.IsCA, leaf.DNSNames, leaf.ExtKeyUsage)
	}
}

func TestARotationChangesTheSignerAndKeepsTheRoot(t *testing.T) {
	c := newCA(t)
	_, before := signHost(t, c)
	testkit.Must(t, Rotate(c.dir, "", IntermediateLife))
	if changed, err := c.Reload(); !changed || err != nil {
		t.Fatalf("Reload gives %t, %v", changed, err)
	}
	if _, after := signHost(t, c); after.Equal(before) {
		t.Error("the old intermediate still signs")
	}
}

func TestOnlyThisHubsRootCanAnswerARequest(t *testing.T) {
	c := newCA(t)
	request, err := Request(c.dir)
	testkit.Must(t, err)
	answerOf := func(signer *CA) string {
		rootKey := testkit.ReadFile(t, filepath.Join(signer.dir, rootKeyFile))
		answer, err := Sign(testkit.ReadFile(t, RootFile(signer.dir)), rootKey, request, IntermediateLife)
		testkit.Must(t, err)
		return answer
	}
	if err := Accept(c.dir, answerOf(newCA(t))); !errors.Is(err, copywork.InvalidRequest) {
		t.Errorf("the answer of another root gives %v", err)
	}
	testkit.Must(t, Accept(c.dir, answerOf(c)))
	if changed, err := c.Reload(); !changed || err != nil {
		t.Errorf("Reload gives %t, %v", changed, err)
	}
}

func TestAForeignIntermediateOnDiskIsNotUsed(t *testing.T) {
	c, other := newCA(t), newCA(t)
	for _, name := range []string{intermediateFile, firstCertificateFile} {
		testkit.Must(t, os.Rename(filepath.Join(other.dir, name), filepath.Join(c.dir, name)))
	}
	if changed, err := c.Reload(); changed || err == nil {
		t.Errorf("Reload gives %t, %v", changed, err)
	}
	signHost(t, c)
}

func TestOnlyTheHubsOwnCAMakesAReplica(t *testing.T) {
	c := newCA(t)
	foreign := newCA(t)
	host, intermediate := signHost(t, c)
	c.Delegate(&StepCA{roots: []*x509.Certificate{foreign.Root()}})
	// isReplica verifies a chain as the link port does.
	isReplica := func(chain ...*x509.Certificate) bool {
		chains, err := chain[0].Verify(x509.VerifyOptions{
			Roots:         c.Pool(),
			Intermediates: poolOf(chain[1:]...),
			KeyUsages:     []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
		})
		testkit.Must(t, err)
		return c.IsReplica(chains)
	}
	replicaOf := func(signer *CA) []*x509.Certificate {
		cert, err := signer.ReplicaCertificate()(t.Context())
		testkit.Must(t, err)
		chain, err := x509.ParseCertificates(slices.Concat(cert.Certificate...))
		testkit.Must(t, err)
		return chain
	}
	if own := replicaOf(c); !isReplica(own...) || ProviderName(own[0]) != "" {
		t.Errorf("a replica's certificate has the names %v", own[0].URIs)
	}
	if isReplica(replicaOf(foreign)...) {
		t.Error("a step-ca can make a replica")
	}
	if isReplica(host, intermediate) || c.IsReplica(nil) {
		t.Error("a provider, or a client without a certificate, counts as a replica")
	}
}

func TestAReplicasCertificateIsKeptUntilItIsOutdated(t *testing.T) {
	c := newCA(t)
	source := c.ReplicaCertificate()
	get := func() *tls.Certificate {
		cert, err := source(t.Context())
		testkit.Must(t, err)
		return cert
	}
	first := get()
	if get() != first {
		t.Error("each use signs a certificate")
	}
	testkit.Must(t, Rotate(c.dir, "", IntermediateLife))
	_, err := c.Reload()
	testkit.Must(t, err)
	testkit.Must(t, get().Leaf.CheckSignatureFrom(c.Intermediate()))
}
