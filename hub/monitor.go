package hub

import (
	"context"
	"math"

	"example.com/sluice/hub/internal/auth"
	"example.com/sluice/hub/internal/broker"
	"example.com/sluice/hub/internal/ca"
	"example.com/sluice/hub/internal/monitor"
	"example.com/sluice/hub/internal/spool"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/internal/wire"
)

// watch adds the gauges that are read from the hub's parts.
func (c Config) watch(parts broker.Parts, apiCertificate ca.Source, version string) {
	m := parts.Monitor
	m.Introduce(version, c.StateDir)
	m.WatchFleet(func(ctx context.Context) ([]wire.Provider, error) {
		return parts.Fleet.Providers(ctx, auth.Operator, wire.ProviderFilter{}, "", math.MaxInt)
	})
	m.WatchHealth("store_up", "Whether the store answers.", parts.Store.Ping)
	watchSpool(m, parts.Spool, parts.Store)
	if c.TLSCert != "" {
		watchCertificateExpiry(m, apiCertificate)
	}
}

func watchSpool(m *monitor.Monitor, blobs spool.Spool, db *store.Store) {
	m.WatchHealth("spool_up", "Whether the spool answers.", blobs.Ping)
	m.WatchValue("spool_used_bytes", "Bytes of all blobs in the spool.", blobs.Used)
	m.WatchValue("in_flight_bytes", "Bytes in the spool that belong to works which have not ended.",
		func(ctx context.Context) (int64, error) { return blobs.InFlight(ctx, db) })
	if directory, ok := blobs.(*spool.Directory); ok {
		m.WatchValue("spool_room_bytes", "Free bytes of the spool's filesystem above min_free_bytes.", directory.Room)
	}
}

// watchCertificateExpiry asks for the certificate as a handshake does, so the gauge follows a renewed file even on a
// hub that no client calls.
func watchCertificateExpiry(m *monitor.Monitor, source ca.Source) {
	m.WatchValue("tls_cert_expiry_timestamp_seconds", "When the certificate in tls_cert expires.",
		func(context.Context) (int64, error) {
			certificate, err := source(nil)
			if err != nil {
				return 0, err
			}
			return certificate.Leaf.NotAfter.Unix(), nil
		})
}
