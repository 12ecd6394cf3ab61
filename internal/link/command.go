package link

import (
	"math"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/link/linkpb"
)

// encodeCommand leaves out the plain environment, which is a secret. The link carries only its encrypted form.
func encodeCommand(c *copywork.Command) *linkpb.Command {
	if c == nil {
		return nil
	}
	return &linkpb.Command{Args: c.Args, SealedEnv: c.SealedEnv, TimeoutNanoseconds: int64(c.Timeout)}
}

func decodeCommand(in *linkpb.Command) *copywork.Command {
	if in == nil {
		return nil
	}
	return &copywork.Command{
		Args:      in.GetArgs(),
		SealedEnv: in.GetSealedEnv(),
		Timeout:   time.Duration(in.GetTimeoutNanoseconds()),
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
