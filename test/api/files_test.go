package api

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

func TestFiles(t *testing.T) {
	t.Parallel()
	start(t, rig.Options{}).each(t, map[string]func(caller){
		"a file goes in and out with its digest":     fileRoundTrip,
		"a wrong digest changes nothing":             wrongDigests,
		"an archive goes in and out":                 archiveRoundTrip,
		"mkdir, move, stat and remove":               edits,
		"a name may be any bytes":                    oddNames,
		"a failed work is a problem with a receipt":  problems,
		"a repeated request takes effect once":       repeats,
		"a copy goes step by step":                   stepByStep,
		"a listing comes in pages of one moment":     listingPages,
		"the fleet's lists come in pages, each once": fleetPages,
	})
}

func tarOf(t *testing.T, files map[string]string) string {
	var archive strings.Builder
	w := tar.NewWriter(&archive)
	for name, content := range files {
		testkit.Must(t, w.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(content))}))
		_, err := io.WriteString(w, content)
		testkit.Must(t, err)
	}
	testkit.Must(t, w.Close())
	return archive.String()
}

func gzipped(t *testing.T, content string) string {
	var packed strings.Builder
	w := gzip.NewWriter(&packed)
	_, err := io.WriteString(w, content)
	testkit.Must(t, errors.Join(err, w.Close()))
	return packed.String()
}

// filesIn returns the entries of a tar that are not directories.
func filesIn(t *testing.T, archive string) map[string]string {
	files, r := map[string]string{}, tar.NewReader(strings.NewReader(archive))
	for header, err := r.Next(); !errors.Is(err, io.EOF); header, err = r.Next() {
		testkit.Must(t, err)
		content, err := io.ReadAll(r)
		testkit.Must(t, err)
		if header.Typeflag != tar.TypeDir {
			files[header.Name] = string(content)
		}
	}
	return files
}

// chunked sends a body of no announced length, and any trailer as "Name: value".
func (c caller) chunked(line, body, trailer string, headers ...string) reply {
	req := c.request(line, io.MultiReader(strings.NewReader(body)), headers...)
	req.TransferEncoding = []string{"chunked"}
	if name, value, ok := strings.Cut(trailer, ": "); ok {
		req.Trailer = http.Header{name: {value}}
	}
	return c.send(req)
}

func fileRoundTrip(c caller) {
	const file = box + "/file?path=/round/trip"
	for _, content := range []string{"", "small", large[:65535], large[:65536], large} {
		for _, put := range []reply{c.do("PUT "+file, content, digest(content)),
			c.chunked("PUT "+file, content, digest(content))} {
			r := put.is(200).receipt()
			put.with("Sluice-Work: " + r.ID)
			rig.Equal(c.t, "the receipt", fmt.Sprint(r.State, " ", r.Files, r.Bytes, " ", r.SHA256),
				fmt.Sprint("done 1 ", len(content), " ", hexDigest(content)))
		}
		c.has("round/trip", content)
		c.do("GET "+file, "").is(200).gives(content).with(digest(content), fmt.Sprint("Content-Length: ", len(content)))
	}
	c.do("GET "+file, "", "Range: bytes=10-19").is(206).gives(large[10:20])
	c.do("PUT "+file+"&mode=750&mtime=2001-02-03T04:05:06Z", "x").is(200)
	info, err := os.Stat(filepath.Join(c.Box, "round/trip"))
	testkit.Must(c.t, err)
	rig.Equal(c.t, "mode and time", fmt.Sprint(info.Mode(), " ", info.ModTime().UTC().Format(time.DateTime)),
		"-rwxr-x--- 2001-02-03 04:05:06")
}

func wrongDigests(c caller) {
	const put = "PUT " + box + "/file?path=/guarded"
	c.put("guarded", "before")
	wrong, archive := digest("other"), tarOf(c.t, map[string]string{"guarded": large})
	for _, r := range []reply{
		c.do(put, "small", wrong), c.do(put, large, wrong), c.do(put, "", wrong), c.chunked(put, "small", wrong),
		c.chunked(put, large, digest(large), wrong), c.chunked(put, large, wrong, digest(large)),
		c.do("PUT "+box+"/archive?path=/", archive, wrong),
		c.do("PUT "+c.ticket("in", "/guarded").Link, large, wrong),
	} {
		r.fails(400, copywork.DigestMismatch, hexDigest("other"))
	}
	c.do(put, "x", "Repr-Digest: sha-512=:AA==:").fails(400, copywork.InvalidRequest, "sha-256")
	c.has("guarded", "before")
}

