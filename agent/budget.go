package agent

import (
	"context"
	"slices"
	"sync"
	"syscall"
	"time"

	"go.uber.org/zap"

	"example.com/sluice/agent/internal/runner"
	"example.com/sluice/copywork"
)

// Half of the process's descriptors are left to internal/tree, for the files that it syncs in batches. The slots
// must fit in the other half.
const (
	// baseDescriptors covers the queue, the link, the metrics and the lookups.
	baseDescriptors = 64
	// slotDescriptors covers what one slot allows: a run with its directories, a run that has yielded, and a command.
	slotDescriptors = 14
)

// slotsThatFit returns how many slots a limit on open files has room for. It may be 0 or less.
func slotsThatFit(limit int) int { return (limit/2 - baseDescriptors) / slotDescriptors }

// fitSlots lowers the setting slots to what the limit on open files allows.
func (a *agent) fitSlots() {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		a.log.Warn("cannot read the limit on open files", zap.Error(err))
		return
	}
	if fit := max(slotsThatFit(int(min(limit.Cur, 1<<30))), 1); fit < a.cfg.Slots {
		a.log.Warn("the limit on open files allows fewer slots than are configured; raise it to use them all",
			zap.Uint64("limit", limit.Cur), zap.Int("configured", a.cfg.Slots), zap.Int("slots", fit))
		a.cfg.Slots = fit
	}
}

// maxRequestBytes bounds the memory that the requests of all open works take. One sandbox gets a quarter.
const maxRequestBytes = 64 << 20

// requestSize estimates the memory that a request takes. Its lists can be a thousand times as large as the rest.
func requestSize(req copywork.Request) int {
	const fixedSize, stringHeader = 1 << 10, 16
	size := fixedSize + len(req.Path.String()) + len(req.To.String()) + len(req.Sync.Wanted)
	texts := slices.Concat(req.Selection.Include, req.Selection.Exclude)
	if req.Command != nil {
		size += len(req.Command.SealedEnv)
		texts = append(texts, req.Command.Args...)
	}
	for _, text := range texts {
		size += stringHeader + len(text)
	}
	return size
}

// checkMemory refuses a large request that does not fit beside those of the open works. The setting room alone
// bounds the small ones.
func (b *board) checkMemory(work copywork.Work) error {
	const smallRequest = 8 << 10
	const remedy = "Try again when some have ended."
	size := requestSize(work.Request)
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case size <= smallRequest:
	case b.requestBytes[work.Sandbox]+size > maxRequestBytes/4:
		return copywork.Errorf(copywork.Busy,
			"the patterns and arguments of the open works of %s fill its share of %d MiB in the agent",
			work.Sandbox, maxRequestBytes/4>>20).WithRemedy(remedy)
	case b.totalRequestBytes+size > maxRequestBytes:
		return copywork.Errorf(copywork.Busy, "the patterns and arguments of the agent's open works fill its limit of %d MiB",
			maxRequestBytes>>20).WithRemedy(remedy)
	}
	return nil
}

const (
	maxLookups        = 16
	maxSandboxLookups = 4
	// slowLookup is after how long a lookup stops counting, so that sandboxes that hang hold up no others.
	// Package source bounds such calls for each sandbox, and ends them.
	slowLookup = 500 * time.Millisecond
)

// lookups bounds how many sandboxes are opened at once by what has no slot: offers that are being bound, the hub's
// queries, and tidying up. The zero value is ready to use.
type lookups struct {
	mu        sync.Mutex
	all       chan struct{}
	bySandbox map[string]*lookupLine
}

type lookupLine struct {
	permits chan struct{}
	users   int
}

// lookUp calls find, which opens the sandbox or lists all, for a caller who waits.
func (a *agent) lookUp(ctx context.Context, sandbox string, find func() error) error {
	return runner.Retry(ctx, false, func() error { return a.lookups.do(ctx, sandbox, find) })
}

// do waits for a permit and calls lookup.
func (l *lookups) do(ctx context.Context, sandbox string, lookup func() error) error {
	line := l.join(sandbox)
	defer l.leave(sandbox, line)
	for _, permits := range []chan struct{}{line.permits, l.all} {
		select {
		case permits <- struct{}{}:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		release := sync.OnceFunc(func() { <-permits })
		defer release()
		defer time.AfterFunc(slowLookup, release).Stop()
	}
	return lookup()
}

func (l *lookups) join(sandbox string) *lookupLine {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.all == nil {
		l.all = make(chan struct{}, maxLookups)
		l.bySandbox = map[string]*lookupLine{}
	}
	line := l.bySandbox[sandbox]
	if line == nil {
		line = &lookupLine{permits: make(chan struct{}, maxSandboxLookups)}
		l.bySandbox[sandbox] = line
	}
	line.users++
	return line
}

func (l *lookups) leave(sandbox string, line *lookupLine) {
	l.mu.Lock()
	defer l.mu.Unlock()
	line.users--
	if line.users == 0 {
		delete(l.bySandbox, sandbox)
	}
}
