// Package search finds the lines that match a pattern in a file or a tree. Start at [Open].
//
// One goroutine walks the tree, and groups its files into batches (walk.go). Workers scan the batches (worker.go). The
// caller's goroutine writes their results in the order of the walk, and applies the limits on the whole search
// (report.go), so a result does not depend on which worker was faster.
//
// The memory of a search does not grow with its files or lines. A line that does not fit in a worker's buffer is
// matched and sent straight from its file.
package search

import (
	"context"
	"errors"
	"io/fs"
	"runtime"
	"sync"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/live"
	"example.com/sluice/internal/tree"
	"example.com/sluice/internal/tree/internal/filter"
	"example.com/sluice/internal/tree/scope"
)

// Limits bounds one search, together with the volume's limits on entries and paths. All must be positive.
type Limits struct {
	Timeout   time.Duration
	Matches   int
	LineBytes int
	Bytes     int64
}

// A limit is the name under which a receipt lists what cut a result short. As an error, it ends the search with
// success.
type limit string

const (
	limitTime      limit = "search_timeout"
	limitMatches   limit = "max_search_matches"
	limitLineBytes limit = "max_search_line_bytes"
	limitBytes     limit = "max_search_bytes"
	limitEntries   limit = "max_entries"
	limitDepth     limit = "max_depth"
	limitPathBytes limit = "max_path_bytes"
	limitRequested limit = "limit"
)

func (l limit) Error() string { return "the search hit " + string(l) }

const (
	maxWorkers = 8
	// The walk may run this many batches ahead of the output. Each may keep a directory open.
	minBatchesAhead       = 2
	batchesPerExtraWorker = 16
)

// extraWorkers bounds the workers that the process's searches have besides their first. So the buffers and
// descriptors that serve only speed do not grow with the number of searches.
var extraWorkers = tree.NewBudget(2 * maxWorkers)

// Search is a search whose path is open.
type Search struct {
	volume  tree.Volume
	req     copywork.Request
	limits  Limits
	pattern *pattern

	// Either file is set, or dir and scope are.
	file  *openFile
	dir   tree.Dir
	scope *scope.Scope
	// skips has the ignore files that the scope could not read, until the walk passes them on.
	skips []copywork.Skip
}

type openFile struct {
	tree.Reader
	size int64
}

// Open compiles the request's pattern, and opens its path. The caller must Close the result.
func Open(v tree.Volume, req copywork.Request, limits Limits) (*Search, error) {
	s := &Search{volume: v, req: req, limits: limits}
	if err := s.open(); err != nil {
		s.Close()
		return nil, v.Wrap("search", req.Path, err)
	}
	return s, nil
}

func (s *Search) open() (err error) {
	v := s.volume
	path := s.req.Path
	s.pattern, err = compile(s.req.Search)
	if err != nil {
		return err
	}
	there, err := v.Find(path)
	if err != nil {
		return err
	}
	if there.Mode.Type() != fs.ModeDir && !s.req.Selection.Directory {
		file, info, err := v.OpenFile(path)
		if err != nil {
			return err
		}
		s.file = &openFile{file, info.Size}
		return filter.Check(s.req.Selection)
	}
	s.dir, err = v.OpenDir(path)
	if err != nil {
		return err
	}
	s.scope, err = scope.New(v, path, s.req.Selection, func(skip copywork.Skip) { s.skips = append(s.skips, skip) })
	return err
}

// Close releases the path.
func (s *Search) Close() {
	if s.file != nil {
		_ = s.file.Close()
	}
	if s.dir != nil {
		s.volume.Release(s.dir)
	}
	if s.scope != nil {
		s.scope.Close()
	}
}

// IsBrief reports false, since the length of a search is not known beforehand.
func (*Search) IsBrief() bool { return false }

// Send writes one [copywork.Match] per line of JSON, in the order of a listing. If the search hits a limit, Send
// succeeds, and names the limit in the job's receipt.
func (s *Search) Send(ctx context.Context, job tree.Job, out live.Output) error {
	out.Begin(live.Head{Shape: copywork.Shape{Format: copywork.FormatLines}})
	ctx, cancel := context.WithTimeoutCause(ctx, s.limits.Timeout, limitTime)
	defer cancel()

	extra := extraWorkers.NewLoan()
	defer extra.Close()
	workers := 1
	for s.dir != nil && workers < min(runtime.GOMAXPROCS(0), maxWorkers) && extra.Grow(1) {
		workers++
	}
	if workers == 1 {
		extra.Close() // A borrower that got nothing would still lower the shares of the others.
	}
	ahead := minBatchesAhead + (workers-1)*batchesPerExtraWorker
	toScan := make(chan *batch, ahead)
	toReport := make(chan *batch, ahead)
	report := newReporter(s, job.Receipt, out)

	var running sync.WaitGroup
	var walkErr error
	running.Go(func() {
		defer close(toScan)
		defer close(toReport)
		walkErr = newWalk(s, workers, toScan, toReport).run(ctx)
	})
	for range workers {
		running.Go(func() { newWorker(s, &report.searched).run(ctx, toScan) })
	}
	err := report.run(toReport, cancel)
	running.Wait()
	if err == nil {
		err = walkErr
	}
	if hit, ok := errors.AsType[limit](err); ok {
		report.noteLimit(hit)
		return nil
	}
	return s.volume.Wrap("search", s.req.Path, err)
}
