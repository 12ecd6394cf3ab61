package enroll

import (
	"context"
	"crypto/x509"
	"math/rand/v2"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/backoff"
	"example.com/sluice/internal/link/linkpb"
	"example.com/sluice/internal/transient"
)

// KeepFresh renews the certificate until ctx ends, and passes the result of each attempt to note. It renews at about
// two thirds of the certificate's life, or at once if the hub no longer accepts the certificate's CA.
func (id *Identity) KeepFresh(ctx context.Context, note func(error)) {
	jitter := rand.Float64()
	delays := backoff.Backoff{Min: time.Second, Max: time.Minute}
	for id.awaitDue(ctx, jitter) {
		err := id.renew(ctx)
		if ctx.Err() != nil {
			return
		}
		note(err)
		// A new certificate can be due already, by a wrong clock or under an
		// intermediate that is about to expire. A fleet must not spin on that.
		if err == nil && time.Now().Before(id.current.Load().due(jitter)) {
			delays.Reset()
		}
		if delays.Wait(ctx) != nil {
			return
		}
	}
}

// awaitDue returns false if ctx ends first.
func (id *Identity) awaitDue(ctx context.Context, jitter float64) bool {
	for {
		current := id.current.Load()
		wait := time.Until(current.due(jitter))
		if wait <= 0 {
			return true
		}
		select {
		case <-ctx.Done():
			return false
		case <-current.unwanted:
			return true
		case <-time.After(min(wait, time.Minute)): // timers stand still while a host sleeps
		}
	}
}

// due returns when to renew. jitter, from 0 to 1, spreads the renewals of hosts that enrolled together. For a
// certificate that lasts a day, the spread is two hours.
func (c *credential) due(jitter float64) time.Time {
	from := c.Leaf.NotBefore
	return from.Add(time.Duration(float64(c.expires.Sub(from)) * (0.62 + 0.08*jitter)))
}

// prove gets a new certificate by proving the key. It does not show the old certificate, which may have expired.
func (id *Identity) prove(ctx context.Context, address string, pin *pin) (reply *linkpb.EnrollResponse, err error) {
	err = withHub(ctx, address, pin.config(), func(hub hubConn) error {
		reply, err = hub.request(id.key, "", "")
		return err
	})
	return reply, err
}

func (id *Identity) renew(ctx context.Context) error {
	pin := id.pin()
	reply, err := id.prove(ctx, id.Address, pin)
	if err != nil {
		return pin.explain(err)
	}
	fresh, err := newCredential(id.key, reply.GetChain())
	if err != nil {
		return err
	}
	id.current.Store(fresh)
	return id.save(reply.GetChain())
}

// save stores a new chain, unless the state directory has been emptied or enrolled again in the meantime.
func (id *Identity) save(chain [][]byte) error {
	s, err := read(id.stateDir)
	if transient.Is(err) {
		return copywork.AsError(err).Within("cannot save the new certificate")
	}
	if key, _ := x509.ParseECPrivateKey(s.Key); err != nil || key == nil || !key.Equal(id.key) {
		return copywork.Errorf(copywork.Conflict,
			"%s no longer holds the identity of %s, so the new certificate is not saved", id.stateDir, id.Provider).
			WithRemedy("Restart the agent.")
	}
	s.Chain = chain
	return s.write(id.stateDir)
}
