package ca

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"slices"
)

// replicaURI is the name in every replica's client certificate. No host can enroll under it, because the name in a
// provider's certificate always starts with providerURI.
const replicaURI = "sluice://replica"

// ReplicaCertificate returns a source of the client certificate that this replica shows to the others. The certificate
// is signed at its first use, is renewed like a [CA.ServerCertificate], and has its key only in memory.
func (c *CA) ReplicaCertificate() func(context.Context) (*tls.Certificate, error) {
	return c.ownCertificate(clientAuth, replicaURI).get
}

// IsReplica reports whether the verified chains of a client's certificate prove it to be a replica of this hub. A chain
// to a step-ca's root does not, because others can get certificates with any name there.
func (c *CA) IsReplica(chains [][]*x509.Certificate) bool {
	return slices.ContainsFunc(chains, func(chain []*x509.Certificate) bool {
		leaf := chain[0]
		root := chain[len(chain)-1]
		return root.Equal(c.root) && len(leaf.URIs) == 1 && leaf.URIs[0].String() == replicaURI
	})
}
