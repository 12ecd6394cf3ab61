package api

import (
	"cmp"
	"crypto/md5" //nolint:gosec // The API takes a Content-MD5.
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/wire"
	"example.com/sluice/test/internal/rig"
)

// probedRoute is a route of the access table, with what the test must know to predict its answers.
type probedRoute struct {
	access
	method string
	// params are its documented query parameters.
	params                        map[string]*openapi3.Parameter
	reads, downloads, uploads     bool
	takesJSON, takesTar, hasClaim bool
	// conditional says that the agent judges the route's preconditions. Its file exists.
	conditional bool
}

// probe adds one input to a request that would succeed without it.
type probe struct {
	name   string
	change func(*attempt)
	// status is that of the refusal, whose detail has names. It is 0 if the input must be accepted.
	status int
	names  string
}

const accepted = 0

func when(condition bool, then, otherwise int) int {
	if condition {
		return then
	}
	return otherwise
}

func headerProbe(status int, headers ...string) probe {
	name, _, _ := strings.Cut(headers[0], ": ")
	return probe{
		strings.Join(headers, " and "),
		func(a *attempt) { a.headers = slices.Concat(a.headers, headers) },
		status,
		name,
	}
}

func (r probedRoute) headerProbes() []probe {
	const date = "Sat, 03 Feb 2001 04:05:06 GMT"
	only := func(routes ...string) int { return when(slices.Contains(routes, r.route), accepted, 400) }
	return append(r.conditionProbes(), []probe{
		headerProbe(422, "If-Unmodified-Since: "+date),
		headerProbe(accepted, "If-Modified-Since: "+date),
		headerProbe(when(r.reads, accepted, 422), `If-Range: "stale"`, "Range: bytes=1-2"),
		headerProbe(when(r.reads, accepted, 400), "Range: bytes=0-1,3-4"),
		headerProbe(400, "Content-Range: bytes 0-1/9"),
		headerProbe(accepted, "Content-Encoding: Identity"),
		headerProbe(when(r.takesTar, accepted, 415), "Content-Encoding: gzip"),
		headerProbe(415, "Content-Encoding: br"),
		headerProbe(415, "Content-Encoding: identity", "Content-Encoding: br"),
		headerProbe(400, "Idempotency-Key: one", "Idempotency-Key: two"),
		headerProbe(only("PUT /v1/work/{id}/content", "PATCH /v1/work/{id}/content"), `Sluice-Shape: {"format":"file"}`),
		headerProbe(only("POST /v1/work"), "Sluice-Source: here"),
		headerProbe(only("DELETE /v1/work/{id}"), "Sluice-Retry: ?1"),
		headerProbe(400, "Sluice-Retry: true"),
		headerProbe(400, "Repr-Digest: "),
		headerProbe(400, "Repr-Digest: crc32c=:AAAAAA==:"),
		headerProbe(400, "Content-Digest: crc32c=:AAAAAA==:"),
		headerProbe(400, "Digest: UNIXsum=1"),
		headerProbe(400, "Content-MD5: short"),
	}...)
}

func (r probedRoute) conditionProbes() []probe {
	if !r.conditional {
		return []probe{
			headerProbe(when(r.downloads, 412, 422), `If-Match: "stale"`),
			headerProbe(when(r.downloads, 412, 422), `If-Match: `),
			headerProbe(when(r.reads, accepted, 422), "If-Match: *"),
			headerProbe(when(r.reads, accepted, 422), "If-None-Match: *"),
			headerProbe(when(r.reads, accepted, 422), `If-None-Match: "cached"`),
		}
	}
	isFalse := func(status int, header string) probe {
		p := headerProbe(status, header)
		p.names = "/f"
		return p
	}
	return []probe{
		isFalse(412, `If-Match: "stale"`),
		headerProbe(400, `If-Match: `),
		headerProbe(accepted, "If-Match: *"),
		isFalse(when(r.reads, 304, 412), "If-None-Match: *"),
		headerProbe(accepted, `If-None-Match: "cached"`),
	}
}

