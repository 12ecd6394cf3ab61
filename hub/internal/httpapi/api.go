// Package httpapi is the hub's HTTP API. It authenticates each request, decodes
// it, and hands it to the broker, the fleet or the keys.
package httpapi

import (
	_ "embed"
	"errors"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/auth"
	"example.com/sluice/hub/internal/broker"
	"example.com/sluice/hub/internal/fleet"
	"example.com/sluice/hub/internal/monitor"
	"example.com/sluice/internal/secret"
	"example.com/sluice/internal/wire"
)

// API is what the routes are served from.
type API struct {
	Broker *broker.Broker
	Fleet  *fleet.Fleet
	Keys   *auth.Keys
	// PublicURL starts the URL of every ticket.
	PublicURL   string
	CORSOrigins []string
	// Drain is how long the requests that are running may go on when serving ends.
	Drain   time.Duration
	Log     *zap.Logger
	Monitor *monitor.Monitor
}

// route is one method on one path.
type route struct {
	method, path string
	// admit decides on the caller's key. It is nil where no key is asked for.
	admit func(auth.Key) error
	takes inputs
	serve func(*call) error
}

func needs(p wire.Permission) func(auth.Key) error {
	return func(k auth.Key) error { return k.Require(p) }
}

// hasOutputs admits the keys whose work can have an output. Each sees only its own.
func hasOutputs(k auth.Key) error {
	if k.Allows(wire.Exec) {
		return nil
	}
	return k.Require(wire.Read)
}

// anyKey leaves the decision to the broker or the fleet, who know the subject.
func anyKey(auth.Key) error { return nil }

// workPath starts the path of every route that acts on a work which exists.
const workPath = "/v1/work/{id}"

func (a *API) routes() []route {
	const (
		sandbox  = "/v1/sandboxes/{sandbox}"
		work     = workPath
		ticket   = "/v1/tickets/{id}"
		provider = "/v1/providers/{name}"
		writing  = "path wait owner strict no_fsync detach"
	)
	query := func(params string) inputs { return inputs{params: params} }
	upload := func(params, headers string) inputs {
		return inputs{params: params, headers: "Content-Encoding " + headers, upload: true}
	}
	download := func(params string) inputs { return inputs{params: params, headers: "If-Match Range If-Range"} }
	nothing, paged, object := inputs{}, query("limit cursor"), inputs{json: maxJSON}
	read, write, rule := needs(wire.Read), needs(wire.Write), auth.Key.RequireRule
	return []route{
		{"GET", "/healthz", nil, nothing, a.health},
		{"HEAD", "/healthz", nil, nothing, a.health},
		{"GET", "/readyz", nil, nothing, a.ready},
		{"HEAD", "/readyz", nil, nothing, a.ready},
		{"GET", "/v1/openapi.json", nil, nothing, serveOpenAPI},

		{"PUT", sandbox + "/file", write, upload(writing+" mode mtime", ""), a.putFile},
		{"GET", sandbox + "/file", read, download("path wait"), a.getFile},
		{"PUT", sandbox + "/archive", write, upload(writing+" replace", ""), a.putArchive},
		{"GET", sandbox + "/archive", read, download("path wait include exclude allow_empty regular_only strict"), a.getArchive},
		{"GET", sandbox + "/stat", read, query("path wait"), a.stat},
		{"GET", sandbox + "/list", read, query("path wait recursive limit cursor"), a.list},
		{"DELETE", sandbox + "/file", write, query("path wait recursive"), a.remove},
		{"POST", sandbox + "/mkdir", write, query("path wait owner"), a.mkdir},
		{"POST", sandbox + "/move", write, query("path wait to"), a.move},
		{"POST", sandbox + "/exec", needs(wire.Exec), inputs{params: "wait detach", json: maxSubmission}, a.exec},

		{"POST", "/v1/tickets", anyKey, object, a.createTicket},
		{"PUT", ticket, nil, upload("token", ""), a.uploadByTicket},
		{"PATCH", ticket, nil, upload("token", ""), a.uploadByTicket},
		{"HEAD", ticket, nil, download("token"), a.inspectTicket},
		{"GET", ticket, nil, download("token"), a.downloadByTicket},

		{"POST", "/v1/work", anyKey, inputs{headers: wire.HeaderSource, json: maxSubmission}, a.submit},
		{"GET", "/v1/work", anyKey, paged, a.listWork},
		{"GET", work, anyKey, query("wait"), a.withWork(a.showWork)},
		{"DELETE", work, anyKey, inputs{params: "wait", headers: wire.HeaderRetry}, a.withWork(a.cancelWork)},
		{"PUT", work + "/content", write, upload("", wire.HeaderShape), a.withWork(a.uploadContent)},
		{"PATCH", work + "/content", write, upload("", wire.HeaderShape), a.withWork(a.uploadContent)},
		{"HEAD", work + "/content", anyKey, download(""), a.withWork(a.describeContent)},
		{"GET", work + "/content", hasOutputs, download("generation offset wait"), a.withWork(a.downloadContent)},
		{"DELETE", work + "/content", hasOutputs, nothing, a.withWork(a.releaseContent)},
		{"POST", work + "/seal", write, inputs{json: maxSubmission}, a.withWork(a.seal)},

		{"GET", "/v1/sandboxes", anyKey, paged, a.listSandboxes},
		{"GET", "/v1/providers", needs(wire.Admin), paged, a.listProviders},
		{"GET", provider, needs(wire.Admin), nothing, a.showProvider},
		{"DELETE", provider, rule, nothing, a.removeProvider},
		{"POST", provider + "/drain", rule, nothing, a.drainProvider},
		{"POST", provider + "/undrain", rule, nothing, a.undrainProvider},
		{"POST", provider + "/revoke", rule, nothing, a.revokeProvider},
		{"POST", "/v1/tokens", rule, object, a.createToken},
		{"GET", "/v1/tokens", rule, paged, a.listTokens},
		{"DELETE", "/v1/tokens/{id}", rule, nothing, a.revokeToken},
		{"POST", "/v1/keys", needs(wire.Admin), object, a.createKey},
		{"GET", "/v1/keys", rule, paged, a.listKeys},
		{"DELETE", "/v1/keys/{id}", rule, nothing, a.revokeKey},
	}
}

