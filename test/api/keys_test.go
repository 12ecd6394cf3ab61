package api

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/wire"
	"example.com/sluice/test/internal/rig"
)

func TestKeys(t *testing.T) {
	t.Parallel()
	start(t, rig.Options{}).each(t, map[string]func(caller){
		"a key sees only its own work":                    ownWorkOnly,
		"nothing that a key makes outlasts it":            nothingOutlastsItsKey,
		"revocation ends tickets":                         revocationEndsTickets,
		"revocation ends live uploads":                    revocationEndsUploads,
		"revocation ends live downloads":                  revocationEndsDownloads,
		"expiry ends a live upload":                       expiryEndsUploads,
		"a repeat gives a fresh secret and voids the old": repeatsVoidSecrets,
	})
}

func TestGlobsLimitWhatAKeySees(t *testing.T) {
	t.Parallel()
	h := start(t, rig.Options{})
	second := h.Enroll("second")
	h.Agent.Sandbox("job-1")
	second.Sandbox("job-2")
	second.Sandbox("box")
	second.Start()
	all := []string{"box@host", "job-1@host", "box@second", "job-2@second"}
	for glob, want := range map[string]string{
		"":           strings.Join(all, " "),
		"job-*":      "job-1@host job-2@second",
		"job":        "",
		"*@second":   "box@second job-2@second",
		"job-?@host": "job-1@host",
	} {
		c := h.as(t, h.admin(t).newKey(`{"allow":["read"],"sandbox":"`+glob+`"}`).Secret)
		var seen, reached []string
		for _, s := range pages[wire.Sandbox](c, "/v1/sandboxes?limit=1") {
			seen = append(seen, s.Name+"@"+s.Provider)
		}
		for _, name := range all {
			if r := c.do("GET /v1/sandboxes/"+name+"/stat?path=/", ""); r.status == 200 {
				reached = append(reached, name)
			} else {
				r.fails(403, copywork.Forbidden)
				c.do("POST /v1/tickets", ticketRequest("out", name+":/", `"format":"tar"`)).fails(403, copywork.Forbidden)
			}
		}
		rig.Equal(t, "what "+glob+" lists", strings.Join(seen, " "), want)
		rig.Equal(t, "what "+glob+" reaches", strings.Join(reached, " "), want)
	}
	h.admin(t).do("GET "+box+"/stat?path=/", "").fails(400, copywork.SandboxAmbiguous)
	ofOne := h.as(t, h.admin(t).newKey(`{"allow":["admin"],"sandbox":"*@second"}`).Secret)
	rig.Equal(t, "the sandbox that a bare name means",
		ofOne.do("POST "+box+"/mkdir?path=/d", "").is(200).receipt().Sandbox, "box@second")
	rig.Equal(t, "the count of its providers", len(pages[wire.Provider](ofOne, "/v1/providers?limit=1")), 1)
}

func ownWorkOnly(admin caller) {
	newCaller := func() caller { return admin.as(admin.t, admin.newKey(`{"allow":["read","write"]}`).Secret) }
	mine, theirs := newCaller(), newCaller()
	admin.put("own/a", "")
	admin.put("own/b", "")
	listed := mine.do("GET "+box+"/list?path=/own&limit=1", "").is(200)
	works := pages[copywork.Receipt](mine, "/v1/work?limit=1")
	if len(works) != 1 || works[0].ID != listed.header.Get("Sluice-Work") {
		admin.t.Errorf("the key's own work is %v", works)
	}
	rig.Equal(admin.t, "the other key's count of work", len(pages[copywork.Receipt](theirs, "/v1/work?limit=1")), 0)
	theirs.do("GET "+box+"/list?cursor="+decode[wire.Page[copywork.Entry]](listed).Next, "").
		fails(400, copywork.InvalidRequest, "cursor")

	first := mine.do("POST "+box+"/mkdir?path=/own/c", "", "Idempotency-Key: same").is(200).receipt()
	if theirs.do("POST "+box+"/mkdir?path=/own/c", "", "Idempotency-Key: same").is(200).receipt().ID == first.ID {
		admin.t.Error("an idempotency key led to the work of another key")
	}
}

func nothingOutlastsItsKey(admin caller) {
	maker := admin.newKey(`{"allow":["admin"],"ttl":"1h"}`)
	c := admin.as(admin.t, maker.Secret)
	rig.Equal(c.t, "the expiry of its ticket", c.ticket("in", "/f", `"ttl":"2h"`).ExpiresAt, maker.ExpiresAt)
	rig.Equal(c.t, "the expiry of a longer key", c.newKey(`{"allow":["read"],"ttl":"2h"}`).ExpiresAt, maker.ExpiresAt)
	rig.Equal(c.t, "the expiry of an endless key", c.newKey(`{"allow":["read"]}`).ExpiresAt, maker.ExpiresAt)
}

func revocationEndsTickets(admin caller) {
	key := admin.newKey(`{"allow":["read","write"]}`)
	c, stranger := admin.as(admin.t, key.Secret), admin.as(admin.t, "")
	c.put("small", "rides with its receipt")
	up, down := c.ticket("in", "/never"), c.ticket("out", "/small", `"reusable":true`)
	stranger.do("GET "+down.Link, "").is(200)
	admin.do("DELETE /v1/keys/"+key.ID, "").is(200)
	stranger.do("GET "+down.Link, "").fails(404, copywork.NotFound)
	stranger.do("PUT "+up.Link, "x").fails(404, copywork.NotFound)
	rig.Equal(c.t, "the upload's state", admin.outcome("/v1/work/"+up.Work).State, copywork.StateCanceled)
	c.do("GET /v1/work", "").with("WWW-Authenticate: Bearer").fails(401, copywork.Unauthenticated, "revoked")
}