// digestHeaders returns each way to give a digest of content, written without the product's help.
func digestHeaders(content string) []string {
	encode := base64.StdEncoding.EncodeToString
	sum256, sum512 := sha256.Sum256([]byte(content)), sha512.Sum512([]byte(content))
	sumMD5 := md5.Sum([]byte(content)) //nolint:gosec // The API takes a Content-MD5.
	return []string{
		"Repr-Digest: sha-256=:" + encode(sum256[:]) + ":",
		"Content-Digest: sha-256=:" + encode(sum256[:]) + ":",
		"Content-Digest: crc32c=:AAAAAA==:, sha-512=:" + encode(sum512[:]) + ":",
		"Digest: SHA-256=" + encode(sum256[:]),
		"Content-MD5: " + encode(sumMD5[:]),
	}
}

func (r probedRoute) digestProbes() (probes []probe) {
	for i, wrong := range digestHeaders("other bytes") {
		field, _, _ := strings.Cut(wrong, ": ")
		right := func(a *attempt) { a.headers = slices.Concat(a.headers, digestHeaders(a.body)[i:i+1]) }
		probes = append(probes,
			probe{wrong, headerProbe(400, wrong).change, 400, ""},
			probe{"a right " + field, right, when(r.hasClaim && field != "Repr-Digest", 400, accepted), field})
	}
	return probes
}

// queryProbes tries each parameter that any route of the API has.
func (r probedRoute) queryProbes(all []string) (probes []probe) {
	set := func(status int, name string, values ...string) probe {
		change := func(a *attempt) {
			path, raw, _ := strings.Cut(a.target, "?")
			query, _ := url.ParseQuery(raw)
			query[name] = values
			a.target = path + "?" + query.Encode()
		}
		return probe{fmt.Sprintf("?%s=%q", name, values), change, status, name}
	}
	for _, name := range all {
		param := r.params[name]
		if param == nil {
			probes = append(probes, set(400, name, "1"))
			continue
		}
		kind := param.Schema.Value.Type
		mayBeEmpty := kind.Is("boolean") ||
			slices.Contains([]string{"cursor", "generation", "token", "exclude", "pattern"}, name)
		probes = append(probes, set(when(kind.Is("array"), accepted, 400), name, "*", "*"))
		// An empty flag is true. With detach the status changes, and with follow the answer has no end.
		if name != "detach" && name != "follow" {
			probes = append(probes, set(when(mayBeEmpty, accepted, 400), name, ""))
		}
	}
	return probes
}

func (r probedRoute) bodyProbes() []probe {
	body := func(status int, text, names string) probe {
		return probe{"the body " + text, func(a *attempt) { a.body = text }, status, names}
	}
	switch {
	case r.uploads:
		return nil
	case r.takesJSON:
		return []probe{
			body(400, `{"nosuch":1}`, "nosuch"),
			body(400, `{"sandbox":"a","Sandbox":"b"}`, "more than once"),
			body(400, `{"request":{"selection":{"include":["a"],"include":[]}}}`, "more than once"),
		}
	}
	return []probe{
		body(400, `{"recursive":true}`, "no body"),
		body(400, "recursive=true", "no body"),
		body(accepted, "{}", ""),
	}
}

// probedRoutes also returns the names of all query parameters, and of one that no route has.
func (h *hub) probedRoutes(c caller) (routes []probedRoute, params []string) {
	names := map[string]bool{"nosuch": true}
	for _, row := range accessTable(c, c, c, c) {
		method, path, _ := strings.Cut(row.route, " ")
		item := h.document.Paths.Value(path)
		if item == nil {
			c.t.Errorf("the hub does not document %s", row.route)
			continue
		}
		op := item.GetOperation(method)
		r := probedRoute{access: row, method: method, params: map[string]*openapi3.Parameter{}}
		for _, p := range slices.Concat(item.Parameters, op.Parameters) {
			if p.Value.In == openapi3.ParameterInQuery {
				r.params[p.Value.Name], names[p.Value.Name] = p.Value, true
			}
		}
		r.reads = method == "GET" || method == "HEAD"
		r.downloads = op.Responses.Value("206") != nil || row.route == "HEAD /v1/work/{id}/content"
		r.takesJSON = op.RequestBody != nil && op.RequestBody.Value.Content["application/json"] != nil
		r.uploads = op.RequestBody != nil && !r.takesJSON
		r.takesTar = r.uploads && (strings.HasSuffix(path, "/archive") || path == "/v1/bundles")
		r.conditional = strings.HasSuffix(path, "/file")
		r.hasClaim = method == "PATCH" && !r.takesJSON
		routes = append(routes, r)
	}
	return routes, slices.Sorted(maps.Keys(names))
}