func archiveRoundTrip(c caller) {
	const archive = box + "/archive?path=/tree"
	files := map[string]string{"a.txt": "a", "sub/b.log": large}
	packed := gzipped(c.t, tarOf(c.t, files))
	rig.Equal(c.t, "the count of files", c.do("PUT "+archive, packed, digest(packed)).is(200).receipt().Files, 2)
	testkit.Must(c.t, os.Symlink("a.txt", filepath.Join(c.Box, "tree/link")))
	for query, want := range map[string]string{
		"":                                     "a.txt link sub/b.log",
		"&regular_only":                        "a.txt sub/b.log",
		"&include=**/*.log&include=a.txt":      "a.txt sub/b.log",
		"&exclude=sub&exclude=link":            "a.txt",
		"&include=nothing&allow_empty=true":    "",
		"&include=sub&exclude=**/*.txt&strict": "sub/b.log",
	} {
		r := c.do("GET "+archive+query, "", "Want-Repr-Digest: sha-256=1").is(200)
		r.with(digest(r.body), "Content-Type: application/x-tar")
		rig.Equal(c.t, "the archive for "+query, strings.Join(slices.Sorted(maps.Keys(filesIn(c.t, r.body))), " "), want)
	}
	c.do("GET "+archive+"&include=nothing", "").fails(404, copywork.NotFound, "nothing")
	c.do("GET "+archive+"&regular_only&strict", "", "Want-Repr-Digest: sha-256=1").fails(409, copywork.Symlink, "link")
	c.do("PUT "+archive+"&replace", tarOf(c.t, map[string]string{"only": "this"})).is(200)
	c.has("tree/only", "this")
	c.lacks("tree/a.txt")
	c.do("PUT "+archive, "not a tar").fails(400, copywork.BadArchive)
}

func edits(c caller) {
	c.do("POST "+box+"/mkdir?path=/edit/deep", "").is(200)
	c.put("edit/f", "four")
	rig.Equal(c.t, "where it landed", c.do("POST "+box+"/move?path=/edit/f&to=/edit/deep", "").is(200).receipt().Path,
		"/edit/deep/f")
	e := decode[copywork.Entry](c.do("GET "+box+"/stat?path=/edit/deep/f", "").is(200))
	rig.Equal(c.t, "the entry", fmt.Sprint(e.Path, " ", e.Type, " ", e.Size, e.Mode), "/edit/deep/f file 4 -rw-r--r--")
	c.do("DELETE "+box+"/file?path=/edit", "").fails(409, copywork.IsADirectory)
	c.do("DELETE "+box+"/file?path=/edit&recursive", "").is(200)
	c.lacks("edit")
	c.do("DELETE "+box+"/file?path=/edit", "").fails(404, copywork.NotFound, "/edit")
}

func oddNames(c caller) {
	const name, encoded = "\xff +&\n%", "%FF+%2B%26%0A%25"
	rig.Equal(c.t, "the receipt's path", c.do("PUT "+box+"/file?path=/odd/"+encoded, "x").is(200).receipt().Path,
		"/odd/"+name)
	c.has("odd/"+name, "x")
	rig.Equal(c.t, "the listed name", pages[copywork.Entry](c, box+"/list?path=/odd")[0].Path, name)
	c.do("GET "+box+"/file?path=/odd/"+encoded, "").is(200).gives("x")
	r := rig.Run(c.t, c.Command("ticket", "get", "box:/odd/"+name)).OK()
	c.do("GET "+r.Line(), "").is(200).gives("x")
}

