package httpapi

import (
	"context"
	"net/http"
	"time"

	"example.com/sluice/copywork"
)

// dependency is a part of the hub that a probe asks.
type dependency struct {
	name string
	ping func(context.Context) error
}

// health answers 200 only if every kind of request can be served.
func (a *API) health(c *call, _ healthRoute) error {
	return probe(c, dependency{"store", a.Broker.Store.Ping}, dependency{"spool", a.Broker.Spool.Ping})
}

func (a *API) healthStatus(c *call, _ healthStatusRoute) error { return a.health(c, healthRoute{}) }

// ready answers a load balancer. It leaves the spool out, because all replicas share one bucket:
// an outage of the bucket would take them all out of service, also for requests that need none.
func (a *API) ready(c *call, _ readyRoute) error {
	return probe(c, dependency{"store", a.Broker.Store.Ping})
}

func (a *API) readyStatus(c *call, _ readyStatusRoute) error { return a.ready(c, readyRoute{}) }

func probe(c *call, dependencies ...dependency) error {
	ctx, cancel := context.WithTimeout(c.ctx, 5*time.Second)
	defer cancel()
	for _, d := range dependencies {
		if err := d.ping(ctx); err != nil {
			return copywork.Errorf(copywork.HubUnreachable, "the hub's %s does not answer", d.name).
				WithRemedy("Try again shortly.")
		}
	}
	return reply(c, http.StatusOK, map[string]string{"status": "ok"})
}
