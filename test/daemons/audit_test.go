package daemons

import (
	"crypto/sha256"
	"fmt"
	"io"
	"strings"
	"testing"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

func TestTheAuditLogHasEverything(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	r.Hub.Stop().OK()
	r.Hub = rig.Launch(t, r.Daemon("sluice-hub", "serve", "--state-dir", r.HubDir, "--log-level", "error"))
	testkit.Eventually(t, "the hub serves", func() bool { return r.Sluice("ls", "box:/").Exit == 0 })
	key := rig.Decode[client.Key](t,
		r.Sluice("key", "create", "--json", "--allow", "write", "--sandbox", "box").OK().Stdout)
	asKey := func(args ...string) rig.Result {
		return r.SluiceAs(key.Secret, args...)
	}
	testkit.WriteFile(t, r.Path("f"), "content")
	asKey("cp", "f", "box:/a\n\"b").OK()
	asKey("mv", "box:/a\n\"b", "box:/c").OK()
	asKey("cp", "f", "other:/x").Fails(1, copywork.Forbidden)
	asKey("rm", "box:/nosuch").Fails(1, copywork.NotFound)
	ticket := rig.Decode[client.Ticket](t, r.Sluice("ticket", "get", "--json", "box:/c").OK().Stdout)
	const flood = 300 // beyond where a sampling logger would start to drop
	browser := r.HTTP()
	for range flood + 1 {
		resp, err := browser.Get(ticket.Link)
		testkit.Must(t, err)
		_, _ = io.Copy(io.Discard, resp.Body)
		resp.Body.Close()
	}
	r.Join(testkit.TempDir(t), "host", r.Token()).Fails(1, copywork.NameTaken)
	r.Sluice("key", "revoke", key.ID).OK()
	r.Sluice("provider", "revoke", "host").OK()

	all := r.Audit()
	for want, n := range map[rig.AuditEvent]int{
		{Event: "work ended", Key: key.ID, Kind: "in", Sandbox: "box@host", Path: copywork.Printable("/a\n\"b"), Bytes: 7,
			SHA256: fmt.Sprintf("%x", sha256.Sum256([]byte("content")))}: 1,
		{Event: "work ended", Key: key.ID, Kind: "move", To: "/c"}:                       1,
		{Event: "work ended", Key: key.ID, Path: "/nosuch", Code: "not_found"}:           1,
		{Event: "refused", Key: key.ID, Code: "forbidden", Sandbox: "other", Path: "/x"}: 1,
		{Event: "refused", Route: "GET /v1/tickets/{id}", Code: "not_found"}:             flood,
		{Event: "refused", Route: "Enroll", Provider: "host", Code: "name_taken"}:        1,
		{Event: "ticket issued", Path: "/c"}:                                             1,
		{Event: "ticket used"}:                                                           1,
		{Event: "provider enrolled", Provider: "host"}:                                   1,
		{Event: "provider revoked", Provider: "host"}:                                    1,
		{Event: "join token created"}:                                                    2,
		{Event: "key created"}:                                                           1,
		{Event: "key revoked"}:                                                           1,
	} {
		if got := all.Count(want); got != n {
			t.Errorf("%d lines are like %+v, want %d", got, want, n)
		}
	}
	text := r.AuditText()
	for _, prefix := range []string{"sluice_key_", "sluice_join_", ticket.Token, key.Secret} {
		if strings.Contains(text, prefix) {
			t.Errorf("the audit log has a secret: %.12s", prefix)
		}
	}
}

func TestAnAuditLogThatCannotBeOpenedIsBadConfig(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{NoAgent: true})
	r.Hub.Stop().OK()
	r.AppendHubConfig(`audit_log = "hub.toml/audit.log"`)
	rig.Run(t, r.Daemon("sluice-hub", "serve", "--state-dir", r.HubDir)).Fails(78, copywork.InvalidRequest, "audit_log")
}
