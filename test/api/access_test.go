package api

import (
	"fmt"
	"strings"
	"testing"

	"example.com/sluice/enroll"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/wire"
	"example.com/sluice/test/internal/rig"
)

// attempt is a request that is ready to be made. token is its ticket's, if any.
type attempt struct {
	target, body, token string
	headers             []string
}

// keys says what each of the live keys gets. otherPaths may read and write, but only below a path that no row names.
type keys struct{ read, write, exec, elsewhere, scopedAdmin, admin, observe, otherPaths int }

type access struct {
	route string
	// others is what every credential gets that is no live key.
	others int
	keys
	// prepare is called again after each success, since that may use its subject up.
	prepare func() attempt
}

func accessTable(admin, reader, writer, runner caller) []access {
	at := func(target, body string) func() attempt {
		return func() attempt { return attempt{target: target, body: body} }
	}
	onFile := func(target string) func() attempt {
		return func() attempt {
			admin.put("f", "content")
			return attempt{target: box + target}
		}
	}
	resuming := []string{"Upload-Offset: 0", "Sluice-Claim: mine"}
	byTicket := func(direction string, headers ...string) func() attempt {
		return func() attempt {
			admin.put("f", "content")
			ticket := admin.ticket(direction, "/f")
			return attempt{target: ticket.URL, token: ticket.Token, headers: headers}
		}
	}
	readers := func(suffix string) func() attempt {
		return func() attempt {
			admin.put("f", "content")
			work := reader.submit(`{"sandbox":"box","detach":true,"request":{"kind":"out","path":"/f"}}`)
			reader.outcome(work)
			return attempt{target: work + suffix}
		}
	}
	const upload = `{"sandbox":"box","request":{"kind":"in","path":"/up","shape":{"format":"file"}}}`
	writers := func(suffix string, headers ...string) func() attempt {
		return func() attempt { return attempt{target: writer.submit(upload) + suffix, headers: headers} }
	}
	unsealed := func() attempt {
		work := writer.submit(upload)
		writer.do("PUT "+work+"/content", "abc", "Sluice-Claim: mine", "Upload-Complete: ?0").is(204)
		generation := writer.do("HEAD "+work+"/content", "").is(200).header.Get("Sluice-Generation")
		return attempt{target: work + "/seal", body: fmt.Sprintf(`{"generation":%q,"size":3}`, generation)}
	}
	// A folder runs nothing, so this process has failed. The routes tell those who can see it that it has ended.
	runners := func(suffix string) func() attempt {
		return func() attempt {
			const process = `{"kind":"process","path":"/","command":{"args":["cat"],"interactive":true}}`
			return attempt{target: runner.submit(`{"sandbox":"box","request":`+process+`}`) + suffix}
		}
	}
	aToken := func() attempt {
		return attempt{target: "/v1/tokens/" + decode[wire.Token](admin.do("POST /v1/tokens", "").is(201)).ID}
	}
	aKey := func(action string) func() attempt {
		return func() attempt { return attempt{target: "/v1/keys/" + admin.newKey(`{"allow":["read"]}`).ID + action} }
	}
	aProvider := func(action string) func() attempt {
		return func() attempt {
			token := decode[wire.Token](admin.do("POST /v1/tokens", "").is(201))
			_, _, err := enroll.Join(admin.t.Context(), admin.t.TempDir(), token.Secret, token.ID)
			testkit.Must(admin.t, err)
			return attempt{target: "/v1/providers/" + token.ID + action}
		}
	}
	emptyTar := strings.Repeat("\x00", 1024)
	writersBundle := func(suffix string) func() attempt {
		return func() attempt {
			return attempt{
				target: "/v1/bundles/" + decode[wire.Bundle](writer.do("POST /v1/bundles", emptyTar).is(201)).ID + suffix,
			}
		}
	}
	readersBundle := func(suffix string) func() attempt {
		return func() attempt {
			admin.put("f", "content")
			return attempt{
				target: "/v1/bundles/" + decode[wire.Bundle](reader.do("POST "+box+"/bundle?path=/f", "").is(201)).ID + suffix,
			}
		}
	}
	const sandbox, work, ticket, provider = " /v1/sandboxes/{sandbox}", " /v1/work/{id}", " /v1/tickets/{id}",
		" /v1/providers/{name}"
	const bundle = " /v1/bundles/{bundle}"
	return []access{
		{"GET /healthz", 200, keys{200, 200, 200, 200, 200, 200, 200, 200}, at("/healthz", "")},
		{"HEAD /healthz", 200, keys{200, 200, 200, 200, 200, 200, 200, 200}, at("/healthz", "")},
		{"GET /readyz", 200, keys{200, 200, 200, 200, 200, 200, 200, 200}, at("/readyz", "")},
		{"HEAD /readyz", 200, keys{200, 200, 200, 200, 200, 200, 200, 200}, at("/readyz", "")},
		{"GET /v1/openapi.json", 200, keys{200, 200, 200, 200, 200, 200, 200, 200}, at("/v1/openapi.json", "")},

		{"PUT" + sandbox + "/file", 401, keys{403, 200, 403, 403, 200, 200, 403, 403}, at(box+"/file?path=/f", "new")},
		{"GET" + sandbox + "/file", 401, keys{200, 403, 403, 403, 200, 200, 403, 403}, onFile("/file?path=/f")},
		{"HEAD" + sandbox + "/file", 401, keys{200, 403, 403, 403, 200, 200, 403, 403}, onFile("/file?path=/f")},
		{"DELETE" + sandbox + "/file", 401, keys{403, 200, 403, 403, 200, 200, 403, 403}, onFile("/file?path=/f")},
		{
			"PUT" + sandbox + "/archive",
			401,
			keys{403, 200, 403, 403, 200, 200, 403, 403},
			at(box+"/archive?path=/d", emptyTar),
		},
		{"GET" + sandbox + "/archive", 401, keys{200, 403, 403, 403, 200, 200, 403, 403}, onFile("/archive?path=/")},
		{"GET" + sandbox + "/stat", 401, keys{200, 403, 403, 403, 200, 200, 403, 403}, onFile("/stat?path=/f")},
		{"GET" + sandbox + "/list", 401, keys{200, 403, 403, 403, 200, 200, 403, 403}, onFile("/list?path=/")},
		{"GET" + sandbox + "/search", 401, keys{200, 403, 403, 403, 200, 200, 403, 403}, onFile("/search?path=/f&pattern=t")},
		// A watch of a directory would not end, so this one is of a path that only a key which may read finds missing.
		{"GET" + sandbox + "/watch", 401, keys{404, 403, 403, 403, 404, 404, 403, 403}, onFile("/watch?path=/missing")},
		{"GET" + sandbox, 401, keys{200, 403, 200, 403, 200, 200, 403, 200}, onFile("")},
		{"POST" + sandbox + "/mkdir", 401, keys{403, 200, 403, 403, 200, 200, 403, 403}, onFile("/mkdir?path=/d")},
		{"POST" + sandbox + "/move", 401, keys{403, 200, 403, 403, 200, 200, 403, 403}, onFile("/move?path=/f&to=/g")},
		{"POST" + sandbox + "/exec", 401, keys{403, 403, 422, 403, 422, 422, 403, 403}, at(box+"/exec", `{"args":["true"]}`)},

		{"POST" + sandbox + "/bundle", 401, keys{201, 403, 403, 403, 201, 201, 403, 403}, onFile("/bundle?path=/")},
		{"POST /v1/bundles", 401, keys{403, 201, 403, 201, 201, 201, 403, 201}, at("/v1/bundles", emptyTar)},
		{"GET /v1/bundles", 401, keys{200, 200, 200, 200, 200, 200, 200, 200}, at("/v1/bundles", "")},
		{"GET" + bundle, 401, keys{404, 200, 404, 404, 404, 200, 404, 404}, writersBundle("")},
		{"DELETE" + bundle, 401, keys{404, 200, 404, 404, 404, 200, 404, 404}, writersBundle("")},
		{"GET" + bundle + "/content", 401, keys{200, 403, 403, 404, 404, 200, 403, 404}, readersBundle("/content")},
		{
			"POST" + bundle + "/place/{sandbox}",
			401,
			keys{403, 200, 403, 404, 404, 200, 403, 404},
			writersBundle("/place/box?path=/d"),
		},

		{"POST /v1/tickets", 401, keys{403, 201, 403, 403, 201, 201, 403, 403}, at("/v1/tickets", ticketRequest("in", "/f"))},
		{
			"POST /v1/tickets",
			401,
			keys{201, 403, 403, 403, 201, 201, 403, 403},
			at("/v1/tickets", ticketRequest("out", "/", `"format":"tar"`)),
		},
		{"PUT" + ticket, 404, keys{404, 404, 404, 404, 404, 404, 404, 404}, byTicket("in")},
		{"PATCH" + ticket, 404, keys{404, 404, 404, 404, 404, 404, 404, 404}, byTicket("in", resuming...)},
		{"HEAD" + ticket, 404, keys{404, 404, 404, 404, 404, 404, 404, 404}, byTicket("in")},
		{"GET" + ticket, 404, keys{404, 404, 404, 404, 404, 404, 404, 404}, byTicket("out")},

		{
			"POST /v1/work",
			401,
			keys{403, 201, 403, 403, 201, 201, 403, 403},
			at("/v1/work", `{"sandbox":"box","request":{"kind":"mkdir","path":"/d"}}`),
		},
		{
			"POST /v1/work",
			401,
			keys{201, 403, 403, 403, 201, 201, 403, 403},
			at("/v1/work", `{"sandbox":"box","request":{"kind":"stat","path":"/"}}`),
		},
		{
			"POST /v1/work",
			401,
			keys{403, 403, 201, 403, 201, 201, 403, 403},
			at("/v1/work", `{"sandbox":"box","request":{"kind":"exec","path":"/","command":{"args":["true"]}}}`),
		},
		{"GET /v1/work", 401, keys{200, 200, 200, 200, 200, 200, 200, 200}, at("/v1/work?limit=3", "")},
		{"GET" + work, 401, keys{200, 404, 404, 404, 404, 200, 200, 404}, readers("")},
		{"DELETE" + work, 401, keys{404, 200, 404, 404, 404, 200, 404, 404}, writers("?wait=1m")},
		{"PUT" + work + "/content", 401, keys{403, 200, 403, 404, 404, 409, 403, 404}, writers("/content")},
		{"PATCH" + work + "/content", 401, keys{403, 200, 403, 404, 404, 409, 403, 404}, writers("/content", resuming...)},
		{"POST" + work + "/seal", 401, keys{403, 200, 403, 404, 404, 409, 403, 404}, unsealed},
		{"HEAD" + work + "/content", 401, keys{200, 404, 404, 404, 404, 200, 404, 404}, readers("/content")},
		{"GET" + work + "/content", 401, keys{200, 403, 404, 404, 404, 200, 403, 404}, readers("/content")},
		{"DELETE" + work + "/content", 401, keys{204, 403, 404, 404, 404, 204, 403, 404}, readers("/content")},

		{"GET" + sandbox + "/commands", 401, keys{403, 403, 200, 403, 200, 200, 403, 403}, at(box+"/commands", "")},
		{"GET" + work + "/output", 401, keys{403, 403, 200, 404, 404, 200, 403, 403}, runners("/output")},
		{"POST" + work + "/input", 401, keys{403, 403, 409, 404, 404, 409, 403, 403}, runners("/input")},
		{"POST" + work + "/signal", 401, keys{403, 403, 409, 404, 404, 409, 403, 403}, runners("/signal")},
		{"POST" + work + "/detach", 401, keys{403, 403, 200, 404, 404, 200, 403, 403}, runners("/detach")},
		{"GET" + work + "/attach", 401, keys{403, 403, 426, 404, 404, 426, 403, 403}, runners("/attach")},

		{"GET /v1/sandboxes", 401, keys{200, 200, 200, 200, 200, 200, 200, 200}, at("/v1/sandboxes", "")},
		{"GET /v1/providers", 401, keys{403, 403, 403, 403, 200, 200, 200, 403}, at("/v1/providers", "")},
		{"GET" + provider, 401, keys{403, 403, 403, 403, 200, 200, 200, 403}, at("/v1/providers/host", "")},
		{"PATCH" + provider, 401, keys{403, 403, 403, 403, 403, 200, 403, 403}, at("/v1/providers/host", `{"pool":""}`)},
		{"POST" + provider + "/drain", 401, keys{403, 403, 403, 403, 403, 200, 403, 403}, aProvider("/drain")},
		{"POST" + provider + "/undrain", 401, keys{403, 403, 403, 403, 403, 200, 403, 403}, aProvider("/undrain")},
		{"POST" + provider + "/cordon", 401, keys{403, 403, 403, 403, 403, 200, 403, 403}, aProvider("/cordon")},
		{"POST" + provider + "/uncordon", 401, keys{403, 403, 403, 403, 403, 200, 403, 403}, aProvider("/uncordon")},
		{"POST" + provider + "/admit", 401, keys{403, 403, 403, 403, 403, 200, 403, 403}, aProvider("/admit")},
		{"POST" + provider + "/revoke", 401, keys{403, 403, 403, 403, 403, 200, 403, 403}, aProvider("/revoke")},
		{"DELETE" + provider, 401, keys{403, 403, 403, 403, 403, 204, 403, 403}, aProvider("")},
		{"POST /v1/tokens", 401, keys{403, 403, 403, 403, 403, 201, 403, 403}, at("/v1/tokens", "")},
		{"GET /v1/tokens", 401, keys{403, 403, 403, 403, 403, 200, 403, 403}, at("/v1/tokens", "")},
		{"DELETE /v1/tokens/{id}", 401, keys{403, 403, 403, 403, 403, 200, 403, 403}, aToken},
		{
			"POST /v1/keys",
			401,
			keys{403, 403, 403, 403, 201, 201, 403, 403},
			at("/v1/keys", `{"allow":["read"],"sandbox":"box"}`),
		},
		{"POST /v1/keys", 401, keys{403, 403, 403, 403, 403, 201, 403, 403}, at("/v1/keys", `{"allow":["read"]}`)},
		{"GET /v1/whoami", 401, keys{200, 200, 200, 200, 200, 200, 200, 200}, at("/v1/whoami", "")},
		{"GET /v1/keys", 401, keys{403, 403, 403, 403, 200, 200, 403, 403}, at("/v1/keys", "")},
		{"POST /v1/keys/{id}/rotate", 401, keys{403, 403, 403, 403, 404, 200, 403, 403}, aKey("/rotate")},
		// An API key is no OIDC token.
		{"POST /v1/login", 401, keys{401, 401, 401, 401, 401, 401, 401, 401}, at("/v1/login", `{"token":""}`)},
		{"GET /v1/audit", 401, keys{403, 403, 403, 403, 200, 200, 200, 403}, at("/v1/audit?limit=3", "")},
		{"GET /v1/usage", 401, keys{403, 403, 403, 403, 200, 200, 200, 403}, at("/v1/usage?by=key", "")},
		{"DELETE /v1/keys/{id}", 401, keys{403, 403, 403, 403, 404, 200, 403, 403}, aKey("")},
	}
}

