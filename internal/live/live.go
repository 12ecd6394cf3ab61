// Package live has the messages of the live path, on which the hub relays a read in memory and nobody stores it.
//
// The hub sends a [Call] down the agent's control stream. The agent answers with one or more of [Reply]: a head,
// then data, and then the receipt. All calls share that one stream, so each has its own flow control. The agent sends
// only as much data as it has credit for, and the hub gives credit only as its caller reads.
package live

import (
	"context"
	"time"

	"example.com/sluice/copywork"
)

const (
	// InitialCredit is the credit with which a call begins. A smaller answer never waits for its caller.
	InitialCredit = 64 << 10
	// MaxData is the most data in one reply. It bounds how long a small reply waits behind a large one.
	MaxData = 128 << 10
	// Heartbeat is how often the hub shows a caller that an idle follow or watch is alive.
	Heartbeat = 10 * time.Second
)

// Call asks an agent for one read, or to act on a command.
type Call struct {
	Work copywork.Work
	// MaxEntries, if set, makes a listing fail with [copywork.LimitExceeded] as soon as it finds more entries.
	MaxEntries int64
	// Target is set if the call acts on a command.
	Target Target
}

// Control gives a call more credit or input, or ends it.
type Control struct {
	Work   string
	Credit int64
	Cancel bool
	Input  Input
}

// Reply is a part of an agent's answer.
type Reply struct {
	Work string
	// Head is set in the first reply, unless the call failed before it had any output.
	Head *Head
	Data []byte
	// End is set in the last reply.
	End *copywork.Receipt
}

// IsEmpty reports whether r has no head, no data and no end.
func (r *Reply) IsEmpty() bool { return r.Head == nil && len(r.Data) == 0 && r.End == nil }

// Append adds the next reply of the same call to r, which may then share that reply's data.
func (r *Reply) Append(next Reply) {
	if next.Head != nil {
		r.Head = next.Head
	}
	if r.Data == nil {
		r.Data = next.Data
	} else {
		r.Data = append(r.Data, next.Data...)
	}
	r.End = next.End
}

// Head describes a call's output. Only the read of a file sets more than the shape's format and Resolved.
type Head struct {
	// Shape has the mode, time and size of the whole file.
	Shape copywork.Shape
	ETag  string
	// SHA256 is the digest of the whole file in hex, if that is known before the data.
	SHA256 string
	// Offset and Length say which bytes of the file are selected.
	Offset, Length int64
	// Partial says that they were selected by the request's span.
	Partial bool
	// NotModified says that the request's IfNoneMatch has the ETag, so no data follows.
	NotModified bool
	// Resolved is the link-free path, as in the receipt. The head has it too, because a caller may disconnect before the
	// receipt, and the audit record must say what was read.
	Resolved *copywork.Path
}

// Output is where an agent writes the answer to a call. Write waits for credit.
type Output interface {
	// Begin must be called once, before Write.
	Begin(Head)
	// Write may hold data back until the next Write or Flush, or until the receipt is sent.
	Write(p []byte) (int, error)
	// Flush sends all that is held back.
	Flush() error
}

// Stream is the hub's end of a call. Receive must not be called concurrently with itself.
type Stream interface {
	// Receive returns all that has arrived since it was last called, and waits if that is nothing. It fails with
	// [copywork.ProviderOffline] if the way to the agent is lost.
	Receive(ctx context.Context) (Reply, error)
	// Grant lets the agent send more data.
	Grant(credit int64)
	// Send passes input to an attachment, and keeps its data. The caller must stay within the input's limit.
	Send(Input)
	// Close cancels the call, unless it has ended.
	Close()
}