func (r probedRoute) try(c caller, a attempt) reply {
	req := c.as(c.t, cmp.Or(a.token, c.secret)).request(r.method+" "+a.target, strings.NewReader(a.body))
	for _, header := range a.headers {
		name, value, _ := strings.Cut(header, ": ")
		req.Header.Add(name, value)
	}
	return c.send(req)
}

// TestEveryRouteAgainstEveryInput takes its routes from the access table, which another test keeps complete.
func TestEveryRouteAgainstEveryInput(t *testing.T) {
	t.Parallel()
	h := start(t, rig.Options{})
	c := h.admin(t)
	routes, params := h.probedRoutes(c)
	for _, r := range routes {
		usual := r.try(c, r.prepare()).status
		plain := r.prepare()
		for _, p := range slices.Concat(r.headerProbes(), r.digestProbes(), r.queryProbes(params), r.bodyProbes()) {
			changed := plain
			p.change(&changed)
			got := r.try(c, changed)
			if want := cmp.Or(p.status, usual); got.status != want {
				t.Errorf("%s with %s answered %d, want %d: %.200s", r.route, p.name, got.status, want, got.body)
			} else if p.status >= 400 && r.method != "HEAD" && !strings.Contains(decode[wire.Problem](got).Detail,
				p.names) {
				t.Errorf("%s with %s does not name %s: %s", r.route, p.name, p.names, got.body)
			}
			// Any other refusal leaves its ticket, work or file to the next probe.
			if got.status < 400 || r.uploads && strings.Contains(got.body, string(copywork.DigestMismatch)) {
				plain = r.prepare()
			}
		}
	}
}

func TestInputsThatCouldBeIgnored(t *testing.T) {
	t.Parallel()
	start(t, rig.Options{}).each(t, map[string]func(caller){
		"a conditional write loses no edit": conditionalWrites,
		"If-Match on a download":            matchedDownloads,
		"every kind against every field":    fieldsOfEachKind,
		"the end of a path in a submission": pathEndings,
		"a cursor beside other parameters":  foreignCursor,
		"an Upload-Length of 0":             declaredEmpty,
	})
}

func conditionalWrites(c caller) {
	const file = box + "/file?path=/shared"
	c.put("shared", "first")
	stale := "If-Match: " + c.do("GET "+file, "").is(200).header.Get("ETag")
	c.put("shared", "the other writer's edit")
	for _, condition := range []string{stale, "If-None-Match: *"} {
		c.do("PUT "+c.ticket("in", "/shared").Link, large, condition).fails(422, copywork.Unsupported, "If-")
		c.do("PUT "+file, large, condition).fails(412, copywork.PreconditionFailed, "/shared")
		c.do("DELETE "+file, "", condition).fails(412, copywork.PreconditionFailed, "/shared")
		c.has("shared", "the other writer's edit")
	}
}

