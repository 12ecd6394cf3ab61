package sched

import (
	"slices"

	"example.com/sluice/copywork"
)

// Limits says how many runs go on at once.
type Limits struct {
	// Slots is for the operations on files.
	Slots int
	// Commands is for the commands of the host, and SandboxCommands for those of each sandbox.
	Commands, SandboxCommands int
}

// errTooManyCommands refuses a process for which there is no slot. It may run for days, and so may those before it, so
// it does not wait.
func (s *Scheduler) errTooManyCommands(j *Job, l load) error {
	if running := l.commandsIn[j.SandboxKey()]; running >= s.limits.SandboxCommands {
		const message = "%s runs %d commands, which is the limit for one sandbox (max_running_per_sandbox)"
		return copywork.Errorf(copywork.Busy, message, j.work.Sandbox, running).
			WithRemedy("End some that `sluice ps` lists, or raise max_running_per_sandbox under [commands] in agent.toml.")
	}
	return copywork.Errorf(copywork.Busy, "the agent runs %d commands, which is its limit (max_running)", l.commands).
		WithRemedy("Try again when some have ended, or raise max_running under [commands] in agent.toml.")
}

// Half of the process's file descriptors are left to internal/tree, for the files that it syncs in batches.
// The slots must fit in the other half.
const (
	// baseDescriptors covers the queue, the link, the metrics and the lookups of sandboxes.
	baseDescriptors = 64
	// slotDescriptors covers what one slot allows: a run with its directories, a run that has yielded, and a command.
	slotDescriptors = 14
)

// SlotsThatFit returns how many slots a limit on open files has room for. The result may be 0 or less.
func SlotsThatFit(fileLimit int) int { return (fileLimit/2 - baseDescriptors) / slotDescriptors }

// maxRequestBytes bounds the memory that the requests of all open works take. One sandbox gets a quarter.
const maxRequestBytes = 64 << 20

// requestSize estimates the memory that a request takes. Its lists can be a thousand times as large as the rest.
func requestSize(req copywork.Request) int {
	const fixedSize, stringHeader = 1 << 10, 16
	size := fixedSize + len(req.Path.String()) + len(req.To.String())
	size += len(req.Sync.Wanted) + len(req.Sync.Only) + len(req.Sync.Ranges)
	texts := slices.Concat(req.Selection.Include, req.Selection.Exclude)
	if req.Command != nil {
		size += len(req.Command.SealedEnv) + len(req.Command.SealedStdin)
		texts = append(texts, req.Command.Args...)
	}
	for _, prefix := range req.Within {
		texts = append(texts, prefix.String())
	}
	for _, text := range texts {
		size += stringHeader + len(text)
	}
	return size
}

// CheckMemory refuses a large request that does not fit beside the requests of the open works.
// Small requests always pass, because the agent's limit on open works bounds them well enough.
func (s *Scheduler) CheckMemory(work copywork.Work) error {
	const smallRequest = 8 << 10
	const remedy = "Try again when some have ended."
	size := requestSize(work.Request)
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case size <= smallRequest:
		return nil
	case s.requestBytes[work.Sandbox]+size > maxRequestBytes/4:
		return copywork.Errorf(copywork.Busy,
			"the patterns and arguments of the open works of %s fill its share of %d MiB in the agent",
			work.Sandbox, maxRequestBytes/4>>20).WithRemedy(remedy)
	case s.totalRequestBytes+size > maxRequestBytes:
		return copywork.Errorf(copywork.Busy,
			"the patterns and arguments of the agent's open works fill its limit of %d MiB",
			maxRequestBytes>>20).WithRemedy(remedy)
	}
	return nil
}
