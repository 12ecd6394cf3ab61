package ca

import (
	"crypto"
	"crypto/x509"
	"encoding/pem"
	"strings"

	"go.step.sm/crypto/pemutil"

	"example.com/sluice/copywork"
)

const (
	certificateBlock = "CERTIFICATE"
	requestBlock     = "CERTIFICATE REQUEST"
	keyBlock         = "PRIVATE KEY"
)

func invalid(format string, args ...any) *copywork.Error {
	return copywork.Errorf(copywork.InvalidRequest, format, args...)
}

func encode(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

func encodeKey(key crypto.Signer) (string, error) {
	der, err := x509.MarshalPKCS8PrivateKey(key)
	return encode(keyBlock, der), err
}

// blocks returns the PEM blocks whose type ends in kind. Pasted text is often indented.
func blocks(text, kind string) (found []*pem.Block) {
	var rest []byte
	for line := range strings.Lines(text) {
		rest = append(append(rest, strings.TrimSpace(line)...), '\n')
	}
	for {
		var block *pem.Block
		block, rest = pem.Decode(rest)
		if block == nil {
			return found
		}
		if strings.HasSuffix(block.Type, kind) {
			found = append(found, block)
		}
	}
}

// parseCertificates returns at least one certificate, or an error that refers to the text as what.
func parseCertificates(what string, texts ...string) (certs []*x509.Certificate, err error) {
	for _, block := range blocks(strings.Join(texts, "\n"), certificateBlock) {
		cert, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, invalid("%s holds a damaged certificate: %v", what, err)
		}
		certs = append(certs, cert)
	}
	if len(certs) == 0 {
		return nil, invalid("%s holds no PEM certificate", what)
	}
	return certs, nil
}

func parseKey(what, text string) (crypto.Signer, error) {
	found := blocks(text, keyBlock)
	if len(found) == 0 {
		return nil, invalid("%s holds no PEM private key", what)
	}
	if strings.Contains(found[0].Type+found[0].Headers["Proc-Type"], "ENCRYPTED") {
		return nil, invalid("%s is encrypted", what).
			WithRemedy("Decrypt it into a pipe: `openssl pkey -in FILE | sluice-hub ca ... --root-key -`.")
	}
	parsed, err := pemutil.ParseKey(pem.EncodeToMemory(found[0]))
	key, ok := parsed.(crypto.Signer)
	if err != nil || !ok {
		return nil, invalid("%s holds a damaged private key", what)
	}
	return key, nil
}

func parseRequest(text string) (*x509.CertificateRequest, error) {
	for _, block := range blocks(text, requestBlock) {
		if csr, err := x509.ParseCertificateRequest(block.Bytes); err == nil && csr.CheckSignature() == nil {
			return csr, nil
		}
	}
	return nil, invalid("this is not a whole certificate request").WithRemedy("Make one with `sluice-hub ca request`.")
}
