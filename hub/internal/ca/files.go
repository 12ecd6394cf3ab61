package ca

import (
	"crypto"
	"crypto/x509"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"go.step.sm/crypto/keyutil"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/config"
	"example.com/sluice/internal/durable"
)

// The files of a CA's directory, all PEM.
const (
	rootFile    = "root.pem"
	rootKeyFile = "root.key"
	// intermediateFile has the intermediate's key followed by its certificate, so that one rename replaces both. A CA
	// that has never been rotated has the certificate in firstCertificateFile.
	intermediateFile     = "intermediate.key"
	firstCertificateFile = "intermediate.pem"
	// nextKeyFile has the next intermediate's key, while its certificate is being signed on another machine.
	nextKeyFile = "next.key"
)

const (
	year     = 365 * 24 * time.Hour
	rootLife = 20 * year
	// IntermediateLife is how long an intermediate lasts by default. It limits how long a stolen one can be used.
	IntermediateLife = year
)

// Create makes a root and an intermediate in dir.
func Create(dir string) error {
	if err := durable.MkdirAll(dir); err != nil {
		return err
	}
	key, err := keyutil.GenerateDefaultSigner()
	if err != nil {
		return err
	}
	root := issuer{key: key}
	if root.cert, err = root.certify(key.Public(), rootLife); err != nil {
		return err
	}
	first, err := root.newIntermediate(IntermediateLife)
	if err != nil {
		return err
	}
	return errors.Join(
		writeKey(dir, rootKeyFile, root.key, ""),
		write(dir, rootFile, encode(certificateBlock, root.cert.Raw)),
		writeKey(
			dir,
			intermediateFile,
			first.key,
			"",
		),
		write(dir, firstCertificateFile, encode(certificateBlock, first.cert.Raw)),
	)
}

func write(dir, name, text string) error {
	return durable.WriteFile(filepath.Join(dir, name), []byte(text))
}

func writeKey(dir, name string, key crypto.Signer, after string) error {
	text, err := encodeKey(key)
	if err != nil {
		return err
	}
	return write(dir, name, text+after)
}

// RootFile returns the path of the root certificate of the CA in dir.
func RootFile(dir string) string { return filepath.Join(dir, rootFile) }

// HasRootKey reports whether the root's key is in dir.
func HasRootKey(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, rootKeyFile))
	return !errors.Is(err, fs.ErrNotExist)
}

// Read returns the certificates of the CA in dir, even if they have expired.
func Read(dir string) (root, intermediate *x509.Certificate, err error) {
	if root, err = readRoot(dir); err != nil {
		return nil, nil, err
	}
	found, err := readIntermediate(dir)
	return root, found.cert, err
}

func readRoot(dir string) (*x509.Certificate, error) {
	root, err := readCertificate(RootFile(dir))
	if errors.Is(err, copywork.NotFound) {
		err = copywork.Errorf(copywork.NotFound, "%s holds no CA", dir).WithRemedy("Check --state-dir.")
	}
	return root, err
}

func readCertificate(path string) (*x509.Certificate, error) {
	text, err := config.ReadFile(path)
	if err != nil {
		return nil, err
	}
	certs, err := parseCertificates(path, text)
	if err != nil {
		return nil, err
	}
	return certs[0], nil
}

func readKey(path string) (key crypto.Signer, text string, err error) {
	if text, err = config.ReadFile(path); err == nil {
		key, err = parseKey(path, text)
	}
	return key, text, err
}

func readIntermediate(dir string) (found issuer, err error) {
	path := filepath.Join(dir, intermediateFile)
	key, text, err := readKey(path)
	if err != nil {
		return found, err
	}
	if certs, err := parseCertificates(path, text); err == nil {
		return issuer{certs[0], key}, nil
	}
	cert, err := readCertificate(filepath.Join(dir, firstCertificateFile))
	return issuer{cert, key}, err
}

// install makes next the intermediate of dir. The first write takes effect, and the rest only removes leftovers.
func install(dir string, next issuer) error {
	if err := writeKey(dir, intermediateFile, next.key, encode(certificateBlock, next.cert.Raw)); err != nil {
		return err
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		// An interrupted rotation leaves a valid key in its temporary file.
		stale, _ := filepath.Match("."+intermediateFile+"-*", entry.Name())
		if stale || entry.Name() == firstCertificateFile {
			_ = os.Remove(filepath.Join(dir, entry.Name()))
		}
	}
	return err
}
