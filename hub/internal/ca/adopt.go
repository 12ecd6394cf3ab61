package ca

import (
	"errors"
	"io/fs"
	"os"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/durable"
)

// Adopt makes a CA in dir under a root that was made elsewhere. Both texts are PEM. If dir holds a CA already, Adopt
// only checks that it has the same root.
func Adopt(dir, rootCert, rootKey string) error {
	certs, err := parseCertificates("the root", rootCert)
	if err != nil {
		return err
	}
	if _, err := os.Stat(RootFile(dir)); !errors.Is(err, fs.ErrNotExist) {
		found, err := readRoot(dir)
		if err == nil && !found.Equal(certs[0]) {
			err = copywork.Errorf(copywork.InvalidRequest, "%s holds a CA with another root than the one that was given", dir).
				WithRemedy("Give the root that this hub was made with, or start a new hub in an empty directory.")
		}
		return err
	}
	root, err := pairWithKey(certs[0], rootKey)
	if err != nil {
		return err
	}
	first, err := root.newIntermediate(IntermediateLife)
	if err != nil {
		return err
	}
	if err := verifyIntermediate(first, root.cert); err != nil {
		return err
	}
	if err := durable.MkdirAll(dir); err != nil {
		return err
	}
	if err := errors.Join(writeKey(dir, rootKeyFile, root.key, ""), install(dir, first)); err != nil {
		return err
	}
	// The root's certificate is written last, so that an interrupted call is repeated from its start.
	return write(dir, rootFile, encode(certificateBlock, root.cert.Raw))
}
