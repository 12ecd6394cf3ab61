package api

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/test/internal/rig"
)

// uploadTargets returns the ways to upload to a path, each of which makes a fresh target.
func (c caller) uploadTargets(path string) []func() string {
	submission := fmt.Sprintf(`{"sandbox":"box","request":{"kind":"in","path":%q,"shape":{"format":"file"}}}`, path)
	return []func() string{
		func() string { return "PUT " + box + "/file?path=" + path },
		func() string { return "PUT " + c.ticket("in", path).Link },
		func() string { return "PUT " + c.submit(submission) + "/content" },
	}
}

func TestAnAnnouncedDigestIsChecked(t *testing.T) {
	t.Parallel()
	start(t, rig.Options{}).each(t, map[string]func(caller){
		"in a header": digestsInHeaders, "in a trailer": digestsInTrailers, "without an announcement": unannouncedTrailers,
		"before the last request": earlyTrailer,
	})
}

func digestsInHeaders(c caller) {
	wrong := digestHeaders("other bytes")
	for _, target := range c.uploadTargets("/by-header") {
		for i, right := range digestHeaders(large) {
			c.put("by-header", "old")
			c.do(target(), large, wrong[i]).fails(400, copywork.DigestMismatch)
			c.has("by-header", "old")
			c.do(target(), large, right).is(200)
			c.has("by-header", large)
		}
	}
	two := digest(large) + ", " + strings.TrimPrefix(digest("other bytes"), "Repr-Digest: ")
	c.do("PUT "+box+"/file?path=/by-header", large, two).fails(400, copywork.InvalidRequest, "two")
}

func digestsInTrailers(c caller) {
	wrong := digestHeaders("other bytes")
	for _, target := range c.uploadTargets("/by-trailer") {
		for i, right := range digestHeaders(large) {
			field, _, _ := strings.Cut(right, ": ")
			c.put("by-trailer", "old")
			silent := c.request(target(), io.MultiReader(strings.NewReader(large)))
			silent.Trailer = http.Header{http.CanonicalHeaderKey(field): nil}
			c.send(silent).fails(400, copywork.InvalidRequest, "trailer", field)
			if strings.Contains(right, "sha-512") { // The hub would have had to know the algorithm before the body.
				c.chunked(target(), large, right).fails(400, copywork.InvalidRequest, "sha-512")
				continue
			}
			c.chunked(target(), large, wrong[i]).fails(400, copywork.DigestMismatch)
			c.has("by-trailer", "old")
			c.chunked(target(), large, right).is(200)
			c.has("by-trailer", large)
		}
	}
	notChunked := c.head("PUT "+box+"/file?path=/no-room", "Trailer: repr-digest", "Content-Length: 1") + "x"
	c.raw(notChunked).reply().fails(400, copywork.InvalidRequest, "trailer")
	c.lacks("no-room")
}

func unannouncedTrailers(c caller) {
	for _, wrong := range digestHeaders("other bytes") {
		head := c.head("PUT "+box+"/file?path=/unannounced", "Transfer-Encoding: chunked")
		c.raw(head + "1\r\nx\r\n0\r\n" + wrong + "\r\n\r\n").reply().is(400)
		c.lacks("unannounced")
	}
}

func earlyTrailer(c caller) {
	link := c.ticket("in", "/early").Link
	c.chunked("PUT "+link, "abc", digest("abcdef"), "Sluice-Claim: mine", "Upload-Complete: ?0").
		fails(400, copywork.InvalidRequest, "last request")
	c.do("PATCH "+link, "xyz", "Sluice-Claim: mine", "Upload-Offset: 3").
		fails(400, copywork.InvalidRequest, "last request")
	c.lacks("early")
}

func TestNginxDropsNoAnnouncedDigestUnseen(t *testing.T) {
	t.Parallel()
	c, _, _ := behindNginx(t, func(site string) string { return site })
	for _, target := range c.uploadTargets("/proxied") {
		for _, content := range []string{"small", large} {
			c.chunked(target(), content, digest("other bytes")).fails(400, copywork.InvalidRequest, "trailer")
			c.do(target(), content, digest("other bytes")).fails(400, copywork.DigestMismatch)
			c.lacks("proxied")
		}
	}

	// The guide warns of this case, and gives the receipt's digest as the way to notice it.
	head := c.head("PUT "+box+"/file?path=/proxied", "Transfer-Encoding: chunked")
	unseen := c.raw(head + "1\r\nx\r\n0\r\n" + digest("other bytes") + "\r\n\r\n").reply().is(200)
	rig.Equal(t, "the receipt's digest", unseen.receipt().SHA256, hexDigest("x"))
}
