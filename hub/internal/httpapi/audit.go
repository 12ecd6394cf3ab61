package httpapi

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/audit"
	"example.com/sluice/hub/internal/auth"
	"example.com/sluice/hub/internal/monitor"
	"example.com/sluice/hub/internal/work"
	"example.com/sluice/internal/secret"
	"example.com/sluice/internal/wire"
)

// This file tells the audit log who is calling, and records what the broker does not see.

// maxRequestIDBytes is how much of a caller's request id is kept.
const maxRequestIDBytes = 128

// identify notes the caller's address and its request id. The answer repeats the id as it is recorded.
func (c *call) identify(trustedProxies []netip.Prefix) {
	c.actor.From = callerAddress(c.r, trustedProxies)
	if id := c.r.Header.Get(wire.HeaderRequestID); id != "" {
		c.actor.RequestID = copywork.Printable(id[:min(len(id), maxRequestIDBytes)])
		c.w.Header().Set(wire.HeaderRequestID, c.actor.RequestID)
	}
}

// actAs makes the call's audit records name a key.
func (c *call) actAs(key auth.Key) {
	c.actor.Key = key.ID
	c.actor.KeyName = key.Name
}

// callerAddress returns the address that a request came from. Each proxy appends its own peer to X-Forwarded-For, and the
// caller can put anything before that. So the header is read from its end, for as long as it leads to trusted proxies.
func callerAddress(r *http.Request, trustedProxies []netip.Prefix) string {
	host, _, _ := net.SplitHostPort(r.RemoteAddr)
	if len(trustedProxies) == 0 {
		return host
	}
	address, _ := parseAddress(host)
	for _, hop := range slices.Backward(listHeader(r.Header, "X-Forwarded-For")) {
		isTrusted := slices.ContainsFunc(trustedProxies, func(proxies netip.Prefix) bool { return proxies.Contains(address) })
		peer, err := parseAddress(hop)
		if !isTrusted || err != nil {
			break
		}
		address = peer
	}
	return address.String()
}

// parseAddress also takes an address with a port, as some proxies write it.
func parseAddress(text string) (netip.Addr, error) {
	if host, _, err := net.SplitHostPort(text); err == nil {
		text = host
	}
	address, err := netip.ParseAddr(text)
	return address.Unmap().WithZone(""), err
}

// auditFetch records that a caller reads a bundle, or an output that the hub has kept. The caller who waits for its
// own work's output needs no record besides that of the work.
func (a *API) auditFetch(c *call, w work.Work) {
	event := audit.EventOutputFetched
	switch {
	case w.HasBundle():
		event = audit.EventBundleFetched
	case !w.Detached && w.Keep == 0 && w.Key == c.actor.Key && w.From == c.actor.From:
		return
	}
	record := audit.OfWork(c.ctx, event, w)
	record.Class = audit.Routine // A fetch is a read, even if the work was a command or the upload of a bundle.
	a.Monitor.Record(record)
}

// auditRefusal records a request that is refused. It skips an error that only reports how a work failed, because the
// work has its own audit record, and one that only says that the caller has hung up or that the hub is stopping. It
// never logs the URL, which may hold a token.
func (a *API) auditRefusal(c *call, err error) {
	f := c.classify(err)
	callerLeft := f.cause.Code == copywork.Canceled && c.r.Context().Err() != nil
	hubStops := errors.Is(context.Cause(c.r.Context()), errStopping)
	if f.receipt != nil || callerLeft || hubStops {
		return
	}
	method := c.r.Method[:min(len(c.r.Method), 10)]
	id := c.w.Header().Get(wire.HeaderWork)
	// Text that is not as long as an id may be a secret that was pasted by mistake.
	if asked := c.r.PathValue(paramID); strings.HasPrefix(c.r.Pattern, workPath) && len(asked) == secret.IDLength {
		id = asked
	}
	query := c.r.URL.Query()
	a.Monitor.Refused(audit.WithActor(c.ctx, c.actor), monitor.Refusal{
		Port:    monitor.API,
		Route:   method + " " + c.r.Pattern,
		Why:     f.cause,
		Sandbox: cmp.Or(c.sandbox, c.r.PathValue(paramSandbox)),
		Path:    cmp.Or(c.guestPath, query.Get(paramPath)),
		To:      cmp.Or(c.guestTo, query.Get(paramTo)),
		Work:    id,
	})
}
