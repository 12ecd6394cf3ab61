package runner

import (
	"example.com/sluice/agent/internal/source"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/tree"
)

// Settings is the part of the agent's config that may change while it runs. A run keeps those with which it began.
type Settings struct {
	Sources *source.Set
	Limits  tree.Limits
	Live    LiveLimits
	Policy  blob.Policy
	// MaxOutput bounds each stream of a command.
	MaxOutput int64
}

// Configure sets the settings of all later runs. The caller must not change them afterwards.
func (r *Runner) Configure(settings *Settings) { r.settings.Store(settings) }

// Settings returns what Configure was last given.
func (r *Runner) Settings() *Settings { return r.settings.Load() }
