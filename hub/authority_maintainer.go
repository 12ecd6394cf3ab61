package hub

import (
	"context"
	"time"

	"go.uber.org/zap"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/ca"
	"example.com/sluice/hub/internal/monitor"
	"example.com/sluice/internal/link"
)

// caMaintainer rotates a running hub's intermediate when it is due, and reloads it when it changes on disk.
type caMaintainer struct {
	*ca.CA
	dir string
	log *zap.Logger

	warned map[string]time.Time
}

// keepAuthority opens the CA. If the intermediate became due while the hub was stopped, it is rotated first.
func (c Config) keepAuthority(log *zap.Logger) (k *caMaintainer, err error) {
	k = &caMaintainer{dir: c.path(caDir), log: log, warned: map[string]time.Time{}}
	k.rotateIfDue()
	k.CA, err = c.openAuthority()
	return k, err
}

// run rotates and reloads the intermediate until ctx ends. It also picks up a rotation that an operator has made.
func (k *caMaintainer) run(ctx context.Context) error {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		}
		k.rotateIfDue()
		if changed, err := k.Reload(); err != nil {
			k.warnHourly("cannot use the intermediate CA on disk; keeping the one in memory", err)
		} else if changed {
			k.log.Info("signing with a new intermediate CA", zap.String("fingerprint", link.Fingerprint(k.Intermediate())),
				zap.Time("expires", k.Intermediate().NotAfter))
		}
	}
}

func (k *caMaintainer) rotateIfDue() {
	root, intermediate, err := ca.Read(k.dir)
	switch {
	case err != nil || time.Now().Before(ca.Due(intermediate)):
		return // Reload reports any error.
	case !intermediate.NotAfter.Before(root.NotAfter):
		err = copywork.Errorf(copywork.Expired, "the root expires with it").
			WithRemedy("Make a new hub, and enroll the hosts there.")
	default:
		err = ca.Rotate(k.dir, "", ca.Life(intermediate))
	}
	if err != nil {
		k.warnHourly("the intermediate CA must be rotated before "+intermediate.NotAfter.Format(time.RFC3339), err)
	}
}

func (k *caMaintainer) watch(m *monitor.Monitor) {
	const name, help = "ca_expiry_timestamp_seconds", "When a certificate of the hub's own CA expires."
	m.Gauge(
		name,
		help,
		map[string]string{"certificate": "root"},
		func() float64 { return float64(k.Root().NotAfter.Unix()) },
	)
	m.Gauge(
		name,
		help,
		map[string]string{"certificate": "intermediate"},
		func() float64 { return float64(k.Intermediate().NotAfter.Unix()) },
	)
}

// warnHourly logs a warning, unless the same message was logged in the last hour.
func (k *caMaintainer) warnHourly(message string, why error) {
	if time.Since(k.warned[message]) > time.Hour {
		k.warned[message] = time.Now()
		k.log.Warn(message, zap.Error(why), zap.String("remedy", copywork.AsError(why).Remedy))
	}
}
