package enroll

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"errors"
	"io/fs"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/crash"
	"example.com/sluice/internal/durable"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/link/linkpb"
)

// Join enrolls this host with the hub that token names, and asks for name. If the host has already enrolled with that
// hub, nothing changes and changed is false. If the hub says that it no longer accepts that identity, the host joins
// again with a new key. After any failure, Join can be repeated with the same token.
func Join(ctx context.Context, stateDir, token, name string) (id *Identity, changed bool, err error) {
	parsed, err := link.ParseJoinToken(token)
	if err != nil {
		return nil, false, err
	}
	id, err = Load(stateDir)
	switch {
	case errors.Is(err, copywork.Unauthenticated):
		err = join(ctx, stateDir, parsed, name)
	case err != nil:
	case link.Fingerprint(id.root) != parsed.Fingerprint:
		err = copywork.Errorf(copywork.Conflict, "%s holds an identity from another hub, as %s", stateDir, id.Provider).
			WithRemedy("Use another state directory, or empty this one to leave that hub.")
	case !id.rejectedByHub(ctx, parsed.Address):
		return id, false, nil
	default:
		err = join(ctx, stateDir, parsed, name)
		if err != nil && !errors.Is(err, ErrClock) {
			err = copywork.AsError(err).
				Within("the hub no longer accepts this host as " + id.Provider + ", and it cannot enroll again")
		}
	}
	if err != nil {
		return nil, false, err
	}
	id, err = Load(stateDir)
	return id, err == nil, err
}

// rejectedByHub reports whether the hub itself says that it no longer accepts the identity. A hub that is down, or a
// wrong clock, does not count as a rejection.
func (id *Identity) rejectedByHub(ctx context.Context, address string) bool {
	ctx, cancel := context.WithTimeout(ctx, callTimeout/3)
	defer cancel()
	err := withHub(ctx, address, id.TLS(), func(hub hubConn) error {
		_, err := hub.greet()
		return err
	})
	if err == nil {
		return false
	}
	// Perhaps only the certificate has expired, so ask whether the hub still accepts the key.
	_, err = id.prove(ctx, address, id.pin())
	return errors.Is(err, copywork.Unauthenticated) || keyIsDead(err)
}

// keyIsDead reports whether err says that a key has been revoked, or has gone unused for too long.
func keyIsDead(err error) bool {
	return errors.Is(err, copywork.Forbidden) || errors.Is(err, copywork.Expired)
}

func join(ctx context.Context, stateDir string, token link.JoinToken, name string) error {
	if err := copywork.CheckLabel("provider name", name); err != nil {
		return err
	}
	s, err := read(stateDir)
	if errors.Is(err, fs.ErrNotExist) {
		s = stored{Version: version}
		err = durable.MkdirAll(stateDir)
	}
	if err != nil {
		return err
	}
	j := joining{stored: s, stateDir: stateDir, token: token, name: name, pin: &pin{fingerprint: token.Fingerprint}}
	if err = j.try(ctx); keyIsDead(err) {
		// An earlier attempt enrolled this key, and that provider has since been revoked or has lapsed.
		*j.newKey() = nil
		err = j.try(ctx)
	}
	return j.pin.explain(err)
}

// joining is an enrollment under way.
type joining struct {
	stored
	stateDir string
	token    link.JoinToken
	name     string
	pin      *pin
}

// newKey returns the field that holds the key which is enrolling. An existing identity keeps its own key until the hub
// has accepted the new one.
func (s *stored) newKey() *[]byte {
	if len(s.Chain) > 0 {
		return &s.NextKey
	}
	return &s.Key
}

func (j *joining) try(ctx context.Context) error {
	key, err := j.ensureKey()
	if err != nil {
		return err
	}
	var reply *linkpb.EnrollResponse
	err = withHub(ctx, j.token.Address, j.pin.config(), func(hub hubConn) error {
		// The first hubs refuse a greeting as an invalid request.
		hello, err := hub.greet()
		if err == nil || errors.Is(err, copywork.InvalidRequest) {
			err = checkClock(hello.Time)
		}
		if err == nil {
			reply, err = hub.request(key, j.token.Secret.Reveal(), j.name)
		}
		return err
	})
	if err != nil {
		return err
	}
	crash.At("agent.certified")
	if _, err := newCredential(key, reply.GetChain()); err != nil {
		return err
	}
	if err := copywork.CheckLabel("provider name", reply.GetProvider()); err != nil {
		return err
	}
	return stored{
		Version:  version,
		Key:      *j.newKey(),
		Provider: reply.GetProvider(),
		Address:  j.token.Address,
		Root:     j.pin.found().Raw,
		Chain:    reply.GetChain(),
	}.write(j.stateDir)
}

// ensureKey returns the key to enroll. It saves a new key before the hub sees it, so that if the hub's reply is lost,
// the hub recognises the host by the same key in the next attempt.
func (j *joining) ensureKey() (*ecdsa.PrivateKey, error) {
	der := j.newKey()
	if len(*der) > 0 {
		key, err := x509.ParseECPrivateKey(*der)
		if err != nil {
			err = damaged(j.stateDir, err)
		}
		return key, err
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	if *der, err = x509.MarshalECPrivateKey(key); err != nil {
		return nil, err
	}
	return key, j.write(j.stateDir)
}
