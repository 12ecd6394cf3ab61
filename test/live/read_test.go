package live

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

const fiveLines = "one\ntwo\r\nthree\n\nfive"

func TestReads(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{AgentConfig: "[live]\nmax_scan_bytes = \"8MiB\""})
	r.InWorkspace("cat prints a part of each file", catPrintsParts)
	r.InWorkspace("a bad range is refused", badRangesAreRefused)
	r.InWorkspace("each size has its digest", eachSizeHasItsDigest)
	r.InWorkspace("a range has the whole file's digest unless that is declined", rangesAndDigests)
	r.InWorkspace("an ETag is the same until the content changes", etagsAnswerConditions)
	r.InWorkspace("only regular files are read", onlyRegularFilesAreRead)
	r.InWorkspace("a huge sparse file costs only the part that is read", hugeSparseFile)
	r.InWorkspace("a file that is rewritten midway does not look whole", rewrittenMidway)
	r.InWorkspace("a sandbox is described", sandboxIsDescribed)
}

func catPrintsParts(w rig.Workspace) {
	testkit.WriteFile(w, w.Guest+"/f", fiveLines)
	testkit.WriteFile(w, w.Guest+"/empty", "")
	file := w.Box + ":/f"
	for flags, want := range map[string]string{
		"":              fiveLines,
		"--bytes 0-0":   "o",
		"--bytes 4-8":   "two\r\n",
		"--bytes 16-":   "five",
		"--bytes 16-99": "five",
		"--bytes -3":    "ive",
		"--lines 1-1":   "one\n",
		"--lines 2-4":   "two\r\nthree\n\n",
		"--lines 4-":    "\nfive",
		"--lines 6-9":   "",
		"--tail 0":      "",
		"--tail 2":      "\nfive",
		"--tail 99":     fiveLines,
	} {
		got := w.Sluice(append([]string{"cat", file}, strings.Fields(flags)...)...).OK().Stdout
		rig.Equal(w, "the output of cat "+flags, got, want)
	}
	several := w.Sluice("cat", "--lines", "1-1", file, w.Box+":/empty", file).OK().Stdout
	rig.Equal(w, "the output for several files", several, "one\none\n")
	receipt := rig.Decode[copywork.Receipt](w, w.Sluice("cat", file, "--lines", "1-1", "--json").OK().Stderr)
	rig.Equal(w, "the receipt's digest", receipt.SHA256, hexDigest("one\n"))
	rig.Equal(w, "the receipt's sandbox", receipt.Sandbox, w.Box+"@host")
}

func badRangesAreRefused(w rig.Workspace) {
	testkit.WriteFile(w, w.Guest+"/f", fiveLines)
	file := w.Box + ":/f"
	for _, flags := range []string{
		"--lines 0-3", "--lines 3-2", "--lines 3", "--bytes x-", "--tail -1", "--tail 1 --lines 1-2",
	} {
		w.Sluice(append([]string{"cat", file}, strings.Fields(flags)...)...).Fails(2, copywork.InvalidRequest)
	}
	testkit.WriteFile(w, w.Guest+"/nothing", "")
	for _, span := range []string{"0-99", "0-", "-3"} {
		rig.Equal(w, span+" of an empty file", w.Sluice("cat", w.Box+":/nothing", "--bytes="+span).OK().Stdout, "")
	}
	rig.Equal(w, "no bytes", w.Sluice("cat", file, "--bytes=-0").OK().Stdout, "")
	var part struct{ ETag string }
	w.Must(json.Unmarshal([]byte(w.Sluice("cat", file, "--json", "--bytes", "1-2").OK().Stderr), &part))
	rig.Equal(w, "the ETag beside a part", part.ETag, hexDigest(testkit.ReadFile(w, w.Guest+"/f")))
	ask(w, 200, "GET /file?path=/f", "If-Match: "+strings.ToUpper(part.ETag))
	ask(w, 400, "GET /list?path=/&max_depth=2&recursive=false")
	w.Sluice("cat", file, "--bytes", "20-").Fails(1, copywork.InvalidRequest, "beyond the end", "20 bytes")
	w.Sluice("cat", file, "--lines", "1-2", "--follow").Fails(1, copywork.InvalidRequest, "a follow cannot stop")

	for _, query := range []string{"lines=0-1", "lines=2-1", "lines=", "tail=-1", "tail=x", "tail=1&lines=1-", "cursor=c"} {
		rig.Contains(w, ask(w, 400, "GET /file?path=/f&"+query).body, "invalid_request")
	}
	rig.Contains(w, ask(w, 400, "GET /file?path=/f", "Range: bytes=5-2").body, "not a range of bytes")
	rig.Contains(w, ask(w, 400, "GET /file?path=/f&tail=1", "Range: bytes=0-1").body, "only one of")
	beyond := ask(w, 416, "GET /file?path=/f", "Range: bytes=20-")
	rig.Equal(w, "Content-Range", beyond.header.Get("Content-Range"), "bytes */20")
}

