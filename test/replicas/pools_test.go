//go:build cluster

package replicas

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/testkit/servers"
	"example.com/sluice/test/internal/rig"
)

// poolsWorkAcrossReplicas has one host on each of the first two replicas, and its operator on the third.
func (w backends) poolsWorkAcrossReplicas(t *testing.T) {
	s := start(t, w.engines(), "")
	operator := s.on(2)
	run := func(statement string) { servers.Exec(t, w.postgres.Address, s.Database, statement) }

	// A replica that knows the tables before pools would drop the pool from a provider's record.
	run(`INSERT INTO replicas VALUES ('old', now() + interval '1 hour', 3)`)
	s.Sluice("token", "create", "--pool", "ci").Fails(1, copywork.Unsupported, "too old for pools")
	s.Sluice("provider", "set", "host", "--pool", "ci").Fails(1, copywork.Unsupported, "too old for pools")
	run(`DELETE FROM replicas WHERE id = 'old'`)

	_, err := operator.SetProviderPool(t.Context(), "host", "ci")
	testkit.Must(t, err)
	s.Cluster.Link.Prefer(1)
	second := s.EnrollWith("second", s.Token("--pool", "ci"))
	second.Start()
	isOn := func(sandbox, host string) {
		t.Helper()
		for replica := range s.Replicas {
			details, err := s.on(replica).Sandbox(t.Context(), sandbox)
			testkit.Must(t, err)
			rig.Equal(t, "the host of "+sandbox, details.Provider, host)
		}
	}
	second.Sandbox("new")
	isOn("new", "second")
	isOn("box@ci", "host")

	second.Sandbox("box")
	testkit.Eventually(t, "the name is ambiguous", func() bool {
		_, err := operator.Sandbox(t.Context(), "box")
		return errors.Is(err, copywork.SandboxAmbiguous)
	})
	testkit.Must(t, os.RemoveAll(filepath.Join(s.Agent.Sandboxes, "box")))
	isOn("box", "second")

	// A watch through the first replica ends when its host leaves the pool by way of the third.
	config := s.Config
	config.URL = s.Replicas[0].URL
	config.Key = s.Sluice("key", "create", "--allow", "read", "--sandbox", "*@ci").OK().Line()
	watcher := s.Client(config)
	ended := make(chan error, 1)
	go func() {
		leave := func(copywork.Event) error {
			_, err := operator.SetProviderPool(t.Context(), "second", "")
			return err
		}
		ended <- watcher.Watch(t.Context(), client.Remote{Sandbox: "new", Path: "/"}, client.WatchOptions{}, leave)
	}()
	testkit.Eventually(t, "the watch has ended", func() bool { return len(ended) > 0 })
	if err := <-ended; !errors.Is(err, copywork.Forbidden) {
		t.Errorf("the watch has ended with %v", err)
	}
}
