package agent

import (
	"bytes"
	"context"
	"reflect"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"example.com/sluice/agent/internal/source"
	"example.com/sluice/internal/backoff"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/link/linkpb"
)

// While its provider is in a pool, the agent lists its sources, and reports their names to the hub when they change.

const (
	// listInterval is how often a source is listed. The hub waits twice as long for a name that it does not know.
	listInterval = time.Second
	// The pause after a listing is at least pauseFactor times as long as the listing took, up to maxPause.
	pauseFactor = 4
	maxPause    = 10 * time.Second
	// firstListTimeout is how long the first report waits for a source that has not answered yet.
	firstListTimeout = 500 * time.Millisecond
)

// nameReporter is the state that lasts from one link to the next.
type nameReporter struct {
	// running is held by the one call of reportNames that may use sources.
	running sync.Mutex
	sources []*namedSource
	// reloaded has a value if the sources in the config may differ from those above.
	reloaded chan struct{}
}

func newNameReporter() *nameReporter { return &nameReporter{reloaded: make(chan struct{}, 1)} }

// noteNewSources makes the reporter take its sources from the config again.
func (r *nameReporter) noteNewSources() {
	select {
	case r.reloaded <- struct{}{}:
	default:
	}
}

// setSources replaces the sources by those of cfg. A source that has not changed keeps its names.
func (r *nameReporter) setSources(cfg Config) {
	earlier := r.sources
	r.sources = nil
	for _, s := range cfg.Sources {
		named := &namedSource{config: cfg}
		named.config.Sources = []Source{s}
		isSame := func(other *namedSource) bool { return reflect.DeepEqual(other.config.Sources[0], s) }
		if i := slices.IndexFunc(earlier, isSame); i >= 0 {
			named = earlier[i]
		}
		r.sources = append(r.sources, named)
	}
}

// namedSource is one source, with the names that it had when it last answered.
type namedSource struct {
	// config has only this source. It is opened as a set of its own, because a set answers only once all of its sources
	// have. The listings then also use none of the calls that the agent's own set allows to a source.
	config Config
	set    *source.Set

	mu     sync.Mutex
	names  []string
	listed bool // whether the latest listing has succeeded
}

// startReporting reports the names now and at each change, until ctx ends or stop is called.
func (a *agent) startReporting(ctx context.Context, hub *control) (stop func()) {
	ctx, stop = context.WithCancel(ctx)
	a.tasks.Go(func() { a.reportNames(ctx, hub) })
	return stop
}

func (a *agent) reportNames(ctx context.Context, hub *control) {
	r := a.names
	r.running.Lock()
	defer r.running.Unlock()
	for ctx.Err() == nil {
		r.setSources(*a.current.Load())
		r.reportUntilReload(ctx, a.log, hub)
	}
}

// reportUntilReload polls the sources and reports their names, until ctx ends or the sources are replaced.
func (r *nameReporter) reportUntilReload(ctx context.Context, log *zap.Logger, hub *control) {
	var polling sync.WaitGroup
	defer polling.Wait()
	ctx, stopPolling := context.WithCancel(ctx)
	defer stopPolling()
	listed := make(chan *namedSource)
	for _, s := range r.sources {
		polling.Go(func() { s.poll(ctx, log, listed) })
	}
	// A report without the names of some source would make the hub drop them, only to add them a moment later.
	awaited := slices.Clone(r.sources)
	firstTimeout := time.After(firstListTimeout)
	var sent *linkpb.Names
	for {
		select {
		case s := <-listed:
			awaited = slices.DeleteFunc(awaited, func(other *namedSource) bool { return other == s })
		case <-firstTimeout:
			awaited = nil
		case <-r.reloaded:
			return
		case <-ctx.Done():
			return
		}
		if len(awaited) > 0 {
			continue
		}
		if report := r.report(); sent == nil || !sameReport(report, sent) {
			hub.send(&linkpb.PullRequest{Message: &linkpb.PullRequest_Names{Names: report}})
			sent = report
		}
	}
}

func (r *nameReporter) report() *linkpb.Names {
	var all link.Names
	for _, s := range r.sources {
		s.mu.Lock()
		all.Sandboxes = append(all.Sandboxes, s.names...)
		all.SourceFailed = all.SourceFailed || !s.listed
		s.mu.Unlock()
	}
	slices.Sort(all.Sandboxes)
	all.Sandboxes = slices.Compact(all.Sandboxes)
	return all.Encode()
}

func sameReport(a, b *linkpb.Names) bool {
	return bytes.Equal(a.GetNames(), b.GetNames()) &&
		a.GetTruncated() == b.GetTruncated() &&
		a.GetSourceFailed() == b.GetSourceFailed()
}

// poll lists the source again and again until ctx ends, and sends it to listed after each attempt.
func (s *namedSource) poll(ctx context.Context, log *zap.Logger, listed chan<- *namedSource) {
	var failing bool
	for ctx.Err() == nil {
		began := time.Now()
		names, err := s.list(ctx)
		took := time.Since(began)
		if ctx.Err() != nil {
			return
		}
		if err != nil && !failing {
			log.Warn("cannot list a source; its last known sandboxes stay in the pool", zap.Error(err))
		}
		failing = err != nil
		s.mu.Lock()
		s.listed = !failing
		if s.listed {
			s.names = names
		}
		s.mu.Unlock()
		select {
		case listed <- s:
		case <-ctx.Done():
		}
		_ = backoff.Sleep(ctx, max(listInterval-took, min(pauseFactor*took, maxPause))) // The loop checks ctx.
	}
}

func (s *namedSource) list(ctx context.Context) (names []string, err error) {
	if s.set == nil {
		if s.set, err = s.config.openSources(); err != nil {
			return nil, err
		}
	}
	// One name more than fits shows that the report is truncated.
	sandboxes, err := s.set.List(ctx, "", link.MaxNames+1)
	for _, sandbox := range sandboxes {
		names = append(names, sandbox.Name)
	}
	return names, err
}
