package wire

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"unicode/utf8"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/config"
)

// ExecRequest is the body of POST /v1/sandboxes/{sandbox}/exec.
type ExecRequest struct {
	Args    []string        `json:"args"`
	Env     []string        `json:"env,omitempty"`
	Workdir string          `json:"workdir,omitempty"`
	Timeout config.Duration `json:"timeout,omitempty"`
	Grace   config.Duration `json:"grace,omitempty"`
	User    string          `json:"user,omitempty"`
	// Stdin is all of the command's input. StdinB64 takes its place for input that is not UTF-8.
	Stdin    string `json:"stdin,omitempty"`
	StdinB64 []byte `json:"stdin_b64,omitempty"`
	// Background answers with a receipt once the command has started. Only such a command can be Interactive, or have
	// a Terminal.
	Background  bool                   `json:"background,omitempty"`
	Interactive bool                   `json:"interactive,omitempty"`
	Terminal    *copywork.TerminalSize `json:"terminal,omitempty"`
}

// Output is a piece of a command's output, as a line of JSON. One that holds nothing
// is a heartbeat.
type Output struct {
	Stdout    string        `json:"stdout,omitempty"`
	Stderr    string        `json:"stderr,omitempty"`
	StdoutB64 []byte        `json:"stdout_b64,omitempty"`
	StderrB64 []byte        `json:"stderr_b64,omitempty"`
	Gap       *copywork.Gap `json:"gap,omitempty"`
	// Offset is where to go on reading after this line. Only GET /output gives it.
	Offset int64 `json:"offset,omitempty"`
}

// Size returns how far the piece advances the offset in the command's output.
func (o Output) Size() int64 {
	size := int64(len(o.Stdout) + len(o.Stderr) + len(o.StdoutB64) + len(o.StderrB64))
	if o.Gap != nil {
		size += o.Gap.Bytes
	}
	return size
}

// SignalRequest is the body of POST /v1/work/{id}/signal.
type SignalRequest struct {
	// Signal is a name such as "TERM" or "SIGTERM", or a number. The default is TERM.
	Signal string `json:"signal,omitempty"`
}

// AttachControl is a text message from the client on the WebSocket of GET /attach. A binary message is input.
type AttachControl struct {
	// EOF ends the command's input.
	EOF bool `json:"eof,omitempty"`
	// Ack is the offset up to which the client has the output.
	Ack    int64                  `json:"ack,omitempty"`
	Resize *copywork.TerminalSize `json:"resize,omitempty"`
}

// AttachEvent is a text message from the hub on that WebSocket. One that holds nothing is a heartbeat. A binary message
// is output, after a first byte that is 1 for stdout or 2 for stderr.
type AttachEvent struct {
	Gap   *copywork.Gap         `json:"gap,omitempty"`
	Input *copywork.InputStatus `json:"input,omitempty"`
	// The last message has the command's final Receipt, or else the Error that ended the attachment.
	Receipt *copywork.Receipt `json:"receipt,omitempty"`
	Error   *copywork.Error   `json:"error,omitempty"`
}

// OutputStreams returns writers that hand a command's two streams to emit. A write may end inside
// a UTF-8 character, whose first bytes are then held for the next write, so that text stays text.
// Call flush when the streams have ended, to emit any bytes that are still held.
func OutputStreams(emit func(Output) error) (stdout, stderr io.Writer, flush func() error) {
	out := &characterJoiner{to: pieceWriter{emit: emit}}
	errs := &characterJoiner{to: pieceWriter{stderr: true, emit: emit}}
	return out, errs, func() error { return errors.Join(out.flush(), errs.flush()) }
}

// characterJoiner passes bytes on in writes that do not end inside a UTF-8 character.
type characterJoiner struct {
	to   io.Writer
	held []byte
}

func (j *characterJoiner) Write(p []byte) (int, error) {
	data := p
	if len(j.held) > 0 {
		data = slices.Concat(j.held, p)
	}
	end := endOfWholeCharacters(data)
	j.held = bytes.Clone(data[end:])
	if end == 0 {
		return len(p), nil
	}
	_, err := j.to.Write(data[:end])
	return len(p), err
}

func (j *characterJoiner) flush() error {
	if len(j.held) == 0 {
		return nil
	}
	_, err := j.to.Write(j.held)
	j.held = nil
	return err
}

// endOfWholeCharacters returns where an unfinished character at the end of data starts, or len(data).
func endOfWholeCharacters(data []byte) int {
	for start := max(len(data)-(utf8.UTFMax-1), 0); start < len(data); start++ {
		if !utf8.FullRune(data[start:]) {
			return start
		}
	}
	return len(data)
}

// pieceWriter hands each write to emit as one piece: as text where it is that, else as bytes.
type pieceWriter struct {
	stderr bool
	emit   func(Output) error
}

func (w pieceWriter) Write(p []byte) (int, error) {
	var out Output
	text, exact := &out.Stdout, &out.StdoutB64
	if w.stderr {
		text, exact = &out.Stderr, &out.StderrB64
	}
	if utf8.Valid(p) && bytes.IndexByte(p, 0) < 0 {
		*text = string(p)
	} else {
		*exact = p
	}
	return len(p), w.emit(out)
}
