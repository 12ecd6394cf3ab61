package search

import (
	"io"
	"sync/atomic"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/tree"
)

// batch is a run of files from one directory, which one worker scans.
type batch struct {
	// dir is nil if the search is of one file.
	dir   *sharedDir
	items []item

	// results is closed by the worker. The reporter reads it to its end, even after the search has ended, so the
	// worker can always send.
	results chan []result
	// copied tells the worker that the reporter has finished with a result's long text.
	copied chan struct{}
	// These are set before results is closed. files and bytes count what was searched, and err says why the batch
	// was not finished.
	files, bytes int64
	err          error
}

// item is the name of a file to scan, or else something that the walk has to report at this place in the order.
type item struct {
	name   string
	notice result
}

// result is a line, a skip, or a limit that does not end the search.
type result struct {
	// match is set if its Line is not 0. If long is set, that has the line's text.
	match copywork.Match
	long  *io.SectionReader
	skip  *copywork.Skip
	limit limit
	// position is how many of the batch's bytes had been searched when the result was found.
	position int64
}

// sharedDir is a directory that stays open until the walk and all its batches have released it.
type sharedDir struct {
	listedDir
	// rel is its path relative to the searched directory.
	rel   string
	users atomic.Int32
}

func share(dir tree.Dir, rel string) *sharedDir {
	d := &sharedDir{listedDir: listedDir{Dir: dir}, rel: rel}
	d.users.Store(1)
	return d
}

func (d *sharedDir) release() {
	if d != nil && d.users.Add(-1) == 0 {
		_ = d.Close()
	}
}

func skipOf(v tree.Volume, rel string, err error) result {
	why := v.Explain(rel, err)
	return result{skip: &copywork.Skip{Path: rel, Reason: why.Code, Detail: why.Message}}
}
