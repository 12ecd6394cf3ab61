package history

import (
	"fmt"
	"math"
)

// paths are the files that a sandbox can have. They are few, so that operations collide and the checker has few states
// to explore.
var paths = [...]string{"/a", "/b", "/c"}

// value names the content of a file. No two writes have the same value.
type value string

// absent is the value of a path that has no file.
const absent value = ""

// kind says what a request asks for.
type kind string

const (
	read          kind = "read"
	stat          kind = "stat"
	write         kind = "write"
	writeIfMatch  kind = "write if match"
	create        kind = "write if absent"
	remove        kind = "remove"
	removeIfMatch kind = "remove if match"
	move          kind = "move"
)

func (k kind) isRead() bool     { return k == read || k == stat }
func (k kind) hasContent() bool { return k == write || k == writeIfMatch || k == create }
func (k kind) hasETag() bool    { return k == writeIfMatch || k == removeIfMatch }

// request is what a client asked for.
type request struct {
	kind kind
	// path is an index into paths, and so is to, the destination of a move.
	path, to int
	// value is what a write puts at the path.
	value value
	// expected is the value of the file whose ETag was sent as If-Match.
	expected value
	detach   bool
}

func (r request) String() string {
	text := fmt.Sprintf("%s %s", r.kind, paths[r.path])
	if r.kind == move {
		text += " to " + paths[r.to]
	}
	if r.kind.hasETag() {
		text += fmt.Sprintf(" (%s)", r.expected)
	}
	if r.kind.hasContent() {
		text += fmt.Sprintf(" = %s", r.value)
	}
	if r.detach {
		text += ", detached"
	}
	return text
}

// outcome says how an operation ended.
type outcome string

const (
	done               outcome = "done"
	notFound           outcome = "not found"
	preconditionFailed outcome = "precondition failed"
	// refused is a definite failure that says nothing about the files, such as a cancellation.
	refused outcome = "refused"
	// unknown means that the client could not learn whether its change took effect.
	unknown outcome = "unknown"
)

// result is what a client was told.
type result struct {
	outcome outcome
	// value is what a read or a stat found.
	value value
}

func (r result) String() string {
	if r.value != absent {
		return string(r.value)
	}
	return string(r.outcome)
}

// operation is one call of a client.
type operation struct {
	actor   int
	request request
	result  result
	// began and returned are nanoseconds on the monotonic clock.
	began, returned int64
	// staged says that the call returned before the work had ended. The result is then that of the final receipt.
	staged bool
	// work and err are the id of the work and the error of the call, if it had them.
	work string
	err  error
}

// deadline returns the time by which the operation has its place in the order. For a staged change that is the time of
// the acknowledgement, because all later operations must wait for the change.
//
// A change with an unknown outcome has no deadline, so the checker may place it anywhere after its beginning. Placed
// after all other operations, it has no visible effect, which stands for a change that never ran.
func (o operation) deadline() int64 {
	if o.result.outcome == unknown {
		return math.MaxInt64
	}
	return o.returned
}
