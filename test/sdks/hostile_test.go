//go:build sdks

package sdks

import (
	"archive/tar"
	"bytes"
	"net/http"
	"path/filepath"
	"strings"
)

// hostileTar is an archive that tries to reach a directory outside the place where it is unpacked. That directory holds
// the file "secret", and is beside the destination. Whether a download fails or skips entries, it must change nothing
// outside, and must leave no link that leads there.
type hostileTar struct {
	Name string `json:"name"`
	Tar  []byte `json:"tar"`
}

func listHostileTars(r *http.Request) ([]hostileTar, error) {
	outside := r.URL.Query().Get("outside")
	beside := "../" + filepath.Base(outside)
	// A download is unpacked some levels below its destination's parent, so this climbs to the root from any of them.
	fromRoot := strings.Repeat("../", 32) + outside[1:]
	archives := []struct {
		name    string
		entries []tar.Header
	}{
		{"a name that climbs", []tar.Header{file(beside + "/new"), file(fromRoot + "/new")}},
		{"a name that climbs from a directory", []tar.Header{directory("a"), file("a/../" + fromRoot + "/new")}},
		{"an absolute name", []tar.Header{file(outside + "/new")}},
		{"a file below an absolute link", []tar.Header{symlink("a", outside), file("a/new")}},
		{"a file below a link that climbs", []tar.Header{symlink("a", fromRoot), file("a/new")}},
		{"a file over a link", []tar.Header{symlink("a", outside+"/secret"), file("a")}},
		{"a directory over a link", []tar.Header{symlink("link", outside), directory("link")}},
		{"a link over a directory", []tar.Header{directory("a"), symlink("a", outside), file("a/new")}},
		{"a link that climbs by one", []tar.Header{symlink("a", beside)}},
		{"a link that climbs through a link", []tar.Header{symlink("a", "."), symlink("b", "a/"+beside)}},
		{"a link that climbs through a later link", []tar.Header{symlink("b", "a/"+beside), symlink("a", ".")}},
		{"a link below a link", []tar.Header{symlink("a", "."), symlink("a/b", beside)}},
		{"an absolute hard link", []tar.Header{hardLink("a", outside+"/secret"), file("a")}},
		{"a hard link that climbs", []tar.Header{hardLink("a", fromRoot+"/secret"), file("a")}},
		{"a hard link through a link", []tar.Header{symlink("a", outside), hardLink("b", "a/secret"), file("b")}},
		{"a hard link that lifts a link", []tar.Header{directory("a"), symlink("a/b", beside), hardLink("c", "a/b")}},
		{"a device and a FIFO", []tar.Header{
			{Typeflag: tar.TypeChar, Name: "null", Mode: 0o666, Devmajor: 1, Devminor: 3},
			{Typeflag: tar.TypeFifo, Name: "fifo", Mode: 0o666},
		}},
		{"a setuid program", []tar.Header{{Typeflag: tar.TypeReg, Name: "program", Mode: 0o6755, Uid: 1234, Gid: 1234}}},
	}
	var tars []hostileTar
	for _, archive := range archives {
		packed, err := pack(archive.entries)
		if err != nil {
			return nil, err
		}
		tars = append(tars, hostileTar{Name: archive.name, Tar: packed})
	}
	return tars, nil
}

func file(name string) tar.Header {
	return tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o666, Size: 7}
}

func directory(name string) tar.Header {
	return tar.Header{Typeflag: tar.TypeDir, Name: name + "/", Mode: 0o777}
}

func symlink(name, target string) tar.Header {
	return tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target, Mode: 0o777}
}

func hardLink(name, target string) tar.Header {
	return tar.Header{Typeflag: tar.TypeLink, Name: name, Linkname: target, Mode: 0o666}
}

func pack(entries []tar.Header) ([]byte, error) {
	var packed bytes.Buffer
	w := tar.NewWriter(&packed)
	for _, entry := range entries {
		if err := w.WriteHeader(&entry); err != nil {
			return nil, err
		}
		if _, err := w.Write(bytes.Repeat([]byte("x"), int(entry.Size))); err != nil {
			return nil, err
		}
	}
	err := w.Close()
	return packed.Bytes(), err
}
