package httpapi

import (
	"net/http"
	"slices"
	"strings"

	"example.com/sluice/internal/wire"
)

var (
	corsRequestHeaders  = strings.Join(requestHeaders(), ", ")
	corsResponseHeaders = strings.Join(append([]string{
		"Accept-Ranges",
		"Allow",
		"Content-Digest",
		"Content-Disposition",
		"Content-Range",
		"ETag",
		"Retry-After",
		"WWW-Authenticate",
	}, wire.Headers()...), ", ")
)

// requestHeaders returns the headers that a page may send. They include those that a route may
// refuse, so that the page gets the reason and not a failed preflight.
func requestHeaders() []string {
	names := []string{"Authorization", "Content-Type", "If-Modified-Since", "Prefer", "Want-Repr-Digest"}
	names = slices.Concat(names, wire.Headers(), digestFields)
	for _, guarded := range guardedHeaders {
		names = append(names, guarded.name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

const allowOriginHeader = "Access-Control-Allow-Origin"

// allowOrigin lets the configured origins read the answer. Cookies are never
// allowed, nor used.
func (a *API) allowOrigin(c *call) {
	h := c.w.Header()
	origin := c.r.Header.Get("Origin")
	h.Add("Vary", "Origin")
	allowed := a.Settings().CORSOrigins
	if origin != "" && (slices.Contains(allowed, origin) || slices.Contains(allowed, "*")) {
		h.Set(allowOriginHeader, origin)
		h.Set("Access-Control-Expose-Headers", corsResponseHeaders)
	}
}

// preflight looks at no credential, so it cannot use a ticket up.
func preflight(c *call, methods string) error {
	if h := c.w.Header(); h.Get(allowOriginHeader) != "" {
		h.Set("Access-Control-Allow-Methods", methods)
		h.Set("Access-Control-Allow-Headers", corsRequestHeaders)
		h.Set("Access-Control-Max-Age", "600")
	}
	c.start(http.StatusNoContent)
	return nil
}
