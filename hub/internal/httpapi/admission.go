package httpapi

import (
	"cmp"
	"errors"
	"net/http"
	"strings"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/broker"
	"example.com/sluice/hub/internal/budget"
	"example.com/sluice/internal/secret"
	"example.com/sluice/internal/wire"
)

// withinBudget counts each request against the share of its key, and refuses it beyond that share.
// A request without a valid credential counts against nobody, and its connection may be closed for a new one.
func (a *API) withinBudget(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		key, err := a.keyOf(r)
		if key == "" && !errors.Is(err, copywork.HubUnreachable) {
			next.ServeHTTP(w, r) // the route decides whether it needs a credential
			return
		}
		owner := "the key " + key
		slot := connOf(r).slot
		if err == nil {
			err = slot.PinRequest(owner)
		}
		if err != nil {
			c := newCall(w, r, a.Broker.Limits.NoProgress)
			c.key.ID = key
			a.allowOrigin(c)
			a.finish(c, err)
			return
		}
		defer slot.Idle()
		// net/http adds trailers to the original request. The copy sees them only if both share one map.
		if r.Trailer == nil {
			r.Trailer = http.Header{}
		}
		next.ServeHTTP(w, r.WithContext(budget.WithOwner(r.Context(), owner)))
	})
}

// keyOf returns the id of the key that a request shows, or of the key that issued its ticket.
// It returns "" if the request has neither.
func (a *API) keyOf(r *http.Request) (string, error) {
	if !strings.HasPrefix(r.URL.Path, "/v1/") {
		return "", nil // a health check must not wait for a key to be looked up
	}
	token := (&call{r: r}).bearer()
	if id, isTicket := strings.CutPrefix(r.URL.Path, "/v1/tickets/"); isTicket {
		token = cmp.Or(secret.Token(r.URL.Query().Get("token")), token)
		claim := secret.Token(r.Header.Get(wire.HeaderClaim))
		pass, err := a.Broker.Inspect(r.Context(), broker.Bearer{ID: id, Token: token, Claim: claim})
		if err != nil {
			return "", err
		}
		defer pass.End()
		return pass.Work.Key, nil
	}
	grant, err := a.Keys.Authenticate(r.Context(), token)
	if err != nil {
		return "", err
	}
	defer grant.End()
	return grant.Key.ID, nil
}