func problems(c caller) {
	c.put("trap/file", "x")
	testkit.Must(c.t, os.Symlink("file", filepath.Join(c.Box, "trap/link")))
	r := c.do("GET "+box+"/file?path=/trap/link", "")
	p := r.fails(409, copywork.Symlink, "/trap/link", `"file"`)
	if p.Remedy == "" || p.Title != "Conflict" || p.Receipt == nil || p.Receipt.ID != r.header.Get("Sluice-Work") ||
		p.Receipt.State != copywork.StateFailed {
		c.t.Errorf("the problem is %s", r.body)
	}
	c.do("GET "+box+"/file?path=/trap", "").fails(409, copywork.IsADirectory, "/trap")
	c.do("PUT "+box+"/file?path=/trap", "x").fails(409, copywork.IsADirectory, "/trap")
	c.do("PUT "+box+"/file?path=/trap/file/below", "x").fails(409, copywork.NotADirectory, "/trap/file")
	c.do("GET "+box+"/archive?path=/trap/file", "").fails(409, copywork.NotADirectory, "/trap/file")
	c.do("GET "+box+"/list?path=/trap/nosuch", "").fails(404, copywork.NotFound, "/trap/nosuch")
	c.do("GET /v1/sandboxes/nosuch/stat?path=/", "").fails(404, copywork.SandboxNotFound, "nosuch")
	c.do("GET /v1/sandboxes/box@nosuch/stat?path=/", "").fails(404, copywork.SandboxNotFound, "nosuch")
}

func repeats(c caller) {
	for i, content := range []string{"small", large} {
		const put = "PUT " + box + "/file?path=/once"
		label, other := fmt.Sprint("Idempotency-Key: put-", i), "S"+content[1:]
		first := c.do(put, content, label, digest(content)).is(200)
		c.put("once", "changed since")
		c.do(put, content, label, digest(content)).is(200).gives(first.body)
		c.do(put+"-more", content, label, digest(content)).fails(409, copywork.Conflict, first.receipt().ID)
		c.do(put, other, label, digest(other)).fails(409, copywork.Conflict)
		c.has("once", "changed since")
	}
	first := c.do("DELETE "+box+"/file?path=/once", "", "Idempotency-Key: rm").is(200)
	c.put("once", "made again")
	c.do("DELETE "+box+"/file?path=/once", "", "Idempotency-Key: rm").is(200).gives(first.body)
	c.has("once", "made again")
}

func stepByStep(c caller) {
	const in = `{"sandbox":"box","request":{"kind":"in","path":"/steps","shape":{"format":"file"}}}`
	unsealed := func(headers ...string) (work string, seal func(size int, sha256 string) reply) {
		work = c.submit(in)
		c.do("PUT "+work+"/content", "abc", append(headers, "Sluice-Claim: mine", "Upload-Complete: ?0")...).is(204)
		generation := c.do("HEAD "+work+"/content", "").is(200).with("Upload-Offset: 3").header.Get("Sluice-Generation")
		return work, func(size int, sha256 string) reply {
			return c.do("POST "+work+"/seal", fmt.Sprintf(`{"generation":%q,"size":%d,"sha256":%q}`, generation, size, sha256))
		}
	}
	// A digest that came with the bytes holds, even if the seal has none.
	work, seal := unsealed(digest("other"))
	seal(3, "").is(200)
	rig.Equal(c.t, "the state of an upload with a wrong digest", c.outcome(work).State, copywork.StateFailed)
	c.lacks("steps")

	work, seal = unsealed()
	seal(4, "").fails(412, copywork.Conflict)
	seal(3, "not hex").fails(400, copywork.InvalidRequest, "sha256")
	seal(3, hexDigest("abc")).is(200)
	rig.Equal(c.t, "the upload's state", c.outcome(work).State, copywork.StateDone)
	c.do("GET "+work+"/content", "").fails(400, copywork.InvalidRequest, "no output")

	work = c.submit(`{"sandbox":"box","detach":true,"request":{"kind":"out","path":"/steps"}}`)
	c.do("GET "+work+"/content?offset=1", "").is(200).gives("bc")
	c.do("GET "+work+"/content?offset=1&generation=old", "").fails(412, copywork.Conflict)
	c.do("DELETE "+work+"/content", "").is(204)
	c.do("GET "+work+"/content", "").fails(410, copywork.Expired)
}
