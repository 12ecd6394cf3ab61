package history

import (
	"errors"
	"path/filepath"
	"testing"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// These are the indexes of two of the paths.
const (
	pathA = 0
	pathB = 1
)

func writes(v value) operation {
	return operation{request: request{kind: write, path: pathA, value: v}, result: result{outcome: done}}
}

func creates(v value) operation {
	return operation{request: request{kind: create, path: pathA, value: v}, result: result{outcome: done}}
}

func replaces(expected, v value) operation {
	r := request{kind: writeIfMatch, path: pathA, expected: expected, value: v}
	return operation{request: r, result: result{outcome: done}}
}

func removes(expected value) operation {
	return operation{request: request{kind: removeIfMatch, path: pathA, expected: expected}, result: result{outcome: done}}
}

func movesAToB() operation {
	return operation{request: request{kind: move, path: pathA, to: pathB}, result: result{outcome: done}}
}

func reads(path int, v value) operation {
	o := operation{request: request{kind: read, path: path}, result: result{outcome: done, value: v}}
	if v == absent {
		o.result.outcome = notFound
	}
	return o
}

func (o operation) endsAs(end outcome) operation {
	o.result.outcome = end
	return o
}

// steps is a history made by hand. The operations of one step overlap, and return before the next step begins.
type steps [][]operation

func (s steps) history() (history []operation) {
	for i, step := range s {
		for actor, o := range step {
			o.actor = actor
			o.began = int64(2 * i)
			o.returned = o.began + 1
			history = append(history, o)
		}
	}
	return history
}

func TestTheModelRejectsBrokenPromises(t *testing.T) {
	for name, s := range map[string]steps{
		"a lost write":              {{writes("1")}, {reads(pathA, absent)}},
		"a stale read":              {{writes("1")}, {writes("2")}, {reads(pathA, "1")}},
		"a read from the future":    {{reads(pathA, "1")}, {writes("1")}},
		"a value that nobody wrote": {{writes("1"), reads(pathA, "2")}},
		"two winners of one ETag":   {{writes("1")}, {replaces("1", "2"), replaces("1", "3")}},
		"two creators of one file":  {{creates("1"), creates("2")}},
		"a removal with an old ETag": {
			{writes("1")}, {writes("2")}, {removes("1")},
		},
		"a write with the ETag of a file that was moved away": {
			{writes("2")}, {movesAToB()}, {replaces("2", "3")},
		},
		"a true condition that fails": {
			{writes("1")}, {replaces("1", "2").endsAs(preconditionFailed)},
		},
		"a failed condition that takes effect": {
			{writes("1")}, {creates("2").endsAs(preconditionFailed)}, {reads(pathA, "2")},
		},
		"a refused write that takes effect": {
			{writes("1").endsAs(refused)}, {reads(pathA, "1")},
		},
		"a move that keeps its source": {
			{writes("1")}, {movesAToB()}, {reads(pathA, "1")},
		},
		"a repeated move": {
			{writes("1")}, {movesAToB()}, {writes("2")}, {reads(pathB, "2")},
		},
		"an unknown move that takes effect twice": {
			{writes("1")}, {movesAToB().endsAs(unknown)}, {reads(pathB, "1")}, {writes("2")}, {reads(pathB, "2")},
		},
		"an unknown write that is undone": {
			{writes("1")}, {writes("2").endsAs(unknown)}, {reads(pathA, "2")}, {reads(pathA, "1")},
		},
		"an unknown write that ignores its condition": {
			{writes("1")}, {creates("2").endsAs(unknown)}, {reads(pathA, "2")},
		},
	} {
		t.Run(name, func(t *testing.T) {
			if err := check(s.history(), t.TempDir()); !errors.Is(err, errNotLinearizable) {
				t.Errorf("got %v, want a violation", err)
			}
		})
	}
}

func TestTheModelAcceptsKeptPromises(t *testing.T) {
	for name, s := range map[string]steps{
		"reads on both sides of a write": {
			{writes("1")}, {writes("2"), reads(pathA, "1"), reads(pathA, "2")},
		},
		"one winner of an ETag": {
			{writes("1")}, {replaces("1", "2").endsAs(preconditionFailed), replaces("1", "3")}, {removes("3")},
		},
		"one winner of two moves": {
			{writes("1")}, {movesAToB().endsAs(notFound), movesAToB()}, {reads(pathA, absent), reads(pathB, "1")},
		},
		"a refused write without effect": {
			{writes("1").endsAs(refused)}, {reads(pathA, absent)},
		},
		"an unknown write that takes effect at once": {
			{writes("1").endsAs(unknown), reads(pathA, "1")},
		},
		"an unknown write that takes effect later": {
			{writes("1").endsAs(unknown)}, {writes("2")}, {reads(pathA, "2")}, {reads(pathA, "1")},
		},
		"an unknown write that never takes effect": {
			{writes("1").endsAs(unknown)}, {reads(pathA, absent)},
		},
	} {
		t.Run(name, func(t *testing.T) {
			testkit.Must(t, check(s.history(), t.TempDir()))
		})
	}
}

func TestAViolationNamesItsOperationAndItsVisualization(t *testing.T) {
	dir := t.TempDir()
	s := steps{{writes("1")}, {writes("2"), writes("3").endsAs(unknown)}, {reads(pathA, "1")}, {writes("4")}}
	err := check(s.history(), dir)
	pages, _ := filepath.Glob(filepath.Join(dir, "*.html"))
	if err == nil || len(pages) != 1 {
		t.Fatalf("got the error %v and the pages %q, want one of each", err, pages)
	}
	rig.Contains(t, err.Error(), `"read /a: 1"`, pages[0])
	rig.Contains(t, testkit.ReadFile(t, pages[0]), "write /a = 3: unknown")
}
