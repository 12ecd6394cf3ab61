package hub

import (
	"cmp"
	"context"
	"net/netip"
	"strings"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"example.com/sluice/hub/internal/audit"
	"example.com/sluice/hub/internal/auth"
	"example.com/sluice/hub/internal/broker"
	"example.com/sluice/hub/internal/httpapi"
	"example.com/sluice/hub/internal/monitor"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/internal/config"
)

// reloadableKeys names the settings that a running hub can change. Each must be used only through [reloadable].
var reloadableKeys = []string{
	"cors_origins", "trusted_proxies", "max_key_ttl", "oidc",
	"limits.ticket_ttl", "limits.max_ticket_ttl", "limits.max_tickets", "limits.max_ticket_transfers",
	"limits.bundle_ttl", "limits.max_bundle_ttl",
	"limits.work_timeout", "limits.keep", "limits.receipts", "limits.max_live_receipts", "limits.max_blob_bytes",
	"limits.ephemeral_ttl", "limits.audit_retention", "limits.max_audit_records",
}

// reloadable has those settings in the form in which the hub's parts take them.
type reloadable struct {
	api    httpapi.Settings
	broker broker.Limits
	keys   auth.Policy
	audit  store.AuditRetention
}

// reloadable needs a config that has been prepared.
func (c Config) reloadable() (*reloadable, error) {
	proxies, proxiesErr := parseNetworks(c.TrustedProxies)
	rules, rulesErr := c.loginRules()
	return &reloadable{
		api:    httpapi.Settings{CORSOrigins: c.CORSOrigins, TrustedProxies: proxies, Login: rules},
		broker: c.Limits.forBroker(),
		keys:   auth.Policy{MaxTTL: time.Duration(c.MaxKeyTTL), Quota: int64(c.Limits.QuotaBytes)},
		audit:  c.auditRetention(),
	}, cmp.Or(proxiesErr, rulesErr)
}

func parseNetworks(texts []string) (networks []netip.Prefix, err error) {
	for _, text := range texts {
		text = strings.TrimSpace(text)
		network, err := netip.ParsePrefix(text)
		if address, addressErr := netip.ParseAddr(text); addressErr == nil {
			network, err = address.Prefix(address.BitLen())
		}
		if err != nil {
			return nil, config.Invalid("trusted_proxies", "%q is not an IP address, or a network such as 10.0.0.0/8", text)
		}
		networks = append(networks, network)
	}
	return networks, nil
}

// liveSettings holds the reloadable settings that are in force.
type liveSettings struct {
	// running is the prepared config that they come from. Only keepReloading uses it.
	running Config
	current atomic.Pointer[reloadable]
}

func newLiveSettings(cfg Config) (*liveSettings, error) {
	s := &liveSettings{running: cfg}
	current, err := cfg.reloadable()
	s.current.Store(current)
	return s, err
}

func (s *liveSettings) api() httpapi.Settings       { return s.current.Load().api }
func (s *liveSettings) broker() broker.Limits       { return s.current.Load().broker }
func (s *liveSettings) keys() auth.Policy           { return s.current.Load().keys }
func (s *liveSettings) audit() store.AuditRetention { return s.current.Load().audit }

// keepReloading applies each config that arrives, until ctx ends or configs is closed.
func (s *liveSettings) keepReloading(ctx context.Context, configs <-chan Config, log *zap.Logger, m *monitor.Monitor) {
	for {
		select {
		case <-ctx.Done():
			return
		case next, open := <-configs:
			if !open {
				return
			}
			changes, err := s.reload(next)
			if err != nil {
				log.Error("cannot reload the config; keeping the old one", zap.Error(err))
				continue
			}
			if len(changes.Reloaded) > 0 {
				m.Record(audit.New(ctx, audit.EventSettingsChanged, zap.Strings("settings", changes.Reloaded)))
			}
			if len(changes.NeedRestart) > 0 {
				log.Warn("some changed settings need a restart", zap.Strings("settings", changes.NeedRestart))
			}
			log.Info("reloaded the config", zap.Strings("changed", changes.Reloaded))
		}
	}
}

func (s *liveSettings) reload(next Config) (config.Changes, error) {
	next, err := next.prepare()
	if err != nil {
		return config.Changes{}, err
	}
	merged, changes := config.Reload(s.running, next, reloadableKeys...)
	current, err := merged.reloadable()
	if err != nil {
		return changes, err
	}
	s.running = merged
	s.current.Store(current)
	return changes, nil
}