func TestEveryRouteAgainstEveryCredential(t *testing.T) {
	t.Parallel()
	h := start(t, rig.Options{})
	admin := h.admin(t)
	key := func(request string) string { return admin.newKey(request).Secret }
	read, write, exec := key(`{"allow":["read"]}`), key(`{"allow":["write"]}`), key(`{"allow":["exec"]}`)
	elsewhere := key(`{"allow":["read","write","exec"],"sandbox":"other-*"}`)
	scopedAdmin := key(`{"allow":["admin"],"sandbox":"box"}`)
	revoked := admin.newKey(`{"allow":["admin"]}`)
	admin.do("DELETE /v1/keys/"+revoked.ID, "").is(200)
	observe := key(`{"allow":["observe"]}`)
	otherPaths := key(`{"allow":["read","write"],"sandboxes":["box","other-*"],"paths":["/elsewhere"]}`)
	rotated := admin.newKey(`{"allow":["admin"]}`)
	admin.do("POST /v1/keys/"+rotated.ID+"/rotate", `{"grace":0}`).is(200)
	others := map[string]string{
		"a rotated key's old secret": rotated.Secret,
		"nothing":                    "",
		"a key's id alone":           admin.secret[:strings.LastIndex(admin.secret, "_")+1],
		"a wrong secret":             admin.secret + "x",
		"a revoked key":              revoked.Secret,
		"an expired key":             key(`{"allow":["admin"],"ttl":"1ns"}`),
		"a join token":               decode[wire.Token](admin.do("POST /v1/tokens", "").is(201)).Secret,
		"another ticket's token":     admin.ticket("in", "/other").Token,
	}

	listed := map[string]bool{}
	for _, row := range accessTable(admin, h.as(t, read), h.as(t, write), h.as(t, exec)) {
		listed[row.route] = true
		method, path, _ := strings.Cut(row.route, " ")
		a := row.prepare()
		try := func(who, secret string, want int) {
			c := h.as(t, secret)
			req := c.request(method+" "+a.target, strings.NewReader(a.body), a.headers...)
			if _, reached := h.paths.Handler(req); reached != path {
				t.Fatalf("the row for %s tries %s", row.route, reached)
			}
			if r := c.send(req); r.status != want {
				t.Errorf("%s with %s answered %d, want %d: %.200s", row.route, who, r.status, want, r.body)
			} else if want < 300 {
				a = row.prepare()
			}
		}
		for who, secret := range others {
			try(who, secret, row.others)
		}
		try("read", read, row.read)
		try("write", write, row.write)
		try("exec", exec, row.exec)
		try("a key for other sandboxes", elsewhere, row.elsewhere)
		try("an admin of this sandbox", scopedAdmin, row.scopedAdmin)
		try("observe", observe, row.observe)
		try("a key for other paths", otherPaths, row.otherPaths)
		try("admin", admin.secret, row.admin)
		if a.token != "" { // which none of those refusals has used up
			try("its token", a.token, 200)
		}
	}
	// A test in httpapi holds the document to the routes that are served.
	for path, item := range h.document.Paths.Map() {
		for method := range item.Operations() {
			if !listed[method+" "+path] {
				t.Errorf("the table lacks %s %s", method, path)
			}
		}
	}
}
