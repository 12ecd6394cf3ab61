package auth

import (
	"context"
	"errors"
	"path/filepath"
	"testing"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/cluster"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/internal/config"
	"example.com/sluice/internal/secret"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/wire"
)

// fixture is a set of keys in a real store, with a clock that the test moves.
type fixture struct {
	*Keys
	t      *testing.T
	clock  time.Time
	policy Policy
}

func newFixture(t *testing.T) *fixture {
	db, err := store.Open(t.Context(), filepath.Join(t.TempDir(), "hub.db"))
	testkit.Must(t, err)
	t.Cleanup(func() { _ = db.Close() })
	f := &fixture{t: t, clock: time.Now().UTC()}
	f.Keys = New(db, cluster.Single(), func() time.Time { return f.clock }, func() Policy { return f.policy })
	return f
}

func (f *fixture) create(maker Key, req wire.KeyRequest) wire.Key {
	f.t.Helper()
	key, err := f.Create(f.t.Context(), maker, req, "")
	testkit.Must(f.t, err)
	return key
}

func (f *fixture) signIn(key wire.Key) Grant {
	f.t.Helper()
	grant, err := f.Authenticate(f.t.Context(), secret.Token(key.Secret))
	testkit.Must(f.t, err)
	f.t.Cleanup(grant.End)
	return grant
}

var (
	reader = wire.KeyRequest{Allow: []wire.Permission{wire.Read}}
	admin  = []wire.Permission{wire.Admin}
)

func TestOnlyTheRightSecretOfALiveKeyAuthenticates(t *testing.T) {
	f := newFixture(t)
	live := f.create(Operator, reader)
	revoked := f.create(Operator, reader)
	expired := f.create(Operator, wire.KeyRequest{Allow: admin, TTL: config.Duration(time.Hour)})
	_, err := f.Revoke(t.Context(), Operator, revoked.ID, false)
	testkit.Must(t, err)
	f.clock = f.clock.Add(time.Hour)

	if got := f.signIn(live).Key.ID; got != live.ID {
		t.Errorf("the secret of %s authenticates as %s", live.ID, got)
	}
	for name, c := range map[string]struct {
		token secret.Token
		want  *copywork.Error
	}{
		"no secret":        {"", errNoKey},
		"an unknown id":    {secret.Mint(secret.Key, secret.NewID()), errBadKey},
		"a guessed secret": {secret.Mint(secret.Key, live.ID), errBadKey},
		"a revoked key":    {secret.Token(revoked.Secret), errRevoked},
		"an expired key":   {secret.Token(expired.Secret), errExpired},
	} {
		if _, err := f.Authenticate(t.Context(), c.token); err == nil || err.Error() != c.want.Error() {
			t.Errorf("%s gives %v, want %v", name, err, c.want)
		}
	}
}

func TestRevokingAKeyEndsOnlyItsOwnRequests(t *testing.T) {
	f := newFixture(t)
	key := f.create(Operator, reader)
	own := f.signIn(key)
	other := f.signIn(f.create(Operator, reader))
	_, err := f.Revoke(t.Context(), Operator, key.ID, false)
	testkit.Must(t, err)
	if cause := context.Cause(own.Context); !errors.Is(cause, copywork.Unauthenticated) {
		t.Errorf("the revoked key's request has the cause %v", cause)
	}
	if err := other.Context.Err(); err != nil {
		t.Errorf("another key's request has ended: %v", err)
	}
}

func TestANewKeyReachesNoFurtherThanItsMaker(t *testing.T) {
	f := newFixture(t)
	limited := wire.KeyRequest{Allow: admin, Sandbox: "job-*", TTL: config.Duration(time.Hour)}
	maker := f.signIn(f.create(Operator, limited)).Key

	for _, glob := range []string{"", "*", "other-*"} {
		_, err := f.Create(t.Context(), maker, wire.KeyRequest{Allow: admin, Sandbox: glob}, "")
		if !errors.Is(err, copywork.Forbidden) {
			t.Errorf("making a key for %q gives %v", glob, err)
		}
	}
	limited.TTL = config.Duration(24 * time.Hour)
	if child := f.create(maker, limited); !child.ExpiresAt.Equal(maker.Expires) {
		t.Errorf("the new key expires at %s, and its maker at %s", child.ExpiresAt, maker.Expires)
	}
}

func TestAGlobLimitsBothTheNameAndTheProvider(t *testing.T) {
	for _, c := range []struct {
		glob, sandbox, provider string
		want                    bool
	}{
		{"", "any", "host", true},
		{"job-*", "job-7", "host", true},
		{"job-*", "ci-7", "host", false},
		{"job-*@eu-?", "job-7", "eu-1", true},
		{"job-*@eu-?", "job-7", "us-1", false},
	} {
		key := Key{store.Key{Sandbox: c.glob}}
		if got := key.Sandboxes().Match(c.sandbox, store.Provider{Name: c.provider}); got != c.want {
			t.Errorf("%q sees %s@%s: %t, want %t", c.glob, c.sandbox, c.provider, got, c.want)
		}
	}
	for _, glob := range []string{"[", "@host", "job@", "a b", "a/b", "a@b@c"} {
		if err := checkGlob(glob); !errors.Is(err, copywork.InvalidRequest) {
			t.Errorf("the glob %q gives %v", glob, err)
		}
	}
}
