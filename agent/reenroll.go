package agent

import (
	"context"
	"errors"
	"time"

	"go.uber.org/zap"

	"example.com/sluice/copywork"
	"example.com/sluice/enroll"
	"example.com/sluice/internal/config"
)

// errReenrolled ends a run whose identity has been replaced. Run then starts anew.
var errReenrolled = errors.New("the host has enrolled again")

// reenroll enrolls the host again if the config allows that and the hub no longer knows the host's key. It reports
// whether the host has a new identity. The hub answers a revoked host with another code, so that host does not try.
func (a *agent) reenroll(ctx context.Context) bool {
	const pause = 15 * time.Second
	whyOffline := a.status().Error
	isUnknown := whyOffline != nil && whyOffline.Code == copywork.Unauthenticated
	if !a.cfg.Reenroll || !isUnknown || time.Now().Before(a.reenrollAfter) {
		return false
	}
	a.reenrollAfter = time.Now().Add(pause)
	changed, err := a.cfg.joinAgain(ctx)
	if err != nil {
		a.log.Warn("cannot enroll again", zap.Error(err), zap.String("remedy", copywork.AsError(err).Remedy))
	}
	if changed {
		a.log.Info("enrolled again")
	}
	return changed
}

func (c Config) joinAgain(ctx context.Context) (changed bool, err error) {
	token, err := config.ReadFile(c.TokenFile)
	if err != nil {
		return false, err
	}
	name, token, err := c.enrollmentInputs(token)
	if err != nil {
		return false, err
	}
	_, changed, err = enroll.Join(ctx, c.StateDir, token, name)
	return changed, err
}