func matchedDownloads(c caller) {
	const get = "GET " + box + "/file?path=/matched"
	c.put("matched", large)
	etag := c.do(get, "").is(200).header.Get("ETag")
	resume := []string{
		`If-Match: "other", ` + etag,
		"If-Unmodified-Since: Sat, 03 Feb 2001 04:05:06 GMT",
		"Range: bytes=7-",
	}
	c.do(get, "", resume...).is(206).gives(large[7:])
	c.do(get, "", "If-Match: W/"+etag).fails(412, copywork.PreconditionFailed, "/matched")

	work := c.submit(`{"sandbox":"box","detach":true,"request":{"kind":"out","path":"/matched"}}`)
	c.outcome(work)
	follow := "GET " + work + "/content?offset=7"
	c.do(follow, "", `If-Match: "`+hexDigest(large)+`"`).is(200).gives(large[7:])
	c.do(follow, "", `If-Match: "other"`).fails(412, copywork.Conflict, "If-Match")
	c.do(follow, "", "Range: bytes=9-").fails(400, copywork.InvalidRequest, "Range")

	c.put("matched", "changed")
	c.do(get, "", resume...).fails(412, copywork.PreconditionFailed, "/matched")
}

func fieldsOfEachKind(c caller) {
	const all, edits = "in out stat list remove mkdir move exec process index sync_in sync_out", " remove mkdir move"
	takenBy := map[string]string{
		`"to":"/other"`:                                              "move",
		`"recursive":true`:                                           all,
		`"contents":true`:                                            "out",
		`"max_bytes":5`:                                              "in out sync_in sync_out",
		`"shape":{"format":"tar","mode":448}`:                        "in sync_in",
		`"selection":{"format":"tar"}`:                               "out sync_out",
		`"selection":{"directory":true}`:                             "out stat list index sync_out" + edits,
		`"selection":{"named":true}`:                                 "out",
		`"selection":{"include":["*.log"]}`:                          "out list index sync_out",
		`"selection":{"include":[" "]}`:                              "",
		`"selection":{"exclude":["*.log"]}`:                          "out list index sync_out",
		`"selection":{"allow_empty":true}`:                           all,
		`"selection":{"regular_only":true}`:                          "out sync_out",
		`"selection":{"best_effort":true}`:                           "out sync_out",
		`"selection":{"strict":true}`:                                "out sync_out stat" + edits,
		`"selection":{"compress":"auto"}`:                            all,
		`"selection":{"measure":true}`:                               all,
		`"selection":{"max_depth":2}`:                                "list",
		`"selection":{"gitignore":true}`:                             "out list index sync_out",
		`"follow_links":true`:                                        all,
		`"condition":{"if_match":["a"]}`:                             "in remove",
		`"read":{"head_only":true}`:                                  "",
		`"within":["/"]`:                                             "",
		`"search":{"pattern":"a"}`:                                   "",
		`"placement":{"name":"n"}`:                                   "in",
		`"placement":{"directory":true}`:                             all,
		`"placement":{"replace":true}`:                               "in remove mkdir move",
		`"placement":{"private":true}`:                               "in sync_in",
		`"placement":{"owner":{"uid":1,"gid":1}}`:                    "in sync_in" + edits,
		`"placement":{"strict":true}`:                                "in sync_in stat" + edits,
		`"placement":{"no_fsync":true}`:                              all,
		`"sync":{"checksum":true}`:                                   "index sync_in sync_out",
		`"sync":{"delete":true}`:                                     "sync_in",
		`"sync":{"basis":"b"}`:                                       "sync_in sync_out",
		`"sync":{"wanted":"AA=="}`:                                   "sync_out",
		`"sync":{"only":"AA=="}`:                                     "index",
		`"sync":{"block_size":16384}`:                                "index",
		`"sync":{"delta":true}`:                                      "sync_in",
		`"sync":{"ranges":"AA=="}`:                                   "sync_out",
		`"command":{"args":["true"]}`:                                "exec process",
		`"command":{"args":["a"],"user":"app"}`:                      "exec process",
		`"command":{"args":["a"],"grace":1}`:                         "exec process",
		`"command":{"args":["a"],"interactive":true}`:                "process",
		`"command":{"args":["a"],"terminal":{"rows":1,"columns":1}}`: "process",
		`"command":{"args":["a"],"terminal":{"rows":0,"columns":1}}`: "",
		`"command":{"args":["a"],"sealed_stdin":"AA=="}`:             "",
		`"command":{"args":["a"],"sealed_env":"AA=="}`:               "",
	}
	tried := strings.Join(slices.Collect(maps.Keys(takenBy)), "")
	for _, schema := range []string{"Request", "Selection", "Placement", "Sync"} {
		prefix := `"` + strings.ToLower(schema) + `":{`
		for name := range c.document.Components.Schemas[schema].Value.Properties {
			field := strings.TrimPrefix(prefix, `"request":{`) + `"` + name + `":`
			if !strings.Contains(tried+`"kind":"path":`, field) {
				c.t.Errorf("the table lacks %s", field)
			}
		}
	}
	const tar = `"shape":{"format":"tar"}`
	const command = `"command":{"args":["true"]}`
	needs := map[string]string{"in": tar, "sync_in": tar, "exec": command, "process": command}
	for _, value := range c.document.Components.Schemas["Kind"].Value.Enum {
		kind := value.(string)
		for field, kinds := range takenBy {
			members := fmt.Sprintf(`"kind":%q,"path":"/d",%s`, kind, field)
			if name, _, _ := strings.Cut(field, ":"); needs[kind] != "" && !strings.HasPrefix(needs[kind], name) {
				members += "," + needs[kind]
			}
			// The sandbox does not exist, so a request that the hub takes ends at once.
			got := c.do("POST /v1/work", `{"sandbox":"nowhere","request":{`+members+`}}`)
			if want := when(slices.Contains(strings.Fields(kinds), kind), 201, 400); got.status != want {
				c.t.Errorf("{%s} answered %d, want %d: %s", members, got.status, want, got.body)
			}
		}
	}

	c.put("logs/keep.txt", "stays")
	const onlyLogs = `{"sandbox":"box","request":{"kind":"remove","path":"/logs","recursive":true,"selection":{"include":["*.log"]}}}`
	c.do("POST /v1/work", onlyLogs).fails(400, copywork.InvalidRequest, "remove", "selection.include")
	c.has("logs/keep.txt", "stays")
}

