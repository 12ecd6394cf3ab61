package hub

import (
	"context"
	"crypto/tls"
	"net/url"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"example.com/sluice/hub/internal/ca"
	"example.com/sluice/internal/config"
)

// apiCertificate returns the source of the certificate that clients see.
func (c Config) apiCertificate(ctx context.Context, authority *ca.CA, log *zap.Logger) (ca.Source, error) {
	if c.TLSCert != "" {
		return watchCertificate(c.TLSCert, c.TLSKey, log)
	}
	names := []string{c.Host}
	if public, err := url.Parse(c.apiURL()); err == nil {
		names = append(names, public.Hostname())
	}
	if c.StepCA.API {
		failed := func(err error) { log.Warn("cannot renew the API's certificate", zap.Error(err)) }
		return authority.DelegatedCertificate(failed, slices.Compact(names)...), nil
	}
	// Only in the hub's own CA do these names mean the hub.
	names = append(names, "localhost", "127.0.0.1", "::1")
	slices.Sort(names)
	return authority.ServerCertificate(ctx, slices.Compact(names)...)
}

func loadCertificate(certFile, keyFile string) (*tls.Certificate, error) {
	certPEM, err := config.ReadFile(certFile)
	if err != nil {
		return nil, unreadable("tls_cert", err)
	}
	keyPEM, err := config.ReadFile(keyFile)
	if err != nil {
		return nil, unreadable("tls_key", err)
	}
	cert, err := tls.X509KeyPair([]byte(certPEM), []byte(keyPEM))
	if err != nil {
		return nil, config.Invalid("tls_cert and tls_key", "%v", err)
	}
	return &cert, nil
}

// watchCertificate serves a certificate from files, and picks up a renewed one
// without a restart. While the files are half replaced, it keeps the last good pair.
func watchCertificate(certFile, keyFile string, log *zap.Logger) (ca.Source, error) {
	const rereadAfter = 2 * time.Second
	var mu sync.Mutex
	read := time.Now()
	current, err := loadCertificate(certFile, keyFile)
	return func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		mu.Lock()
		defer mu.Unlock()
		if time.Since(read) > rereadAfter {
			read = time.Now()
			if fresh, err := loadCertificate(certFile, keyFile); err == nil {
				current = fresh
			} else {
				log.Warn("cannot reload the API's certificate", zap.Error(err))
			}
		}
		return current, nil
	}, err
}
