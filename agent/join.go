package agent

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"go.uber.org/zap"

	"example.com/sluice/copywork"
	"example.com/sluice/enroll"
	"example.com/sluice/internal/backoff"
	"example.com/sluice/internal/config"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/transient"
)

func (c Config) checkEnrollment() error {
	if c.TokenFile != "" && !filepath.IsAbs(c.TokenFile) {
		// The value is not quoted, since it may well be the token itself.
		return config.Invalid("token_file", "the absolute path of a file that holds the token is needed")
	}
	if c.Reenroll && c.TokenFile == "" {
		return config.Invalid("reenroll", "it needs token_file")
	}
	if err := copywork.CheckLabel("provider name", c.Name); c.Name != "" && err != nil {
		return config.Invalid("name", "%v", err)
	}
	return nil
}

// credentials returns the host's identity, or else the token with which to enroll. A host that has enrolled does not
// read its token here, so the token may be used up or deleted.
func (c Config) credentials() (_ *enroll.Identity, token string, _ error) {
	identity, err := enroll.Load(c.StateDir)
	if c.TokenFile == "" || !errors.Is(err, copywork.Unauthenticated) {
		return identity, "", err
	}
	token, err = config.ReadFile(c.TokenFile)
	if transient.Is(err) {
		return nil, "", copywork.AsError(err).Within("cannot read the join token")
	}
	if err != nil {
		return nil, "", copywork.Errorf(copywork.InvalidRequest,
			"this host has not enrolled, and cannot read its join token: %v", err).
			WithRemedy("Put a token from `sluice token create` there, or correct token_file in the config file.")
	}
	if _, err := link.ParseJoinToken(token); err != nil {
		return nil, "", copywork.AsError(err).Within(c.TokenFile)
	}
	return nil, token, nil
}

// redirect points an identity at the hub's address in the config, if there is one.
func (c Config) redirect(identity *enroll.Identity) {
	identity.Address = cmp.Or(c.Hub, identity.Address)
}

// join enrolls the host. It retries after any failure that may pass, such as a hub that is not up yet or a clock that
// is not set yet, and calls waiting before each retry. If ctx ends first, it returns neither an identity nor an error.
func (a *agent) join(ctx context.Context, token string, waiting func()) (*enroll.Identity, error) {
	name, token, err := a.cfg.enrollmentInputs(token)
	if err != nil {
		return nil, err
	}
	var lastWarning time.Time
	delays := backoff.Backoff{Min: 20 * time.Millisecond, Max: 15 * time.Second}
	for {
		identity, _, err := enroll.Join(ctx, a.cfg.StateDir, token, name)
		switch {
		case err == nil:
			a.log.Info("enrolled", zap.String("provider", identity.Provider))
			return identity, nil
		case ctx.Err() != nil:
			return nil, nil //nolint:nilerr // being stopped is not a failure
		case !isTransientJoinError(err):
			return nil, err
		case time.Since(lastWarning) > time.Minute:
			lastWarning = time.Now()
			a.log.Warn("cannot enroll yet; retrying", zap.Error(copywork.AsError(err)))
		}
		a.health.down(err)
		waiting()
		_ = delays.Wait(ctx) // if ctx has ended, so does the next attempt
	}
}

// enrollmentInputs returns the name to ask for, and the token with the configured address of the hub, if there is one.
func (c Config) enrollmentInputs(token string) (name, _ string, _ error) {
	parsed, err := link.ParseJoinToken(token)
	name = c.Name
	if err == nil && name == "" {
		name, err = os.Hostname()
	}
	parsed.Address = cmp.Or(c.Hub, parsed.Address)
	return name, parsed.Reveal(), err
}

func isTransientJoinError(err error) bool {
	code := copywork.AsError(err).Code
	return code.Retryable() || code == copywork.Internal || transient.Is(err) || errors.Is(err, enroll.ErrClock)
}