func pathEndings(c caller) {
	outcome := func(members string) copywork.Receipt { return c.outcome(c.submit(`{"sandbox":"box",` + members + `}`)) }
	testkit.Must(c.t, outcome(`"inline":{"content":"eA=="},
		"request":{"kind":"in","path":"/ends/","shape":{"format":"file"},"placement":{"name":"f"}}`).Err())
	c.has("ends/f", "x")
	testkit.Must(c.t, outcome(`"request":{"kind":"move","path":"/ends/f","to":"/ends/new/"}`).Err())
	asDirectory := outcome(`"request":{"kind":"remove","path":"/ends/new/f/"}`)
	rig.Equal(c.t, "the state of a file's removal as a directory", asDirectory.State, copywork.StateFailed)
	c.do("POST /v1/work", `{"sandbox":"box","request":{"kind":"remove","path":"/ends/.","recursive":true}}`).
		fails(400, copywork.InvalidPath, "/.")
	c.has("ends/new/f", "x")
}

func foreignCursor(c caller) {
	c.put("paged/a", "")
	c.put("paged/b", "")
	first := decode[wire.Page[copywork.Entry]](c.do("GET "+box+"/list?path=/paged&limit=1", "").is(200))
	next := "GET " + box + "/list?cursor=" + first.Next
	c.do(next+"&path=/", "").fails(400, copywork.InvalidRequest, "cursor")
	c.do(next+"&recursive=true", "").fails(400, copywork.InvalidRequest, "cursor")
	c.do(next+"&path=/paged/&recursive=false", "").is(200)
	c.do(next, "").is(200)
}

func declaredEmpty(c caller) {
	for _, target := range []func() string{
		func() string { return box + "/file?path=/empty" },
		func() string { return c.ticket("in", "/empty").Link },
	} {
		c.do("PUT "+target(), "", "Upload-Length: 0").is(200)
		c.do("PUT "+target(), "bytes", "Upload-Length: 0").fails(400, copywork.InvalidRequest, "Upload-Length")
		c.has("empty", "")
	}
}
