package enroll

import (
	"context"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"time"

	"example.com/sluice/internal/link"
	"example.com/sluice/internal/link/linkpb"
)

const callTimeout = 30 * time.Second

// hubConn is a short-lived connection to the hub, for one or two calls.
type hubConn struct {
	ctx  context.Context
	conn *link.Conn
}

func withHub(ctx context.Context, address string, config *tls.Config, do func(hubConn) error) error {
	conn, err := link.Dial(address, config)
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return do(hubConn{ctx, conn})
}

func (h hubConn) greet() (link.Greeting, error) { return link.Greet(h.ctx, h.conn) }

// request asks the hub for a certificate for key. If the hub already knows the key, token and name may be empty.
func (h hubConn) request(key *ecdsa.PrivateKey, token, name string) (*linkpb.EnrollResponse, error) {
	csr, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, key)
	if err != nil {
		return nil, err
	}
	reply, err := linkpb.NewLinkServiceClient(h.conn).
		Enroll(h.ctx, &linkpb.EnrollRequest{Protocol: link.Protocol, Token: token, Name: name, Csr: csr})
	return reply, link.FromStatus(err)
}