// The sizes lie on both sides of the initial credit, one reply, a file that is held in memory, and one that is hashed
// ahead of its read.
func eachSizeHasItsDigest(w rig.Workspace) {
	c := w.Rig.Client(w.Rig.Config)
	for _, size := range []int{0, 1, 64 << 10, 64<<10 + 1, 128 << 10, 256 << 10, 256<<10 + 1, 16 << 20, 16<<20 + 1} {
		content := testkit.NoiseString(1, size)
		testkit.WriteFile(w, w.Guest+"/f", content)
		got := ask(w, 200, "GET /file?path=/f")
		sameBytes(w, "the body", got.body, content)
		digest := got.header.Get("Repr-Digest")
		if size > 16<<20 {
			digest = got.trailer.Get("Repr-Digest")
		} else {
			rig.Equal(w, "Content-Length", got.header.Get("Content-Length"), fmt.Sprint(size))
		}
		rig.Equal(w, fmt.Sprint("the digest of ", size, " bytes"), digest, digestField(content))

		var out strings.Builder
		receipt, err := c.ReadFile(w.Context(), client.Remote{Sandbox: w.Box, Path: "/f"}, &out, client.Options{})
		w.Must(err)
		sameBytes(w, "the file", out.String(), content)
		stored, err := c.Work(w.Context(), receipt.ID)
		w.Must(err)
		stored.CreatedAt = receipt.CreatedAt
		stored.Skipped = nil
		stored.Key = ""
		stored.KeyName = ""
		rig.Equal(w, "the receipt", fmt.Sprint(receipt), fmt.Sprint(stored))
	}
}

func rangesAndDigests(w rig.Workspace) {
	content := testkit.NoiseString(1, 1<<20)
	testkit.WriteFile(w, w.Guest+"/f", content)
	const get = "GET /file?path=/f"
	part := ask(w, 206, get, "Range: bytes=100-199")
	sameBytes(w, "the range", part.body, content[100:200])
	rig.Equal(w, "Content-Range", part.header.Get("Content-Range"), "bytes 100-199/1048576")
	rig.Equal(w, "Repr-Digest", part.header.Get("Repr-Digest"), digestField(content))

	declined := ask(w, 206, get, "Range: bytes=100-199", "Want-Repr-Digest: sha-256=0")
	rig.Equal(w, "the declined Repr-Digest", declined.header.Get("Repr-Digest"), "")
	rig.Equal(w, "Content-Digest", declined.header.Get("Content-Digest"), digestField(content[100:200]))

	head := ask(w, 200, "HEAD /file?path=/f")
	rig.Equal(w, "the length in a HEAD", head.header.Get("Content-Length"), "1048576")
	rig.Equal(w, "the digest in a HEAD", head.header.Get("Repr-Digest"), digestField(content))
	entry := rig.Decode[copywork.Entry](w, w.Sluice("stat", w.Box+":/f", "--digest", "--json").OK().Stdout)
	rig.Equal(w, "the digest in a stat", entry.SHA256, hexDigest(content))
	w.Sluice("stat", w.Box+":/", "--digest").Fails(1, copywork.IsADirectory)
}

func etagsAnswerConditions(w rig.Workspace) {
	const get = "GET /file?path=/f"
	for _, size := range []int{10, 1 << 20} {
		content := testkit.NoiseString(1, size)
		testkit.WriteFile(w, w.Guest+"/f", content)
		etag := ask(w, 200, get).header.Get("ETag")
		entry := rig.Decode[copywork.Entry](w, ask(w, 200, "GET /stat?path=/f").body)
		rig.Equal(w, "the ETag in a stat", `"`+entry.ETag+`"`, etag)
		rig.Equal(w, "the ETag of some lines", ask(w, 200, get+"&tail=1").header.Get("ETag"), etag)
		for _, known := range []string{etag, "W/" + etag, `"other", ` + etag, entry.ETag} {
			rig.Equal(w, "the ETag in a 304", ask(w, 304, get, "If-None-Match: "+known).header.Get("ETag"), etag)
		}
		ask(w, 206, get, "Range: bytes=1-", "If-Range: "+etag)
		ask(w, 200, get, "Range: bytes=1-", "If-Range: Sat, 03 Feb 2001 04:05:06 GMT")
		ask(w, 200, get, `If-Match: "`+hexDigest(content)+`"`)

		changed := testkit.NoiseString(2, size)
		testkit.WriteFile(w, w.Guest+"/f", changed)
		sameBytes(w, "the changed file", ask(w, 200, get, "If-None-Match: "+etag).body, changed)
		sameBytes(w, "the changed file", ask(w, 200, get, "Range: bytes=1-", "If-Range: "+etag).body, changed)
		rig.Contains(w, ask(w, 412, get, "If-Match: "+etag).body, "precondition_failed")
	}
}

