package daemon

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"go.uber.org/zap"

	"example.com/sluice/cmd/internal/cli"
)

// hangups keeps a SIGHUP that arrives while the daemon is starting, or is busy with an earlier one.
var hangups = make(chan os.Signal, 1)

// CatchHangup keeps SIGHUP from stopping the daemon. Call it before any slow step of the start, and then call [Reloads].
func CatchHangup() {
	cli.SurviveHangup()
	signal.Notify(hangups, syscall.SIGHUP)
}

// Reloads calls load for each SIGHUP until ctx ends, and sends the config on the returned channel. If load fails,
// Reloads logs the reason and sends nothing, so the daemon keeps the config that it has.
func Reloads[Config any](ctx context.Context, log *zap.Logger, load func() (Config, error)) <-chan Config {
	configs := make(chan Config)
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-hangups:
			}
			cfg, err := load()
			if err != nil {
				log.Error("cannot reload the config; keeping the old one", zap.Error(err))
				continue
			}
			select {
			case <-ctx.Done():
			case configs <- cfg:
			}
		}
	}()
	return configs
}
