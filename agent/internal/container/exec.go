package container

import (
	"context"
	"errors"
	"io"

	"example.com/sluice/copywork"
)

// ExecSpec describes a command to an engine.
type ExecSpec struct {
	Args, Env []string
	Workdir   string
	// User is empty for the container's own.
	User string
	// Stdin says that the command reads what is written to its [Stream].
	Stdin    bool
	Terminal *copywork.TerminalSize
}

// Exec is a command in a container.
type Exec interface {
	// ID is what [Engine.ReopenExec] takes.
	ID() string
	// Start asks the engine to start the command. It may return before the command's process exists.
	Start(ctx context.Context) (Stream, error)
	// State asks the engine for the command's present state.
	State(ctx context.Context) (ExecState, error)
	// Resize changes the size of the command's terminal.
	Resize(ctx context.Context, size copywork.TerminalSize) error
	// FailedToStart reports whether a command that has ended never ran. Engines report that in the command's own output,
	// so they need to see how the output begins.
	FailedToStart(state ExecState, output string) bool
}

// Stream is the connection to a started command. Closing it does not end the command, but no engine can connect to
// that command again.
type Stream interface {
	// CopyOutput copies the output until the engine ends it. While a writer is slow, it calls exited to learn whether
	// the command's process has ended.
	CopyOutput(stdout, stderr io.Writer, exited func() bool) error
	// Write sends input, and waits while the command does not read it.
	io.WriteCloser
	// CloseWrite ends the input of a command that has no terminal.
	CloseWrite() error
}

// ErrInputUnread ends the output of a command that has exited without reading all of its input, on an engine that may
// then drop the last of the output.
var ErrInputUnread = errors.New("the command left input unread, so the engine may have dropped the end of its output")

// ExecState is what an engine says about a command.
type ExecState struct {
	Running bool
	// Pid is 0 until the process exists. Once Running is false, another process may have that number.
	Pid int
	// ExitCode is valid only after the command has ended. Until then Docker leaves it nil, and Podman gives 0.
	ExitCode *int
}
