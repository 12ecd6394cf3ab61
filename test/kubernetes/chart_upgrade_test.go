//go:build kubernetes

package kubernetes

import (
	"context"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"example.com/sluice/client"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// upgradeWhileCopying runs a script that must replace every pod of the namespace. Files go into the sandbox's /outputs
// and come back from before the script until the old pods are gone, and none of those copies may fail.
func (r release) upgradeWhileCopying(sandbox, script string) {
	t := r.t
	c := r.client()
	stop := make(chan struct{})
	var trips atomic.Int64
	copiers, ctx := errgroup.WithContext(t.Context())
	// The hub keeps a small copy in its store, and a large one in its spool.
	for _, size := range []int{1 << 10, 1 << 20} {
		local := testkit.TempDir(t)
		remote := client.Remote{Sandbox: sandbox, Path: fmt.Sprint("/outputs/upgrade-", size)}
		copiers.Go(func() error {
			// The pace leaves the processors to the cluster.
			for pace := time.Tick(100 * time.Millisecond); ; trips.Add(1) {
				select {
				case <-stop:
					return nil
				case <-pace:
				}
				if err := roundTrip(ctx, c, local, remote, testkit.NoiseString(byte(trips.Load()), size)); err != nil {
					return err
				}
			}
		})
	}
	awaitTrips := func() {
		goal := trips.Load() + 4
		testkit.Eventually(t, "copies go through", func() bool { return trips.Load() >= goal || ctx.Err() != nil })
	}
	images := func() []string {
		return slices.Concat(
			r.podFields("hub", ".spec.containers[0].image"),
			r.podFields("agent", ".spec.containers[0].image"),
		)
	}

	awaitTrips()
	r.sh(script)
	r.sh("kubectl rollout status --namespace sluice deployments,daemonsets")
	want := []string{"localhost/sluice-hub:1.5.0", "localhost/sluice-agent:1.5.0"}
	testkit.Eventually(t, "the old pods are gone", func() bool { return slices.Equal(slices.Compact(images()), want) })
	awaitTrips()
	close(stop)
	testkit.Must(t, copiers.Wait())
	t.Logf("%d files went in and came back", trips.Load())
	r.checkNoRestarts()
}

func roundTrip(ctx context.Context, c *client.Client, local string, remote client.Remote, content string) error {
	if err := os.WriteFile(local+"/sent", []byte(content), 0o644); err != nil {
		return err
	}
	if _, err := c.CopyIn(ctx, []string{local + "/sent"}, remote, client.Options{}); err != nil {
		return fmt.Errorf("the copy to %s: %w", remote.Path, err)
	}
	if _, err := c.CopyOut(ctx, remote, local+"/back", client.Options{}); err != nil {
		return fmt.Errorf("the copy from %s: %w", remote.Path, err)
	}
	back, err := os.ReadFile(local + "/back")
	if err == nil && string(back) != content {
		return fmt.Errorf("%s came back changed", remote.Path)
	}
	return err
}

// checkNoRestarts checks that each pod came up at its first try.
func (r release) checkNoRestarts() {
	r.t.Helper()
	for _, part := range []string{"hub", "agent"} {
		for _, count := range r.podFields(part, ".status.containerStatuses[0].restartCount") {
			rig.Equal(r.t, "the restarts of a pod of the "+part, count, "0")
		}
	}
}
