//go:build cluster

package store

import (
	"maps"
	"slices"
	"testing"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/testkit/servers"
)

func TestRevocationsAreFoundHoweverTheRecordIsSpelled(t *testing.T) {
	ctx := t.Context()
	server := servers.StartPostgres(t)
	s, err := OpenPostgres(ctx, servers.PostgresURL(server.Address, servers.NewDatabase(t, server.Address)))
	testkit.Must(t, err)
	t.Cleanup(func() { _ = s.Close() })
	testkit.Must(t, s.Join(ctx))

	fields := map[string]string{
		"revoked-compact": `"revoked":"2030-01-01T00:00:00Z"`,
		"revoked-escaped": `"\u0072evoked":"2030-01-01T00:00:00Z"`,
		"revoked-spaced":  `"revoked" : "2030-01-01T00:00:00Z"`,
		"live-absent":     `"other":1`,
		"live-nested":     `"other":{"revoked":"2030-01-01T00:00:00Z"}`,
		"live-zero-time":  `"revoked":"0001-01-01T00:00:00Z"`,
	}
	for id, field := range fields {
		record := `{"id":"` + id + `","public_key":"` + id + `",` + field + `}`
		testkit.Must(t, s.change(ctx, `INSERT INTO keys (id, record) VALUES (?, ?)`, id, record))
		testkit.Must(t, s.change(ctx, `INSERT INTO providers (id, public_key, record) VALUES (?, ?, ?)`, id, id, record))
	}
	asked := append(slices.Collect(maps.Keys(fields)), "unknown")
	revoked := []string{"revoked-compact", "revoked-escaped", "revoked-spaced"}

	keys, err := s.Peers().Keys(ctx, asked)
	var got []string
	for _, key := range keys {
		if !key.Revoked.IsZero() {
			got = append(got, key.ID)
		}
	}
	slices.Sort(got)
	if err != nil || !slices.Equal(got, revoked) {
		t.Errorf("the revoked API keys are %q (%v), want %q", got, err, revoked)
	}
	got, err = s.Peers().DistrustedKeys(ctx, asked)
	slices.Sort(got)
	if want := append(revoked, "unknown"); err != nil || !slices.Equal(got, want) {
		t.Errorf("the distrusted public keys are %q (%v), want %q", got, err, want)
	}
}