func onlyRegularFilesAreRead(w rig.Workspace) {
	testkit.WriteFile(w, w.Guest+"/dir/f", fiveLines)
	w.Must(errors.Join(os.Symlink("dir/f", w.Guest+"/link"), syscall.Mkfifo(w.Guest+"/fifo", 0o644)))
	for path, code := range map[string]copywork.Code{
		"/":        copywork.IsADirectory,
		"/dir":     copywork.IsADirectory,
		"/dir/f/":  copywork.NotADirectory,
		"/link":    copywork.Symlink,
		"/fifo":    copywork.NotRegular,
		"/missing": copywork.NotFound,
		"/no/such": copywork.NotFound,
	} {
		failed := w.Sluice("cat", w.Box+":"+path, "--tail", "1", "--json").Fails(1, code)
		rig.Equal(w, "the state in the receipt for "+path, failed.Receipt().State, copywork.StateFailed)
	}
}

func hugeSparseFile(w rig.Workspace) {
	writeSparse(w, w.Guest+"/huge", 1<<40, "\nthe end\n")
	file := w.Box + ":/huge"
	rig.Equal(w, "the last bytes", w.Sluice("cat", file, "--bytes", "-4").OK().Stdout, "end\n")
	rig.Equal(w, "the last line", w.Sluice("cat", file, "--tail", "1").OK().Stdout, "the end\n")
	rig.Contains(w, w.Sluice("stat", file).OK().Stdout, "etag")
	w.Sluice("cat", file).Fails(1, copywork.LimitExceeded, "max_bytes")
	w.Sluice("cat", file, "--lines", "1-1").Fails(1, copywork.LimitExceeded, "max_scan_bytes")
	w.Sluice("cat", file, "--tail", "2").Fails(1, copywork.LimitExceeded, "max_scan_bytes")
	w.Sluice("stat", file, "--digest").Fails(1, copywork.LimitExceeded, "max_bytes")
	rig.Contains(w, ask(w, 413, "GET /file?path=/huge", "Range: bytes=0-9").body, "sha-256=0")
}

func rewrittenMidway(w rig.Workspace) {
	const size = 64 << 20 // far more than the buffers on the way hold
	writeSparse(w, w.Guest+"/f", size, "old")
	resp := openRoute(w, "GET /file?path=/f", "Want-Repr-Digest: sha-256=1") //nolint:bodyclose // openRoute closes it
	rig.Equal(w, "the status", resp.StatusCode, http.StatusOK)
	file, err := os.OpenFile(w.Guest+"/f", os.O_WRONLY, 0)
	w.Must(err)
	_, err = file.WriteAt([]byte("new"), size-3)
	w.Must(errors.Join(err, file.Close()))
	if n, err := io.Copy(io.Discard, resp.Body); err == nil {
		w.Errorf("%d bytes arrived under the digest of other bytes", n)
	}
	receipt := w.Sluice("work", "show", resp.Header.Get("Sluice-Work"), "--json").OK().Receipt()
	rig.Equal(w, "the receipt's code", receipt.Error.Code, copywork.SourceChanged)
}

func sandboxIsDescribed(w rig.Workspace) {
	got := rig.Decode[client.SandboxDetails](w, w.Sluice("sandbox", "show", w.Box, "--json").OK().Stdout)
	const format = "%s@%s %s %d %s %d"
	rig.Equal(w, "the description", fmt.Sprintf(format, got.Name, got.Provider, got.State, got.User.UID, got.Workdir,
		len(got.Mounts)), fmt.Sprintf(format, w.Box, "host", "folder", os.Getuid(), "/", 0))
	w.Sluice("sandbox", "show", "nosuch").Fails(1, copywork.SandboxNotFound)
}
