package history

import (
	"fmt"

	"github.com/anishathalye/porcupine"
)

// files is the state of a sandbox: the value at each of the paths.
type files [len(paths)]value

// apply is the specification. It returns what a request would do to a sandbox that served one request at a time.
func (f files) apply(r request) (files, result) {
	current := f[r.path]
	switch {
	case r.kind.hasETag() && current != r.expected:
		return f, result{outcome: preconditionFailed}
	case r.kind == create && current != absent:
		return f, result{outcome: preconditionFailed}
	case r.kind.hasContent():
		f[r.path] = r.value
	case current == absent:
		return f, result{outcome: notFound}
	case r.kind.isRead():
		return f, result{outcome: done, value: current}
	case r.kind == move:
		f[r.to] = current
		f[r.path] = absent
	case r.kind == remove, r.kind == removeIfMatch:
		f[r.path] = absent
	}
	return f, result{outcome: done}
}

// step reports whether a request can have the observed result in this state, and returns the state after it.
func (f files) step(r request, observed result) (possible bool, next files) {
	if observed.outcome == refused {
		return true, f
	}
	next, specified := f.apply(r)
	return observed.outcome == unknown || observed == specified, next
}

// model describes one sandbox, which starts empty.
var model = porcupine.Model{
	Init: func() any { return files{} },
	Step: func(state, input, output any) (bool, any) {
		return state.(files).step(input.(request), output.(result))
	},
	DescribeOperation: func(input, output any) string { return fmt.Sprintf("%v: %v", input, output) },
	DescribeState:     func(state any) string { return fmt.Sprintf("%q", state) },
}
