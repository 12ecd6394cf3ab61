package agent

import (
	"context"
	"math"
	"slices"
	"time"

	"go.uber.org/zap"

	"example.com/sluice/agent/internal/runner"
	"example.com/sluice/agent/internal/source"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/config"
)

// reloadable lists the settings that a running agent can change. The others are part of its identity, of its hello, or
// of a budget that was shared out when it started.
var reloadable = []string{
	"source",
	"limits",
	"max_output_bytes",
	"no_progress",
	"live.max_scan_bytes",
	"live.max_watches",
	"live.search_timeout",
	"live.max_search_matches",
	"live.max_search_line_bytes",
	"live.max_search_bytes",
}

// settings returns the reloadable part of a config, as the runner takes it.
func (c Config) settings(sources *source.Set) *runner.Settings {
	return &runner.Settings{
		Sources: sources,
		Limits:  c.Limits,
		Live:    c.Live.forRunner(),
		// An agent waits for its hub as long as the work lasts.
		Policy:    blob.Policy{Stall: time.Duration(c.NoProgress), Outage: math.MaxInt64},
		MaxOutput: int64(c.MaxOutputBytes),
	}
}

// sources returns the sources that the agent serves now.
func (a *agent) sources() *source.Set { return a.runner.Settings().Sources }

// takeReloads applies each config that arrives, until ctx ends.
func (a *agent) takeReloads(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case next, open := <-a.opts.Reload:
			if !open {
				return
			}
			if err := a.reload(next); err != nil {
				a.log.Error("cannot reload the config; keeping the old one", zap.Error(err))
			}
		}
	}
}

// reload applies all the reloadable settings of next, or none. Work that is running keeps the settings that it has.
func (a *agent) reload(next Config) error {
	next, err := next.checked()
	if err != nil {
		return err
	}
	merged, changes := config.Reload(*a.current.Load(), next, reloadable...)
	sources := a.sources()
	sourcesChanged := slices.Contains(changes.Reloaded, "source")
	if sourcesChanged {
		// The new sources must stay clear of the state directory that is in use, even if next names another.
		if sources, err = merged.reopenSources(sources); err != nil {
			return err
		}
	}
	a.current.Store(&merged)
	a.runner.Configure(merged.settings(sources))
	a.runner.Cache.SetLimits(merged.Limits)
	if sourcesChanged {
		a.names.noteNewSources()
	}
	a.log.Info("reloaded the config", zap.Strings("changed", changes.Reloaded))
	if len(changes.NeedRestart) > 0 {
		a.log.Warn("some changed settings need a restart", zap.Strings("settings", changes.NeedRestart))
	}
	return nil
}
