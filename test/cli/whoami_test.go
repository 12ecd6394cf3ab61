package cli

import (
	"net/http"
	"strings"
	"testing"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/test/internal/rig"
)

func TestWhoamiDescribesTheCallersOwnKey(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{NoAgent: true})
	created := r.Sluice("key", "create", "--json", "--allow=write,exec", "--sandbox=job-*", "--name=ci", "--ttl=1h")
	key := rig.Decode[client.Key](t, created.OK().Stdout)

	got := rig.Decode[client.Key](t, r.SluiceAs(key.Secret, "whoami", "--json").OK().Stdout)
	rig.Equal(t, "the id", got.ID, key.ID)
	rig.Equal(t, "the secret", got.Secret, "")
	rig.Equal(t, "the expiry", got.ExpiresAt.Unix(), key.ExpiresAt.Unix())
	text := strings.Join(strings.Fields(r.SluiceAs(key.Secret, "whoami").OK().Stdout), " ")
	if !strings.HasPrefix(text, "id "+key.ID+" name ci allow write,exec sandbox job-* created ") {
		t.Errorf("whoami printed %q", text)
	}

	r.Sluice("key", "revoke", key.ID).OK()
	r.SluiceAs(key.Secret, "whoami").Fails(1, copywork.Unauthenticated, "revoked")
}

func TestWhoamiSaysThatAnOlderHubLacksIt(t *testing.T) {
	t.Parallel()
	env := rig.MockHub(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/problem+json")
		w.WriteHeader(http.StatusNotFound)
		_, _ = w.Write([]byte(`{"status":404,"code":"not_found","detail":"the API has no such route"}`))
	}))
	rig.Run(t, rig.Program(t, "sluice", env, "whoami")).Fails(1, copywork.Unsupported, "Upgrade the hub")
}
