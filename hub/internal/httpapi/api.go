// Package httpapi is the hub's HTTP API. It authenticates each request, decodes it, and passes it to the broker, the
// fleet or the keys, which make all decisions about a work's life.
//
// openapi.json is the source of the routes and their parameters. `make generate` turns it into routes.gen.go.
package httpapi

import (
	_ "embed"
	"errors"
	"maps"
	"net/http"
	"net/netip"
	"path"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/audit"
	"example.com/sluice/hub/internal/auth"
	"example.com/sluice/hub/internal/broker"
	"example.com/sluice/hub/internal/budget"
	"example.com/sluice/hub/internal/fleet"
	"example.com/sluice/hub/internal/history"
	"example.com/sluice/hub/internal/login"
	"example.com/sluice/hub/internal/monitor"
	"example.com/sluice/internal/secret"
	"example.com/sluice/internal/wire"
)

// API holds what the routes need in order to serve requests.
type API struct {
	Broker  *broker.Broker
	Fleet   *fleet.Fleet
	Keys    *auth.Keys
	History *history.History
	// Settings returns the settings that are in force.
	Settings func() Settings
	// PublicURL starts the URL of every ticket.
	PublicURL string
	// Drain is how long running requests may continue after the hub has begun to shut down.
	Drain   time.Duration
	Log     *zap.Logger
	Monitor *monitor.Monitor

	turns *budget.Turns
}

// Settings has what can change while the API serves.
type Settings struct {
	CORSOrigins []string
	// TrustedProxies has the addresses whose X-Forwarded-For header is believed.
	TrustedProxies []netip.Prefix
	Login          login.Rules
}

// route is one method on one path. routes.gen.go has one for each operation in openapi.json.
type route struct {
	// operation is the operationId, which is also the name of the handler.
	operation string
	method    string
	pattern   string
	// authorize returns an error if the caller's API key may not use the route.
	// It is nil if the route takes no API key.
	authorize func(auth.Key) error
	takes     inputs
	serve     func(*call) error
}

// workPath starts the path of every route that acts on a work which exists.
const workPath = "/v1/work/{id}"

func (a *API) handler() http.Handler {
	a.turns = budget.NewTurns()
	byPath := map[string]map[string]route{"/": nil}
	for _, r := range routes(a) {
		if byPath[r.pattern] == nil {
			byPath[r.pattern] = map[string]route{}
		}
		byPath[r.pattern][r.method] = r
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
		c := newCall(w, r, a.Broker.Limits().NoProgress)
		defer c.conn().slot.Idle()
		c.identify(a.Settings().TrustedProxies)
		a.finish(c, a.dispatch(c, methods))
	}
}

func (a *API) dispatch(c *call, methods map[string]route) error {
	a.allowOrigin(c)
	r, found := methods[c.r.Method]
	if !found {
		return noRoute(c, slices.Sorted(maps.Keys(methods)))
	}
	if r.authorize != nil {
		grant, err := a.Keys.Authenticate(c.ctx, c.bearer())
		c.actAs(grant.Key) // The record of a refusal names a key that is revoked or has expired.
		if err != nil {
			return err
		}
		defer grant.End()
		c.key = grant.Key
		endTurn, err := a.admit(grant.Context, c, grant.Key)
		if err != nil {
			return err
		}
		defer endTurn()
		if err := r.authorize(c.key); err != nil {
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
	aborted := err != nil && c.status != 0
	if err != nil && !aborted {
		a.auditRefusal(c, err)
		c.problem(err)
	}
	level := zap.DebugLevel
	switch {
	case errors.Is(err, copywork.Internal) || c.status == http.StatusInternalServerError:
		level = zap.ErrorLevel
	case aborted:
		level = zap.InfoLevel
	}
	a.Log.Log(
		level,
		"request",
		zap.String("method", c.r.Method),
		zap.String("route", c.r.Pattern),
		zap.Int("status", c.status),
		zap.String("key", c.actor.Key),
		audit.Text("request_id", c.actor.RequestID),
		zap.String("work", c.w.Header().Get(wire.HeaderWork)),
		zap.Error(err),
	)
	if aborted {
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
var openAPIDocument []byte

func (a *API) openAPI(c *call, _ openAPIRoute) error {
	c.w.Header().Set("Content-Type", "application/json")
	c.start(http.StatusOK)
	return c.write(openAPIDocument)
}
