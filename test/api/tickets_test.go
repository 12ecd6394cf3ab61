package api

import (
	"encoding/json"
	"fmt"
	"mime"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/wire"
	"example.com/sluice/test/internal/rig"
)

func TestTickets(t *testing.T) {
	t.Parallel()
	start(t, rig.Options{HubConfig: `cors_origins = ["https://app.test"]`}).each(t, map[string]func(caller){
		"one of 64 uploads wins":                   oneUploadWins,
		"one of 64 downloads wins":                 oneDownloadWins,
		"looking and failing do not use it up":     refusalsLeaveTheTicket,
		"every unusable one gets the same answer":  oneAnswerForAll,
		"only its claimant comes back":             onlyTheClaimantReturns,
		"its bearer chooses the bytes and no more": bearerChoosesOnlyBytes,
		"max_bytes":                                maxBytes,
		"filename":                                 filenames,
		"a reusable download takes ranges":         reusableRanges,
		"a download outlives its sandbox":          downloadOutlivesSandbox,
		"an upload is bound to one incarnation":    uploadIsBoundToIncarnation,
		"canceling its work withdraws it":          cancelWithdraws,
		"one that could not work is not issued":    hopelessTickets,
		"only configured origins may read replies": origins,
	})
}

// race makes 64 requests at once, and returns the one that wins.
func race(c caller, claim func(i int, header string) reply) (winner int, won reply) {
	replies, gun := make([]reply, 64), make(chan struct{})
	var ready, done sync.WaitGroup
	ready.Add(len(replies))
	for i := range replies {
		done.Go(func() {
			c.do("GET /healthz", "") // so that handshakes do not spread the claims out
			ready.Done()
			<-gun
			header := fmt.Sprint("Sluice-Claim: claimant-", i)
			if i%2 == 0 {
				header = "Sluice-Claim: "
			}
			replies[i] = claim(i, header)
		})
	}
	ready.Wait()
	close(gun)
	done.Wait()
	winner = slices.IndexFunc(replies, func(r reply) bool { return r.status == 200 })
	if winner < 0 {
		c.t.Fatalf("no claim won; the first got %d: %s", replies[0].status, replies[0].body)
	}
	for i, r := range replies {
		if i != winner {
			r.fails(404, copywork.NotFound)
		}
	}
	return winner, replies[winner]
}

func oneUploadWins(admin caller) {
	maker := admin.as(admin.t, admin.newKey(`{"allow":["write"]}`).Secret)
	ticket := maker.ticket("in", "/contested")
	c := admin.as(admin.t, ticket.Token)
	content := func(i int) string { return strings.Repeat(fmt.Sprintf("%02d", i), 40_000) }
	winner, won := race(c, func(i int, header string) reply { return c.do("PUT "+ticket.URL, content(i), header) })
	c.has("contested", content(winner))
	rig.Equal(c.t, "the receipt's digest", won.receipt().SHA256, hexDigest(content(winner)))
	rig.Equal(c.t, "the count of works", len(pages[copywork.Receipt](maker, "/v1/work?limit=10")), 1)
}

func oneDownloadWins(admin caller) {
	admin.put("prize", large)
	ticket, c := admin.ticket("out", "/prize"), admin.as(admin.t, "")
	_, won := race(c, func(_ int, header string) reply { return c.do("GET "+ticket.Link, "", header) })
	won.gives(large).with(digest(large), "Sluice-Work: "+ticket.Work)
}

func refusalsLeaveTheTicket(admin caller) {
	admin.put("looked-at", large)
	up, down, c := admin.ticket("in", "/tried", `"max_bytes":10`), admin.ticket("out", "/looked-at"), admin.as(admin.t, "")
	for method, url := range map[string]string{"PUT ": up.URL, "GET ": down.URL} {
		c.do(method+url, "").fails(404, copywork.NotFound)
		c.do(method+url, "", "Authorization: Bearer ").fails(404, copywork.NotFound)
		c.do(method+url+"?token=", "").fails(404, copywork.NotFound)
		c.do(method+url+"?token=wrong", "").fails(404, copywork.NotFound)
	}
	for _, link := range []string{up.Link, down.Link} {
		c.do("HEAD "+link, "").is(200)
		c.do("OPTIONS "+link, "").is(204)
	}
	c.do("GET "+up.Link, "").fails(404, copywork.NotFound)
	c.do("PUT "+down.Link, "x").fails(404, copywork.NotFound)
	c.do("PUT "+up.Link, "more than ten").fails(413, copywork.LimitExceeded)
	c.do("PUT "+up.Link, "x", "Repr-Digest: md5=:AA==:").fails(400, copywork.InvalidRequest)
	c.do("PUT "+up.Link, "x", "Content-Type: multipart/form-data; boundary=b").fails(415, copywork.InvalidRequest, "form")
	c.do("PUT "+up.Link, "at last").is(200)
	c.has("tried", "at last")
	c.do("GET "+down.Link, "").is(200).gives(large)
}