func (a *API) handler() http.Handler {
	byPath := map[string]map[string]route{"/": nil}
	for _, r := range a.routes() {
		if byPath[r.path] == nil {
			byPath[r.path] = map[string]route{}
		}
		byPath[r.path][r.method] = r
	}
	mux := http.NewServeMux()
	for pattern, methods := range byPath {
		mux.Handle(pattern, a.serve(methods))
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// The mux would redirect such a path, and `curl -f` takes that for a success.
		if p := r.URL.EscapedPath(); p != path.Clean("/"+p) {
			a.serve(nil)(w, r)
			return
		}
		mux.ServeHTTP(w, r)
	})
}

func (a *API) serve(methods map[string]route) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		c := newCall(w, r, a.Broker.Limits.NoProgress)
		defer c.conn().slot.Idle()
		a.finish(c, a.dispatch(c, methods))
	}
}

func (a *API) dispatch(c *call, methods map[string]route) error {
	a.allowOrigin(c)
	r, found := methods[c.r.Method]
	if !found {
		return noRoute(c, slices.Sorted(maps.Keys(methods)))
	}
	if r.admit != nil {
		grant, err := a.Keys.Authenticate(c.ctx, c.bearer())
		if err != nil {
			return err
		}
		defer grant.End()
		c.key = grant.Key
		if c.ctx, err = c.chargeTo(grant.Context, c.key.ID); err != nil {
			return err
		}
		if err := r.admit(c.key); err != nil {
			return err
		}
	}
	if err := c.checkInputs(r.takes); err != nil {
		return err
	}
	return r.serve(c)
}

func noRoute(c *call, allowed []string) error {
	if len(allowed) == 0 {
		return copywork.Errorf(copywork.NotFound, "the API has no such route").WithRemedy("See /v1/openapi.json.")
	}
	list := strings.Join(allowed, ", ")
	c.w.Header().Set("Allow", list)
	if c.r.Method == http.MethodOptions {
		return preflight(c, list)
	}
	return withStatus(http.StatusMethodNotAllowed, copywork.Errorf(copywork.InvalidRequest, "this route takes %s", list))
}

// finish answers with err if there is one, and logs the request. The log has the
// route's pattern and never its URL, which may hold a token.
func (a *API) finish(c *call, err error) {
	cut := err != nil && c.status != 0
	if err != nil && !cut {
		a.auditRefusal(c, err)
		c.problem(err)
	}
	level := zap.DebugLevel
	switch {
	case errors.Is(err, copywork.Internal) || c.status == http.StatusInternalServerError:
		level = zap.ErrorLevel
	case cut:
		level = zap.InfoLevel
	}
	a.Log.Log(level, "request", zap.String("method", c.r.Method), zap.String("route", c.r.Pattern), zap.Int("status", c.status),
		zap.String("key", c.key.ID), zap.String("work", c.w.Header().Get(wire.HeaderWork)), zap.Error(err))
	if cut {
		panic(http.ErrAbortHandler) // a download that fails must not end like a success
	}
	c.linger()
}

func (c *call) bearer() secret.Token {
	scheme, token, _ := strings.Cut(c.r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return secret.Token(strings.TrimSpace(token))
}

//go:embed openapi.json
var openAPI []byte

func serveOpenAPI(c *call) error {
	c.w.Header().Set("Content-Type", "application/json")
	c.start(http.StatusOK)
	return c.write(openAPI)
}
