package daemons

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"testing"
	"time"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

const certificateExpiry = "sluice_hub_tls_cert_expiry_timestamp_seconds"

func TestTheHubMeasuresItsSpoolAndItsTraffic(t *testing.T) {
	t.Parallel()
	const mib = 1 << 20
	w := startWithMetrics(t)
	w.CheckSpoolMetrics(w.hub)

	// The bundle and the upload have come in by the API, and only the upload has left by the link.
	const traffic = `sluice_hub_network_bytes_total{direction=%q,door=%q}`
	rig.AwaitSample(t, w.hub, fmt.Sprintf(traffic, "received", "api"), 3*mib, 3.5*mib)
	rig.AwaitSample(t, w.hub, fmt.Sprintf(traffic, "sent", "api"), 1, mib/2)
	rig.AwaitSample(t, w.hub, fmt.Sprintf(traffic, "sent", "link"), 2*mib, 2.5*mib)
	rig.AwaitSample(t, w.hub, fmt.Sprintf(traffic, "received", "link"), 1, mib/2)

	rig.AwaitSample(t, w.hub, "sluice_hub_spool_room_bytes", mib, math.MaxInt64)
	rig.AwaitSample(t, w.hub, "sluice_hub_spool_up", 1, 1)
	spool := filepath.Join(w.HubDir, "spool")
	testkit.Must(t, os.Rename(spool, spool+".moved"))
	rig.AwaitSample(t, w.hub, "sluice_hub_spool_up", 0, 0)
	rig.AwaitSample(t, w.hub, "sluice_hub_store_up", 1, 1)

	samples := rig.Samples(t, w.hub)
	for _, unknown := range []string{"sluice_hub_spool_room_bytes", certificateExpiry} {
		if value, served := samples[unknown]; served {
			t.Errorf("%s is served, as %v", unknown, value)
		}
	}
}

func TestTheSpoolHasNoRoomBelowItsFloor(t *testing.T) {
	t.Parallel()
	address := "127.0.0.1:" + testkit.FreePort(t)
	settings := fmt.Sprintf("metrics_listen = %q\n[limits]\nmin_free_bytes = %d\n", address, 1<<60)
	rig.Start(t, rig.Options{NoAgent: true, HubConfig: settings})
	rig.AwaitSample(t, address, "sluice_hub_spool_room_bytes", 0, 0)
}

func TestTheExpiryOfTheAPIsCertificateFollowsItsFile(t *testing.T) {
	t.Parallel()
	address := "127.0.0.1:" + testkit.FreePort(t)
	dir := testkit.TempDir(t)
	first := time.Now().Add(time.Hour)
	settings := rig.WriteCertificate(t, dir, first) + fmt.Sprintf("metrics_listen = %q", address)
	rig.Start(t, rig.Options{NoAgent: true, HubConfig: settings})
	rig.Equal(t, "the expiry", rig.Samples(t, address)[certificateExpiry], float64(first.Unix()))

	renewed := first.Add(time.Hour)
	rig.WriteCertificate(t, dir, renewed)
	rig.AwaitSample(t, address, certificateExpiry, float64(renewed.Unix()), float64(renewed.Unix()))
}