func oneAnswerForAll(admin caller) {
	c := admin.as(admin.t, "")
	used := admin.ticket("in", "/used")
	expired := admin.ticket("in", "/expired", `"ttl":"1ns"`)
	fresh := admin.ticket("in", "/fresh")
	c.do("PUT "+used.Link, "first").is(200)
	unknown := c.do("PUT /v1/tickets/nosuch?token="+fresh.Token, "x").is(404)
	for _, url := range []string{used.Link, expired.Link, fresh.URL + "?token=" + used.Token} {
		c.do("PUT "+url, "x").is(404).gives(unknown.body).with("Sluice-Work: ")
	}
	c.has("used", "first")
	c.lacks("expired")
}

func onlyTheClaimantReturns(admin caller) {
	ticket, c := admin.ticket("in", "/in-parts"), admin.as(admin.t, "")
	const mine = "Sluice-Claim: mine"
	c.do("PUT "+ticket.Link, "abc", mine, "Upload-Length: 6", digest("abcdef")).
		is(204).
		with("Upload-Offset: 3", "Upload-Complete: ?0")
	for _, claim := range []string{"Sluice-Claim: ", "Sluice-Claim: theirs"} {
		c.do("HEAD "+ticket.Link, "", claim).is(404)
		c.do("PATCH "+ticket.Link, "xyz", claim, "Upload-Offset: 3").is(404)
	}
	c.do("PATCH "+ticket.URL, "xyz", mine, "Upload-Offset: 3").is(404)
	admin.do("PUT /v1/work/"+ticket.Work+"/content", "around it").fails(409, copywork.Conflict)
	c.do("PATCH "+ticket.Link, "cdef", mine, "Upload-Offset: 2").with("Upload-Offset: 3").fails(409, copywork.Conflict)
	done := c.do("PATCH "+ticket.Link, "def", mine, "Upload-Offset: 3").is(200)
	c.do("PUT "+ticket.Link, "again", mine).is(200).gives(done.body)
	c.has("in-parts", "abcdef")
}

func bearerChoosesOnlyBytes(admin caller) {
	ticket, c := admin.ticket("in", "/plain"), admin.as(admin.t, "")
	c.do("PUT "+ticket.Link+"&path=/other", "x").fails(400, copywork.InvalidRequest, `"path"`)
	c.do("PUT "+ticket.Link, "x", `Sluice-Shape: {"format":"file","mode":511}`).
		fails(400, copywork.InvalidRequest, "Sluice-Shape")
	c.do("PUT "+ticket.Link, "x").is(200)
	rig.Equal(c.t, "the mode", decode[copywork.Entry](admin.do("GET "+box+"/stat?path=/plain", "").is(200)).Mode, 0o644)
}

func maxBytes(admin caller) {
	c, limit := admin.as(admin.t, ""), fmt.Sprint(`"max_bytes":`, len(large))
	c.do("PUT "+admin.ticket("in", "/at-limit", limit).Link, large).is(200)

	unannounced := admin.ticket("in", "/over", limit)
	body, answer := c.begin("PUT " + unannounced.Link)
	_, _ = body.Write([]byte("x"))
	_ = body.Close()
	(<-answer).fails(413, copywork.LimitExceeded, "max_bytes")
	rig.Equal(c.t, "its state", admin.outcome("/v1/work/"+unannounced.Work).State, copywork.StateFailed)

	bomb := gzipped(c.t, tarOf(c.t, map[string]string{"zeros": strings.Repeat("\x00", len(large)+1)}))
	c.do("PUT "+admin.ticket("in", "/over", limit, `"format":"tar"`).Link, bomb).fails(413, copywork.LimitExceeded)
	c.lacks("over")

	c.do("GET "+admin.ticket("out", "/at-limit", limit).Link, "").is(200).gives(large)
	admin.refusedTicket("out", "/at-limit", `"max_bytes":5`).fails(413, copywork.LimitExceeded)
}

