package api

import (
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/wire"
	"example.com/sluice/test/internal/rig"
)

func TestBundleRoutes(t *testing.T) {
	t.Parallel()
	large := testkit.NoiseString(1, 200<<10)
	upload := func(c caller, query, body string, headers ...string) wire.Bundle {
		return decode[wire.Bundle](c.do("POST /v1/bundles?"+query, body, headers...).is(201))
	}
	start(t, rig.Options{}).each(t, map[string]func(caller){
		"the hub computes the digest of an upload, and checks a declared one": func(c caller) {
			for _, content := range []string{"small", large} {
				b := upload(c, "filename=f&mode=0600", content)
				rig.Equal(c.t, "the digest", b.SHA256, hexDigest(content))
				c.do("GET /v1/bundles/"+b.ID+"/content", "").gives(content).with(digest(content))
				rig.Equal(
					c.t,
					"a range",
					c.do("GET /v1/bundles/"+b.ID+"/content", "", "Range: bytes=1-2").is(206).body,
					content[1:3],
				)
				c.do("POST /v1/bundles?filename=f&name=wrong", content, digest("other")).
					fails(400, copywork.DigestMismatch)
				c.do("GET /v1/bundles/wrong", "").fails(404, copywork.NotFound)
			}
		},
		"a repeat returns the same bundle": func(c caller) {
			first := upload(c, "filename=f", large, "Idempotency-Key: upload")
			rig.Equal(c.t, "the id", upload(c, "filename=f", large, "Idempotency-Key: upload").ID, first.ID)
			c.do("POST /v1/bundles?filename=f&ttl=1h", large, "Idempotency-Key: upload").fails(409, copywork.Conflict)
			place := "/place/box?path=/repeated"
			c.do("POST /v1/bundles/"+first.ID+place, "", "Idempotency-Key: place").is(200)
			c.do("POST /v1/bundles/"+upload(c, "filename=f", large).ID+place, "", "Idempotency-Key: place").
				fails(409, copywork.Conflict)
		},
		"a temporary bundle carries one copy": func(c caller) {
			c.put("source/f", large)
			b := decode[wire.Bundle](c.do("POST "+box+"/bundle?path=/source&temporary=true", "").is(201))
			c.do("POST /v1/bundles/"+b.ID+"/place/box?path=/copied", "").is(200)
			c.has("copied/f", large)
			testkit.Eventually(c.t, "it is removed", func() bool { return c.do("GET /v1/bundles/"+b.ID, "").status == 404 })
		},
		"an upload in steps needs its digest": func(c caller) {
			const submission = `{"request":{"kind":"bundle","shape":{"format":"tar"}},"bundle":{"name":"steps"}}`
			work := c.submit(submission)
			c.do("PUT "+work+"/content", "abc", "Sluice-Claim: mine", "Upload-Complete: ?0").is(204)
			c.do("GET /v1/bundles/steps", "").fails(409, copywork.Conflict, "still being made")
			c.do("PATCH "+work+"/content", "def", "Sluice-Claim: mine", "Upload-Offset: 3").
				fails(400, copywork.InvalidRequest, "SHA-256")
			c.do("GET /v1/bundles/steps", "").fails(404, copywork.NotFound)
		},
		"what cannot be honoured is refused": func(c caller) {
			id := upload(c, "filename=f", "content").ID
			for says, submission := range map[string]string{
				"cannot make a bundle":  `{"sandbox":"box","request":{"kind":"stat","path":"/"},"bundle":{}}`,
				"cannot place a bundle": `{"sandbox":"box","request":{"kind":"mkdir","path":"/d"},"from_bundle":"` + id + `"}`,
				"neither a sandbox":     `{"sandbox":"box","request":{"kind":"bundle","shape":{"format":"tar"}}}`,
				"placement.name":        `{"request":{"kind":"bundle","shape":{"format":"tar"},"placement":{"name":"n"}}}`,
				"not keep":              `{"sandbox":"box","request":{"kind":"out","path":"/"},"bundle":{},"keep":"1h"}`,
				"neither bytes nor":     `{"sandbox":"box","request":{"kind":"in","path":"/f"},"inline":{"content":""},"from_bundle":"` + id + `"}`,
			} {
				c.do("POST /v1/work", submission).fails(400, copywork.InvalidRequest, says)
			}
			for _, query := range []string{"ttl=0", "name=", "filename=", "filename=a/b", "mode=0600"} {
				c.do("POST /v1/bundles?"+query, "x").fails(400, copywork.InvalidRequest)
			}
		},
	})
}
