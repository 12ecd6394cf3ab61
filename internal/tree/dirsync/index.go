package dirsync

import (
	"context"
	"io"
	"slices"
	"strings"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/tree"
	"example.com/sluice/internal/tree/codec"
	"example.com/sluice/internal/tree/delta"
	"example.com/sluice/internal/tree/internal/record"
	"example.com/sluice/internal/tree/scope"
)

// Index is one side of a sync, in memory.
type Index struct {
	top node
	// matched says that the patterns selected something.
	matched bool
	// timeResolution is the step in which the filesystem keeps times, as far as the index shows.
	timeResolution time.Duration
	// Skipped lists the ignore files that could not be read.
	Skipped []copywork.Skip
	// blocks counts the blocks of all files.
	blocks int
}

// resolutionOf returns the coarsest step of a real filesystem's clock that the time t fits: a second on ext3 and many
// network filesystems, 10 ms on exFAT, 100 ns on NTFS.
func resolutionOf(t time.Time) time.Duration {
	for _, tick := range []time.Duration{time.Second, 10 * time.Millisecond, time.Millisecond, time.Microsecond, 100} {
		if !t.IsZero() && time.Duration(t.Nanosecond())%tick == 0 {
			return tick
		}
	}
	return time.Nanosecond
}

type node struct {
	record.Record
	decision decision
	children []node // in order of name
	// rules are the ignore rules that a directory of the source adds.
	rules []scope.Rule
	// content is set for a file whose blocks were listed.
	content *delta.File
}

// Basis names the directory that was indexed, or is empty if there was none.
func (x *Index) Basis() string { return x.top.Text }

// ReadIndex reads what WriteIndex wrote, to its end.
func ReadIndex(blob io.Reader, shape copywork.Shape, limits tree.Limits) (*Index, error) {
	if shape.Format != copywork.FormatIndex {
		return nil, record.ErrMalformed
	}
	plain, err := codec.Decompress(blob, shape)
	if err != nil {
		return nil, err
	}
	defer plain.Close()
	return buildIndex(plain, limits)
}

// Observer follows a scan. Its paths are relative to the top.
type Observer interface {
	// Entering is called before a directory is listed. An error ends the scan.
	Entering(rel string) error
	// LeftOut is called for an entry that the patterns or git's rules leave out.
	LeftOut(rel string)
}

// Scan is WriteIndex and ReadIndex in one process. observer may be nil.
func Scan(ctx context.Context, v tree.Volume, req copywork.Request, observer Observer) (*Index, error) {
	from, to := io.Pipe()
	scanned := make(chan struct{})
	var receipt copywork.Receipt
	go func() {
		defer close(scanned)
		_ = to.CloseWithError(scan(ctx, v, tree.Job{Receipt: &receipt}, req, observer, to))
	}()
	x, err := buildIndex(from, v.Limits)
	_ = from.Close()
	<-scanned
	if err != nil {
		return nil, err
	}
	x.Skipped = receipt.Skipped
	return x, nil
}

func buildIndex(in io.Reader, limits tree.Limits) (*Index, error) {
	r := record.NewIndexReader(in, limits)
	x := &Index{top: node{Record: r.Top}, timeResolution: resolutionOf(r.Top.ModTime)}
	x.read(r, &x.top, 1)
	if err := r.Finish(); err != nil {
		return nil, err
	}
	return x, nil
}

// read reads the records below parent, which have that depth.
func (x *Index) read(r *record.Reader, parent *node, depth int) {
	var nodes []node
	for rec := range r.Level(depth) {
		switch rec.Kind {
		case record.Obstacle:
			r.Fail(record.ErrMalformed)
		case record.Rule:
			parent.rules = append(parent.rules, scope.Rule{Lead: rec.Name, Pattern: rec.Text})
			continue
		case record.Blocks, record.Digest:
			r.Fail(x.readContent(nodes, rec))
			continue
		}
		x.matched = x.matched || rec.Kind.Selected()
		if rec.Kind.Selected() {
			x.timeResolution = min(x.timeResolution, resolutionOf(rec.ModTime))
		}
		nodes = append(nodes, node{Record: rec})
		x.read(r, &nodes[len(nodes)-1], depth+1)
	}
	slices.SortFunc(nodes, func(a, b node) int { return strings.Compare(a.Name, b.Name) })
	for i := 1; i < len(nodes); i++ {
		if nodes[i].Name == nodes[i-1].Name {
			r.Fail(
				copywork.Errorf(copywork.SourceChanged, "%q was listed twice in one directory", nodes[i].Name).
					WithRemedy("Nothing was changed. Try again."),
			)
		}
	}
	parent.children = nodes
}

// child returns nil if n is nil or has no such child.
func (n *node) child(name string) *node {
	if n == nil {
		return nil
	}
	i, ok := slices.BinarySearchFunc(
		n.children,
		name,
		func(c node, name string) int { return strings.Compare(c.Name, name) },
	)
	if ok {
		return &n.children[i]
	}
	return nil
}

func (n *node) find(rel string) *node {
	for name := range strings.SplitSeq(rel, "/") {
		n = n.child(name)
	}
	return n
}
