package tree

import (
	"context"
	"io"
	"slices"
	"strings"
	"time"

	"example.com/sluice/copywork"
)

// Index is one side of a sync, in memory.
type Index struct {
	top node
	// matched says that the patterns selected something.
	matched bool
	// tick is the step in which the filesystem keeps times, as far as the index shows.
	tick time.Duration
}

// tickOf returns the coarsest step of a real filesystem's clock that the time t fits: a second on ext3 and many
// network filesystems, 10 ms on exFAT, 100 ns on NTFS.
func tickOf(t time.Time) time.Duration {
	for _, tick := range []time.Duration{time.Second, 10 * time.Millisecond, time.Millisecond, time.Microsecond, 100} {
		if !t.IsZero() && time.Duration(t.Nanosecond())%tick == 0 {
			return tick
		}
	}
	return time.Nanosecond
}

type node struct {
	record
	verdict  verdict
	children []node // in order of name
}

// Basis names the directory that was indexed, or is empty if there was none.
func (x *Index) Basis() string { return x.top.text }

// ReadIndex reads what WriteIndex wrote, to its end.
func ReadIndex(blob io.Reader, shape copywork.Shape, limits Limits) (*Index, error) {
	if shape.Format != copywork.FormatIndex {
		return nil, errBadRecords
	}
	plain, err := Decompress(blob, shape)
	if err != nil {
		return nil, err
	}
	defer plain.Close()
	return buildIndex(plain, limits)
}

// Index is WriteIndex and ReadIndex in one process.
func (v Volume) Index(ctx context.Context, req copywork.Request) (*Index, error) {
	from, to := io.Pipe()
	scanned := make(chan struct{})
	go func() {
		defer close(scanned)
		_ = to.CloseWithError(v.scan(ctx, Job{Receipt: new(copywork.Receipt)}, req, to))
	}()
	x, err := buildIndex(from, v.Limits)
	_ = from.Close()
	<-scanned
	return x, err
}

func buildIndex(in io.Reader, limits Limits) (*Index, error) {
	r := readRecords(in, limits)
	x := &Index{top: node{record: r.top}, tick: tickOf(r.top.modTime)}
	x.top.children = x.read(r, 1)
	if err := r.finish(); err != nil {
		return nil, err
	}
	return x, nil
}

func (x *Index) read(r *recordReader, depth int) (nodes []node) {
	for rec := range r.level(depth) {
		if rec.kind == kindObstacle {
			r.fail(errBadRecords)
		}
		x.matched = x.matched || rec.kind.selected()
		if rec.kind.selected() {
			x.tick = min(x.tick, tickOf(rec.modTime))
		}
		nodes = append(nodes, node{record: rec, children: x.read(r, depth+1)})
	}
	slices.SortFunc(nodes, func(a, b node) int { return strings.Compare(a.name, b.name) })
	for i := 1; i < len(nodes); i++ {
		if nodes[i].name == nodes[i-1].name {
			r.fail(copywork.Errorf(copywork.SourceChanged, "%q was listed twice in one directory", nodes[i].name).WithRemedy("Nothing was changed. Try again."))
		}
	}
	return nodes
}

// child returns nil if n is nil or has no such child.
func (n *node) child(name string) *node {
	if n == nil {
		return nil
	}
	if i, ok := slices.BinarySearchFunc(n.children, name, func(c node, name string) int { return strings.Compare(c.name, name) }); ok {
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
