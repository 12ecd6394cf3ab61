package copywork

import (
	"slices"
	"strings"
	"time"
	"unicode/utf8"
)

// Command is a program to run in a sandbox.
type Command struct {
	// Args is the program and its arguments. No shell sees them.
	Args []string `json:"args"`
	// Env holds NAME=VALUE, in addition to the sandbox's own. It is a secret, so a
	// stored or offered work has only SealedEnv.
	Env []string `json:"-"`
	// SealedEnv is Env, encrypted to the key of the work's provider.
	SealedEnv []byte `json:"sealed_env,omitempty"`
	// Timeout is how long the command may run. With 0, only the hub's limit for all work applies.
	Timeout time.Duration `json:"timeout,omitempty"`
}

// maxCommandBytes bounds the arguments, and the environment, of one command.
const maxCommandBytes = 256 << 10

func (c Command) check() error {
	switch {
	case len(c.Args) == 0 || c.Args[0] == "":
		return Errorf(InvalidRequest, "the command is empty").WithRemedy("Give a program and its arguments.")
	case c.Timeout < 0:
		return Errorf(InvalidRequest, "a timeout cannot be negative")
	case max(len(strings.Join(c.Args, " ")), len(strings.Join(c.Env, " "))) > maxCommandBytes:
		const message = "the arguments or the environment are larger than the limit of %d bytes"
		return Errorf(LimitExceeded, message, maxCommandBytes).WithRemedy("Stage a file instead.")
	}
	const asFile = "Container engines take only text. Stage other bytes as a file."
	if i := slices.IndexFunc(c.Args, notText); i >= 0 {
		return Errorf(InvalidRequest, "argument %d has a NUL, or is not UTF-8", i).WithRemedy(asFile)
	}
	// An error identifies an entry by its number, because any part of the entry may be a secret.
	for i, entry := range c.Env {
		if notText(entry) {
			return Errorf(InvalidRequest, "entry %d of the environment has a NUL, or is not UTF-8", i+1).WithRemedy(asFile)
		}
		if strings.IndexByte(entry, '=') < 1 {
			return Errorf(InvalidRequest, "entry %d of the environment is not NAME=VALUE", i+1)
		}
	}
	return nil
}

func notText(s string) bool { return !utf8.ValidString(s) || strings.Contains(s, "\x00") }

// Exit is how a command ended.
type Exit struct {
	// Code is the exit code, as the engine gave it.
	Code int `json:"code"`
	// Cause is set only if it was observed. With CauseSignal, Signal has the signal's name, such as "SIGKILL".
	Cause  Cause  `json:"cause,omitempty"`
	Signal string `json:"signal,omitempty"`
	// Message says what else is known, or what the engine cannot tell.
	Message string `json:"message,omitempty"`
	// StdoutCut and StderrCut say that a stream went past its limit, and lost the rest.
	StdoutCut bool `json:"stdout_cut,omitempty"`
	StderrCut bool `json:"stderr_cut,omitempty"`
}

// Cause is what ended a command that did not exit by itself.
type Cause string

// The causes that can be observed.
const (
	CauseSignal  Cause = "signal"
	CauseTimeout Cause = "timeout"
	CauseMemory  Cause = "memory"
)
