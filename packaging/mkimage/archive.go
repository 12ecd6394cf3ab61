package main

import (
	"errors"
	"io/fs"
	"os"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
)

// writeArchive writes an OCI image layout as a tar, in which the index is named localhost/PROGRAM:VERSION.
func writeArchive(path string, index v1.ImageIndex, spec imageSpec) error {
	dir, err := os.MkdirTemp("", "mkimage-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	written, err := layout.Write(dir, empty.Index)
	if err != nil {
		return err
	}
	// A tag cannot hold a plus sign. Helm replaces it in the same way.
	tag := strings.ReplaceAll(spec.version, "+", "_")
	err = written.AppendIndex(index, layout.WithAnnotations(map[string]string{
		"org.opencontainers.image.ref.name": tag,
		"io.containerd.image.name":          "localhost/" + spec.program + ":" + tag,
	}))
	if err != nil {
		return err
	}
	entries, err := readFiles(os.DirFS(dir))
	if err != nil {
		return err
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(writeTar(file, spec.created, entries), file.Close())
}

// readFiles returns the files of a tree in the order of their names.
func readFiles(tree fs.FS) (entries []entry, err error) {
	err = fs.WalkDir(tree, ".", func(name string, found fs.DirEntry, err error) error {
		if err != nil || found.IsDir() {
			return err
		}
		content, err := fs.ReadFile(tree, name)
		entries = append(entries, entry{name: name, mode: 0o644, content: content})
		return err
	})
	return entries, err
}
