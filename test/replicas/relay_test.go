//go:build cluster

package replicas

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/url"
	"path/filepath"
	"testing"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/link/linkpb"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/linkclient"
	"example.com/sluice/test/internal/rig"
)

// replicaCertificate signs what a replica would sign for itself, with the intermediate of the rig's own hub.
func replicaCertificate(t *testing.T, r *rig.Rig, life time.Duration) tls.Certificate {
	dir := filepath.Join(r.HubDir, "ca")
	issuer, err := tls.LoadX509KeyPair(filepath.Join(dir, "intermediate.pem"), filepath.Join(dir, "intermediate.key"))
	testkit.Must(t, err)
	public, key, err := ed25519.GenerateKey(rand.Reader)
	testkit.Must(t, err)
	leaf, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		URIs:        []*url.URL{{Scheme: "sluice", Host: "replica"}},
		NotAfter:    time.Now().Add(life),
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}, issuer.Leaf, public, issuer.PrivateKey)
	testkit.Must(t, err)
	return tls.Certificate{Certificate: [][]byte{leaf, issuer.Leaf.Raw}, PrivateKey: key}
}

// dialLink returns a client of the rig's link port that shows the given certificate, if any.
func dialLink(t *testing.T, r *rig.Rig, certificate ...tls.Certificate) linkpb.LinkServiceClient {
	config := r.TLS()
	config.Certificates = certificate
	return linkpb.NewLinkServiceClient(linkclient.Dial(t, r.Link, config))
}

// openRelay returns the error with which Relay is refused, or else the open stream.
func openRelay(t *testing.T, c linkpb.LinkServiceClient) (linkpb.LinkService_RelayClient, error) {
	stream, err := c.Relay(t.Context())
	if err == nil {
		_, err = stream.Recv()
	}
	return stream, link.FromStatus(err)
}

func (w backends) onlyAReplicaMayRelay(t *testing.T) {
	r := rig.Start(t, rig.Options{})
	isRefused := func(what string, err error, code copywork.Code) {
		t.Helper()
		if !errors.Is(err, code) {
			t.Errorf("%s gives %v, want %s", what, err, code)
		}
	}
	certificate := replicaCertificate(t, r, time.Hour)
	_, err := openRelay(t, dialLink(t, r, certificate))
	isRefused("Relay on a single hub", err, copywork.Forbidden)

	r.Hub.Stop().OK()
	r.PlanCluster(w.engines())
	clustered(t, r)
	provider := linkclient.Dial(t, r.Link, linkclient.Identity(t, r.Agent.StateDir).TLS())
	_, err = openRelay(t, linkpb.NewLinkServiceClient(provider))
	isRefused("Relay with a provider's certificate", err, copywork.Forbidden)
	_, err = openRelay(t, dialLink(t, r))
	isRefused("Relay without a certificate", err, copywork.Unauthenticated)
	for _, event := range []rig.AuditEvent{
		{Event: "refused", Route: "Relay", Code: "forbidden", Provider: "host"},
		{Event: "refused", Route: "Relay", Code: "unauthenticated"},
	} {
		if count := r.Audit().Count(event); count != 1 {
			t.Errorf("the audit log has %+v %d times", event, count)
		}
	}

	replica := dialLink(t, r, certificate)
	_, err = openRelay(t, replica)
	testkit.Must(t, err)
	_, err = replica.Enroll(t.Context(), &linkpb.EnrollRequest{})
	isRefused("a replica's Enroll", link.FromStatus(err), copywork.Forbidden)
	pull, err := replica.Pull(t.Context())
	testkit.Must(t, err)
	_, err = pull.Recv()
	isRefused("a replica's Pull", link.FromStatus(err), copywork.Forbidden)

	brief, err := openRelay(t, dialLink(t, r, replicaCertificate(t, r, 5*time.Second)))
	testkit.Must(t, err)
	_, err = brief.Recv()
	isRefused("a relay that outlives its certificate", link.FromStatus(err), copywork.Unauthenticated)
}
