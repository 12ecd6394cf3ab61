// Package enroll gives a host its identity: it joins a hub with a token, keeps
// the key and certificate on disk, and renews the certificate. The private key is
// made here and never leaves the host.
package enroll

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/durable"
)

const (
	fileName = "identity.json"
	version  = 1
)

// stored is the identity file. Until the hub has answered it holds only the key.
type stored struct {
	Version  int      `json:"version"`
	Key      []byte   `json:"key"` // SEC 1
	Provider string   `json:"provider,omitempty"`
	Address  string   `json:"address,omitempty"`
	Root     []byte   `json:"root,omitempty"`
	Chain    [][]byte `json:"chain,omitempty"`
	// NextKey is to replace a key that the hub no longer accepts.
	NextKey []byte `json:"next_key,omitempty"`
}

func read(stateDir string) (s stored, err error) {
	path := filepath.Join(stateDir, fileName)
	data, err := os.ReadFile(path)
	if err != nil {
		return s, err
	}
	if err := json.Unmarshal(data, &s); s.Version > version {
		return s, copywork.Errorf(copywork.Unsupported, "%s has format version %d, and this agent knows only %d", path,
			s.Version, version).
			WithRemedy("Run the newer agent that wrote it.")
	} else if err != nil {
		return s, damaged(stateDir, err)
	}
	return s, nil
}

func (s stored) write(stateDir string) error {
	data, err := json.MarshalIndent(s, "", "  ")
	if err != nil {
		return err
	}
	return durable.WriteFile(filepath.Join(stateDir, fileName), data)
}

func damaged(stateDir string, err error) error {
	return copywork.Errorf(copywork.InvalidRequest, "%s is damaged: %v", filepath.Join(stateDir, fileName), err).
		WithRemedy("Restore it, or remove it and enroll again.")
}

// Identity is an enrolled host's name, key and certificate.
type Identity struct {
	// Provider is the name that the hub gave this host.
	Provider string
	// Address is where the link is dialed. It may be changed before first use.
	Address string

	stateDir string
	key      *ecdsa.PrivateKey
	root     *x509.Certificate
	current  atomic.Pointer[credential]
}

// Load reads the identity in stateDir. If the host has not enrolled, the error is
// [copywork.Unauthenticated].
func Load(stateDir string) (*Identity, error) {
	s, err := read(stateDir)
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(s.Chain) == 0 {
		return nil, copywork.Errorf(copywork.Unauthenticated, "this host has not enrolled: %s holds no identity", stateDir).
			WithRemedy("Run `sluice-agent enroll --state-dir " + copywork.Printable(stateDir) +
				" --token-file FILE` with a token from `sluice token create`.")
	}
	if err != nil {
		return nil, err
	}
	id := &Identity{Provider: s.Provider, Address: s.Address, stateDir: stateDir}
	var keyErr, rootErr error
	id.key, keyErr = x509.ParseECPrivateKey(s.Key)
	id.root, rootErr = x509.ParseCertificate(s.Root)
	if err := errors.Join(keyErr, rootErr); err != nil {
		return nil, damaged(stateDir, err)
	}
	cert, err := newCredential(id.key, s.Chain)
	if err != nil {
		return nil, damaged(stateDir, err)
	}
	id.current.Store(cert)
	return id, nil
}

// credential is a key with its chain.
type credential struct {
	tls.Certificate
	// expires is earlier than the leaf says if its intermediate ends first.
	expires time.Time
	// unwanted gets a value when a handshake shows that the hub no longer accepts this certificate's CA.
	unwanted chan struct{}
}

func newCredential(key *ecdsa.PrivateKey, der [][]byte) (*credential, error) {
	chain, err := x509.ParseCertificates(bytes.Join(der, nil))
	switch {
	case err != nil:
		return nil, err
	case len(chain) == 0:
		return nil, errors.New("there is no certificate")
	case !key.PublicKey.Equal(chain[0].PublicKey):
		return nil, errors.New("the certificate is for another key")
	}
	_, expires := validity(chain)
	return &credential{
		tls.Certificate{Certificate: der, PrivateKey: key, Leaf: chain[0]},
		expires,
		make(chan struct{}, 1),
	}, nil
}

// Certificate returns the certificate that the host has now.
func (id *Identity) Certificate() *x509.Certificate { return id.current.Load().Leaf }

// TLS returns a config that trusts the hub's CA alone, and presents whichever
// certificate is current at each handshake.
func (id *Identity) TLS() *tls.Config {
	config := id.pin().config()
	config.RootCAs = poolOf(id.root)
	config.GetClientCertificate = func(request *tls.CertificateRequestInfo) (*tls.Certificate, error) {
		current := id.current.Load()
		if request != nil && request.SupportsCertificate(&current.Certificate) != nil {
			select {
			case current.unwanted <- struct{}{}:
			default:
			}
		}
		return &current.Certificate, nil
	}
	return config
}

func (id *Identity) pin() *pin { return &pin{root: id.root} }
