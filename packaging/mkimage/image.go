package main

import (
	"archive/tar"
	"bytes"
	"encoding/pem"
	"io"
	"os"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

// imageSpec describes the image of one program, for one or more architectures.
type imageSpec struct {
	program, version, user string
	created                time.Time
	binaries               []binary
}

// binary is the program's build for one architecture.
type binary struct{ arch, path string }

// index returns an index that has an image for each architecture.
func (s imageSpec) index() (v1.ImageIndex, error) {
	var index v1.ImageIndex = empty.Index
	for _, b := range s.binaries {
		image, err := s.image(b)
		if err != nil {
			return nil, err
		}
		platform := &v1.Platform{OS: "linux", Architecture: b.arch}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: platform}})
	}
	return index, nil
}

func (s imageSpec) image(b binary) (v1.Image, error) {
	layer, err := s.layer(b)
	if err != nil {
		return nil, err
	}
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	base, err = mutate.ConfigFile(base, &v1.ConfigFile{
		OS:           "linux",
		Architecture: b.arch,
		Created:      v1.Time{Time: s.created},
		RootFS:       v1.RootFS{Type: "layers"},
		Config: v1.Config{
			Entrypoint: []string{"/usr/bin/" + s.program},
			Env:        []string{"PATH=/usr/bin"},
			User:       s.user,
			Labels: map[string]string{
				"org.opencontainers.image.title":   s.program,
				"org.opencontainers.image.version": s.version,
			},
		},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(base, layer)
}

// layer returns the image's whole filesystem.
func (s imageSpec) layer(b binary) (v1.Layer, error) {
	program, err := os.ReadFile(b.path)
	if err != nil {
		return nil, err
	}
	var packed bytes.Buffer
	err = writeTar(&packed, s.created, []entry{
		{name: "etc/", mode: 0o755},
		{name: "etc/ssl/", mode: 0o755},
		{name: "etc/ssl/certs/", mode: 0o755},
		{name: "etc/ssl/certs/ca-certificates.crt", mode: 0o644, content: caRoots()},
		{name: "usr/", mode: 0o755},
		{name: "usr/bin/", mode: 0o755},
		{name: "usr/bin/" + s.program, mode: 0o755, content: program},
	})
	if err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(packed.Bytes())), nil }
	return tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching)
}

// caRoots returns Mozilla's roots as PEM. It leaves out those that Mozilla trusts only with a constraint, which PEM
// cannot express.
func caRoots() []byte {
	var roots []byte
	for root := range bundle.Roots() {
		if root.Constraint == nil {
			roots = append(roots, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return roots
}

// entry is a file of a tar, or a directory if its name ends in a slash.
type entry struct {
	name    string
	mode    int64
	content []byte
}

// writeTar gives every entry to root, with the same time.
func writeTar(w io.Writer, modified time.Time, entries []entry) error {
	archive := tar.NewWriter(w)
	for _, e := range entries {
		header := &tar.Header{Name: e.name, Mode: e.mode, Size: int64(len(e.content)), ModTime: modified}
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
		if _, err := archive.Write(e.content); err != nil {
			return err
		}
	}
	return archive.Close()
}