func filenames(admin caller) {
	admin.put("page.html", "<script>alert(1)</script>")
	for _, name := range []string{"", "plain.txt", `a "b"; filename=c\`, "x\r\nSet-Cookie: a=b\r\n\r\n", "résumé 日本語.pdf",
		"\x00%41\t'*"} {
		quoted, err := json.Marshal(name)
		testkit.Must(admin.t, err)
		r := admin.do("GET "+admin.ticket("out", "/page.html", `"filename":`+string(quoted)).Link, "").is(200)
		r.with(
			"Set-Cookie: ",
			"X-Content-Type-Options: nosniff",
			"Content-Type: application/octet-stream",
			"Cache-Control: no-store",
		)
		kind, params, err := mime.ParseMediaType(r.header.Get("Content-Disposition"))
		if name == "" {
			name = "page.html"
		}
		if err != nil || kind != "attachment" || len(params) != 1 || params["filename"] != name {
			admin.t.Errorf("%q came as %q (%v)", name, r.header.Get("Content-Disposition"), err)
		}
	}
}

func reusableRanges(admin caller) {
	c := admin.as(admin.t, "")
	for _, content := range []string{"a small one", testkit.NoiseString(2, 1_200_000)} {
		admin.put("ranged", content)
		get, n := "GET "+admin.ticket("out", "/ranged", `"reusable":true`).Link, len(content)
		etag := c.do(get, "").is(200).gives(content).with("Accept-Ranges: bytes").header.Get("ETag")
		for spec, span := range map[string][2]int{"2-4": {2, 5}, "-3": {n - 3, n}, fmt.Sprint(n-5, "-"): {n - 5, n},
			"1-99999999": {1, n}} {
			c.do(get, "", "Range: bytes="+spec, "If-Range: "+etag).is(206).gives(content[span[0]:span[1]]).
				with(fmt.Sprintf("Content-Range: bytes %d-%d/%d", span[0], span[1]-1, n), digest(content))
		}
		c.do(get, "", "Range: bytes=2-4", `If-Range: "another"`).is(200).gives(content)
		c.do(get, "", "Range: bytes=0-1,3-4").is(200).gives(content)
		c.do(get, "", fmt.Sprintf("Range: bytes=%d-", n)).
			with(fmt.Sprint("Content-Range: bytes */", n)).
			fails(416, copywork.InvalidRequest)
	}
}

func downloadOutlivesSandbox(admin caller) {
	dir := admin.Agent.Sandbox("brief")
	testkit.WriteFile(admin.t, dir+"/outputs/result", large)
	ticket := admin.ticket("out", "brief:/outputs", `"format":"tar"`)
	admin.outcome("/v1/work/" + ticket.Work)
	testkit.Must(admin.t, os.RemoveAll(dir))
	r := admin.do("GET "+ticket.Link, "").is(200).with("Content-Disposition: attachment; filename=outputs.tar")
	rig.Equal(admin.t, "the file's digest", hexDigest(filesIn(admin.t, r.body)["result"]), hexDigest(large))
}

func uploadIsBoundToIncarnation(admin caller) {
	dir := admin.Agent.Sandbox("reborn")
	ticket := admin.ticket("in", "reborn:/f")
	testkit.Must(admin.t, os.Rename(dir, dir+"-before"))
	admin.Agent.Sandbox("reborn")
	admin.do("PUT "+ticket.Link, "for the first").fails(404, copywork.SandboxNotFound)
	admin.lacks("../reborn/f")
}

func cancelWithdraws(admin caller) {
	admin.put("withdrawn", "x")
	up, down := admin.ticket("in", "/unsent"), admin.ticket("out", "/withdrawn", `"reusable":true`)
	admin.do("DELETE /v1/work/"+up.Work+"?wait=1m", "").is(200)
	admin.do("DELETE /v1/work/"+down.Work+"?wait=1m", "").is(200)
	admin.do("PUT "+up.Link, "x").fails(404, copywork.NotFound)
	admin.do("GET "+down.Link, "").fails(404, copywork.NotFound)
}

// refusedTicket returns the refusal of a ticket or, if a download failed too late for that, of its use.
func (c caller) refusedTicket(direction, path string, fields ...string) reply {
	r := c.do("POST /v1/tickets", ticketRequest(direction, path, fields...))
	if r.status == 201 && direction == "out" {
		return c.do("GET "+decode[wire.Ticket](r).Link, "")
	}
	return r
}

func hopelessTickets(c caller) {
	refused := c.refusedTicket
	refused("in", "nosuch:/f").fails(404, copywork.SandboxNotFound, "nosuch")
	refused("out", "/nosuch").fails(404, copywork.NotFound, "/nosuch")
	refused("in", "/a/../b").fails(400, copywork.InvalidPath)
	refused("in", "/inputs/").fails(409, copywork.IsADirectory, "/inputs/")
	refused("in", "").fails(400, copywork.InvalidRequest, "path")
	refused("remove", "/f").fails(400, copywork.InvalidRequest, "direction")
	refused("in", "/f", `"reusable":true`).fails(400, copywork.InvalidRequest, "reusable")
	refused("in", "/f", `"max_bytes":0`).fails(400, copywork.InvalidRequest, "max_bytes")
	refused("in", "/f", `"ttl":"8d"`).fails(400, copywork.InvalidRequest, "max_ticket_ttl")
	refused("in", "/f", `"ttl":-1`).fails(400, copywork.InvalidRequest, "duration")
	refused("in", "/f", `"format":"zip"`).fails(400, copywork.InvalidRequest, "zip")
	refused("out", "/f", `"format":"entries"`).fails(400, copywork.InvalidRequest, "entries")
}

func origins(c caller) {
	link := c.ticket("in", "/f").Link
	c.do("OPTIONS "+link, "", "Origin: https://app.test").is(204).
		with("Access-Control-Allow-Origin: https://app.test", "Access-Control-Allow-Methods: GET, HEAD, PATCH, PUT",
			"Access-Control-Allow-Credentials: ")
	c.do("OPTIONS "+link, "", "Origin: https://app.test.other.test").
		is(204).
		with("Access-Control-Allow-Origin: ", "Access-Control-Allow-Methods: ")
	c.do("GET "+link, "", "Origin: https://app.test").is(404).with("Access-Control-Allow-Origin: https://app.test")
}
