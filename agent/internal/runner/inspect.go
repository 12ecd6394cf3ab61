package runner

import (
	"context"
	"encoding/json"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/live"
	"example.com/sluice/internal/wire"
)

// sendDescription describes the sandbox itself.
func sendDescription(_ context.Context, r *run, task LiveTask) error {
	sandbox := r.sandbox
	description := wire.SandboxDetails{
		Sandbox: wire.Sandbox{
			Source:      sandbox.Source,
			Incarnation: sandbox.Incarnation,
			State:       wire.SandboxState(sandbox.State),
		},
		Workdir: sandbox.Workdir(),
	}
	if sandbox.NoOwner == nil {
		description.User = &sandbox.Owner
	}
	for _, mount := range sandbox.Mounts {
		if mount.Dir != nil {
			description.Mounts = append(description.Mounts, mount.Path)
		}
	}
	task.Output.Begin(live.Head{Shape: copywork.Shape{Format: copywork.FormatLines}})
	return json.NewEncoder(task.Output).Encode(description)
}
