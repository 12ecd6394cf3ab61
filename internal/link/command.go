package link

import (
	"math"
	"syscall"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/link/linkpb"
	"example.com/sluice/internal/live"
)

// encodeCommand leaves out the plain environment and stdin, which are secrets. The link carries them encrypted.
func encodeCommand(c *copywork.Command) *linkpb.Command {
	if c == nil {
		return nil
	}
	return &linkpb.Command{
		Args:               c.Args,
		SealedEnv:          c.SealedEnv,
		TimeoutNanoseconds: int64(c.Timeout),
		GraceNanoseconds:   int64(c.Grace),
		User:               c.User,
		SealedStdin:        c.SealedStdin,
		Interactive:        c.Interactive,
		Terminal:           encodeTerminalSize(c.Terminal),
	}
}

func decodeCommand(in *linkpb.Command) *copywork.Command {
	if in == nil {
		return nil
	}
	return &copywork.Command{
		Args:        in.GetArgs(),
		SealedEnv:   in.GetSealedEnv(),
		Timeout:     time.Duration(in.GetTimeoutNanoseconds()),
		Grace:       time.Duration(in.GetGraceNanoseconds()),
		User:        in.GetUser(),
		SealedStdin: in.GetSealedStdin(),
		Interactive: in.GetInteractive(),
		Terminal:    decodeTerminalSize(in.GetTerminal()),
	}
}

func encodeTerminalSize(s *copywork.TerminalSize) *linkpb.TerminalSize {
	if s == nil {
		return nil
	}
	return &linkpb.TerminalSize{Rows: uint32(s.Rows), Columns: uint32(s.Columns)}
}

func decodeTerminalSize(in *linkpb.TerminalSize) *copywork.TerminalSize {
	if in == nil {
		return nil
	}
	return &copywork.TerminalSize{Rows: uint16(in.GetRows()), Columns: uint16(in.GetColumns())}
}

func encodeTarget(t live.Target) *linkpb.LiveTarget {
	if t.Work == "" {
		return nil
	}
	return &linkpb.LiveTarget{
		Work:        t.Work,
		Client:      t.Client,
		Signal:      int32(t.Signal),
		Output:      int32(t.Output),
		Offset:      t.Offset,
		SendsInput:  t.SendsInput,
		InputOffset: t.InputOffset,
	}
}

func decodeTarget(in *linkpb.LiveTarget) live.Target {
	return live.Target{
		Work:        in.GetWork(),
		Client:      in.GetClient(),
		Signal:      syscall.Signal(in.GetSignal()),
		Output:      live.OutputMode(in.GetOutput()),
		Offset:      max(in.GetOffset(), 0),
		SendsInput:  in.GetSendsInput(),
		InputOffset: max(in.GetInputOffset(), 0),
	}
}

func encodeExit(e *copywork.Exit) *linkpb.Exit {
	if e == nil {
		return nil
	}
	return &linkpb.Exit{
		Code:      uint32(e.Code),
		Cause:     string(e.Cause),
		Signal:    e.Signal,
		Message:   sanitize(e.Message),
		StdoutCut: e.StdoutCut,
		StderrCut: e.StderrCut,
	}
}

func decodeExit(in *linkpb.Exit) *copywork.Exit {
	if in == nil {
		return nil
	}
	return &copywork.Exit{
		// A shell sees only the low 8 bits of the client's exit code, so a code such as 256 would look like success.
		Code:      int(min(in.GetCode(), math.MaxUint8)),
		Cause:     copywork.Cause(sanitize(in.GetCause())),
		Signal:    sanitize(in.GetSignal()),
		Message:   sanitize(in.GetMessage()),
		StdoutCut: in.GetStdoutCut(),
		StderrCut: in.GetStderrCut(),
	}
}
