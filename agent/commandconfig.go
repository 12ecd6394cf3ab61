package agent

import (
	"cmp"

	"example.com/sluice/agent/internal/process"
	"example.com/sluice/internal/config"
)

// CommandLimits is the [commands] table of agent.toml. The comment on each field gives its default.
type CommandLimits struct {
	// MaxRunning bounds the commands that run at once on the host: 768, or Slots if that is more.
	MaxRunning int `toml:"max_running"`
	// MaxRunningPerSandbox bounds those of one sandbox: 64, or Slots if that is more, and at most three quarters of
	// MaxRunning.
	MaxRunningPerSandbox int `toml:"max_running_per_sandbox"`
	// BufferBytes is how much of its latest output an interactive or background command keeps: 1 MiB.
	BufferBytes Size `toml:"buffer_bytes"`
	// TotalBufferBytes bounds the buffers of all such commands, beyond the 64 KiB that each always has: 256 MiB. One
	// sandbox gets a quarter.
	TotalBufferBytes Size `toml:"total_buffer_bytes"`
}

// maxBufferBytes keeps a buffer small enough to be saved in the queue when the agent stops.
const maxBufferBytes = 64 << 20

func (l CommandLimits) withDefaults(slots int) (CommandLimits, error) {
	if min(l.MaxRunning, l.MaxRunningPerSandbox) < 0 || l.TotalBufferBytes < 0 {
		return l, config.Invalid("commands", "a limit cannot be negative")
	}
	l.MaxRunning = cmp.Or(l.MaxRunning, max(768, slots))
	l.BufferBytes = cmp.Or(l.BufferBytes, 1<<20)
	l.TotalBufferBytes = cmp.Or(l.TotalBufferBytes, 256<<20)
	if l.BufferBytes < process.MinBufferBytes || l.BufferBytes > maxBufferBytes {
		return l, config.Invalid("commands.buffer_bytes", "it must be from 64KiB to 64MiB")
	}
	return l, nil
}

// perSandbox returns MaxRunningPerSandbox or its default, which depends on what the limit on open files has left of
// MaxRunning.
func (l CommandLimits) perSandbox(slots int) int {
	return cmp.Or(l.MaxRunningPerSandbox, min(max(64, slots), l.MaxRunning-l.MaxRunning/4))
}

func (l CommandLimits) forTable(slots int) process.Limits {
	const spare = 16 // lets several callers attach, however low the limits on commands are
	return process.Limits{
		BufferBytes:        int64(l.BufferBytes),
		TotalBufferBytes:   int64(l.TotalBufferBytes),
		Attachments:        2*l.MaxRunning + 4*spare,
		SandboxAttachments: 2*l.perSandbox(slots) + spare,
	}
}
