//go:build cluster

package replicas

import (
	"errors"
	"testing"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/testkit/servers"
	"example.com/sluice/test/internal/rig"
)

func (w backends) bundlesWorkAcrossReplicas(t *testing.T) {
	s := start(t, w.engines(), "")
	content := testkit.NoiseString(1, 3*mib)
	testkit.WriteFile(t, s.Path("file"), content)
	run := func(statement string) { servers.Exec(t, w.postgres.Address, s.Database, statement) }

	// A replica that knows the tables before bundles would offer a placement without its bytes.
	run(`INSERT INTO replicas VALUES ('old', now() + interval '1 hour', 4)`)
	s.Sluice("bundle", "create", "file").Fails(1, copywork.Unsupported, "too old for bundles")
	run(`DELETE FROM replicas WHERE id = 'old'`)

	// Of several creations with one name, on different replicas, one wins.
	var creations []func() error
	for replica := range s.Replicas {
		c := s.on(replica)
		creations = append(creations, begin(func() error {
			_, err := c.CreateBundle(t.Context(), s.Path("file"), client.BundleOptions{Name: "data"})
			return err
		}))
	}
	winners := 0
	for _, result := range creations {
		if err := result(); err == nil {
			winners++
		} else if !errors.Is(err, copywork.NameTaken) {
			t.Error(err)
		}
	}
	rig.Equal(t, "the creations that succeeded", winners, 1)

	_, err := s.on(1).PlaceBundle(t.Context(), "data", []client.Remote{inBox("a"), inBox("b")}, client.PlaceOptions{})
	testkit.Must(t, err)
	_, err = s.on(2).CopyBetween(t.Context(), inBox("a"), inBox("c"), client.Options{})
	testkit.Must(t, err)
	_, err = s.on(2).PlaceBundle(t.Context(), "data", []client.Remote{inBox("d")}, client.PlaceOptions{Detach: true})
	testkit.Must(t, err)
	_, err = s.on(0).RemoveBundle(t.Context(), "data")
	testkit.Must(t, err)
	testkit.Eventually(t, "every blob is dropped", func() bool {
		return w.rows(s, `SELECT FROM work WHERE spooled = 1 OR open = 1`) == 0
	})
	for _, name := range []string{"a", "b", "c", "d"} {
		s.has(name, content)
	}
	rig.Equal(t, "the rows left", w.rows(s, `SELECT id FROM bundles UNION SELECT id FROM placements`), 0)
}