// awaitBytes waits until the hub has some of an upload.
func (c caller) awaitBytes(work string) {
	c.t.Helper()
	testkit.Eventually(c.t, "the upload flows", func() bool {
		return c.do("HEAD "+work+"/content", "").is(200).header.Get("Upload-Offset") != "0"
	})
}

func revocationEndsUploads(admin caller) {
	key := admin.newKey(`{"allow":["write"]}`)
	c := admin.as(admin.t, key.Secret)
	ticket := c.ticket("in", "/cut/by-ticket")
	work := c.submit(`{"sandbox":"box","request":{"kind":"in","path":"/cut/by-key","shape":{"format":"file"}}}`)
	_, byTicket := admin.as(c.t, "").begin("PUT " + ticket.Link)
	_, byKey := c.begin("PUT " + work + "/content")
	admin.awaitBytes("/v1/work/" + ticket.Work)
	admin.awaitBytes(work)
	admin.do("DELETE /v1/keys/"+key.ID, "").is(200)
	(<-byTicket).fails(401, copywork.Unauthenticated, "revoked")
	(<-byKey).fails(401, copywork.Unauthenticated, "revoked")
	for _, work := range []string{work, "/v1/work/" + ticket.Work} {
		if r := admin.outcome(work); r.Error == nil {
			c.t.Errorf("the upload to %s is %s", r.Path, r.State)
		}
	}
	c.lacks("cut/by-key")
	c.lacks("cut/by-ticket")
}

// huge makes a file that no socket's buffers can swallow.
func (c caller) huge(path string) (size int64) {
	size = 32 << 20
	c.put(path, "")
	testkit.Must(c.t, os.Truncate(filepath.Join(c.Box, path), size))
	return size
}

func revocationEndsDownloads(admin caller) {
	key := admin.newKey(`{"allow":["read"]}`)
	c := admin.as(admin.t, key.Secret)
	size := c.huge("huge")
	var bodies []io.Reader
	for _, line := range []string{"GET " + c.ticket("out", "/huge").Link, "GET " + box + "/file?path=/huge"} {
		resp, err := c.http.Do(c.request(line, nil))
		testkit.Must(c.t, err)
		defer resp.Body.Close()
		rig.Equal(c.t, "the status", resp.StatusCode, 200)
		bodies = append(bodies, resp.Body)
	}
	admin.do("DELETE /v1/keys/"+key.ID, "").is(200)
	for i, body := range bodies {
		if n, err := io.Copy(io.Discard, body); err == nil || n >= size {
			c.t.Errorf("download %d went on to %d bytes, and ended with %v", i, n, err)
		}
	}
}

func expiryEndsUploads(admin caller) {
	c := admin.as(admin.t, admin.newKey(`{"allow":["write"],"ttl":"1s"}`).Secret)
	source, body := io.Pipe()
	defer body.Close()
	c.send(c.request("PUT "+box+"/file?path=/late", source)).fails(401, copywork.Unauthenticated, "expired")
	c.lacks("late")
}

func repeatsVoidSecrets(admin caller) {
	twice := func(line, body string) (first, second reply) {
		label := "Idempotency-Key: " + line
		return admin.do(line, body, label).is(201), admin.do(line, body, label).is(201)
	}
	first, second := twice("POST /v1/keys", `{"allow":["read"]}`)
	oldKey, newKey := decode[wire.Key](first), decode[wire.Key](second)
	rig.Equal(admin.t, "the repeat's key", newKey.ID, oldKey.ID)
	admin.as(admin.t, oldKey.Secret).do("GET /v1/work", "").fails(401, copywork.Unauthenticated)
	admin.as(admin.t, newKey.Secret).do("GET /v1/work", "").is(200)
	admin.do("POST /v1/keys", `{"allow":["admin"]}`, "Idempotency-Key: POST /v1/keys").
		fails(409, copywork.Conflict, oldKey.ID)

	first, second = twice("POST /v1/tickets", ticketRequest("in", "/repeated"))
	oldTicket, newTicket := decode[wire.Ticket](first), decode[wire.Ticket](second)
	rig.Equal(admin.t, "the repeat's ticket", newTicket.URL, oldTicket.URL)
	admin.do("PUT "+oldTicket.Link, "old").fails(404, copywork.NotFound)
	admin.do("PUT "+newTicket.Link, "new").is(200)
	admin.do("POST /v1/tickets", ticketRequest("in", "/repeated", `"max_bytes":1`), "Idempotency-Key: POST /v1/tickets").
		fails(409, copywork.Conflict)

	first, second = twice("POST /v1/tokens", "")
	oldToken, newToken := decode[wire.Token](first), decode[wire.Token](second)
	rig.Equal(admin.t, "the repeat's join token", newToken.ID, oldToken.ID)
	admin.Join(testkit.TempDir(admin.t), "late", oldToken.Secret).Fails(1, copywork.Unauthenticated)
}

func TestALimitThatWasGivenIsNeverDropped(t *testing.T) {
	t.Parallel()
	h := start(t, rig.Options{})
	h.Sluice("key", "create", "--allow", "read", "--sandbox", "").Fails(2, copywork.InvalidRequest, "--sandbox")
	h.Sluice("key", "create", "--allow", "read", "--ttl", "0s").Fails(2, copywork.InvalidRequest, "--ttl")
	h.Sluice("token", "create", "--replace", "").Fails(2, copywork.InvalidRequest, "--replace")
	h.admin(t).put("f", "stays")
	_, err := h.Client(h.Config).
		Remove(t.Context(), client.Remote{Sandbox: "box", Path: "/f"}, client.Options{DryRun: true})
	rig.Equal(t, "whether a dry run of a removal is refused", errors.Is(err, copywork.InvalidRequest), true)
	h.admin(t).has("f", "stays")
}
