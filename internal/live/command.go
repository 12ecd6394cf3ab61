package live

import (
	"cmp"
	"syscall"

	"example.com/sluice/copywork"
)

// A call of the kind attach is the only one on which data also travels to the agent. Its output is frames of package
// streams. Among them is the status of its input, which tells the hub how much more it may send.

const (
	// InitialInputWindow is how much input a call can always have on its way.
	InitialInputWindow = 64 << 10
	// MaxInputWindow is the most that the window grows to.
	MaxInputWindow = 1 << 20
	// AckEvery is how much output a client may read before it must acknowledge it. A full chunk of an agent's buffer
	// holds at least 6 KiB of output. So a client that has read a full buffer has acknowledged all but its last chunk.
	AckEvery = 4 << 10
)

// Target names the command that a call acts on, and says what the call does with it.
type Target struct {
	// Work is the id of the command's work.
	Work string
	// Client is a name that the caller chooses. The agent counts each client's input, and takes no byte twice. It also
	// sends a signal only once for each client. An empty name is never remembered.
	Client string
	// Signal is what a call of the kind signal sends.
	Signal syscall.Signal

	// Output says how much of the output an attachment reads, and Offset where it starts.
	Output OutputMode
	Offset int64
	// SendsInput says that an attachment may send input. Its first byte is at InputOffset in all that Client sends.
	SendsInput  bool
	InputOffset int64
}

// OutputMode says how an attachment reads a command's output.
type OutputMode int32

const (
	// NoOutput is for an attachment that only sends input.
	NoOutput OutputMode = iota
	// OutputSoFar ends at what the command had written when the attachment began.
	OutputSoFar
	// FollowOutput goes on until the command ends.
	FollowOutput
	// AcknowledgedOutput follows too, and acknowledges what it has read. A foreground command waits for one such client.
	AcknowledgedOutput
)

// Input is what a caller sends on an attachment.
type Input struct {
	Data []byte
	// EOF ends the command's input, after Data.
	EOF bool
	// Ack, if set, is the offset up to which the caller has the output.
	Ack int64
	// Resize, if set, is the new size of the command's terminal.
	Resize *copywork.TerminalSize
}

// IsEmpty reports whether in says nothing.
func (in *Input) IsEmpty() bool {
	return len(in.Data) == 0 && !in.EOF && in.Ack == 0 && in.Resize == nil
}

// InputQueue holds the input of one call in order. It joins small pieces, so that its length follows from its size.
type InputQueue []Input

// Add appends next, and keeps its data.
func (q *InputQueue) Add(next Input) {
	const smallPiece = 16 << 10
	if len(*q) == 0 || len(next.Data) > 0 && len((*q)[len(*q)-1].Data) >= smallPiece {
		*q = append(*q, next)
		return
	}
	last := &(*q)[len(*q)-1]
	last.Data = append(last.Data, next.Data...)
	last.EOF = last.EOF || next.EOF
	last.Ack = max(last.Ack, next.Ack)
	last.Resize = cmp.Or(next.Resize, last.Resize)
}
