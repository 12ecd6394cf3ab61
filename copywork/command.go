package copywork

import (
	"cmp"
	"regexp"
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
	// Timeout is how long the command may run. With 0, an exec has the hub's work_timeout, and a process has no limit.
	Timeout time.Duration `json:"timeout,omitempty"`
	// Grace, if set, makes a cancel or a timeout send SIGTERM, and SIGKILL only after this long.
	Grace time.Duration `json:"grace,omitempty"`
	// User is USER[:GROUP], by name or by number. If it is empty, the command runs as the container's user.
	User string `json:"user,omitempty"`
	// Stdin is all of the command's input. It is kept secret as Env is, so a stored or offered work has only SealedStdin.
	Stdin       []byte `json:"-"`
	SealedStdin []byte `json:"sealed_stdin,omitempty"`
	// Interactive keeps the stdin of a process open, for the input of those who attach to it.
	Interactive bool `json:"interactive,omitempty"`
	// Terminal, if set, gives a process a terminal of this size. All of its output is then stdout.
	Terminal *TerminalSize `json:"terminal,omitempty"`
}

// TerminalSize is the size of a terminal in characters.
type TerminalSize struct {
	Rows    uint16 `json:"rows"`
	Columns uint16 `json:"columns"`
}

// Check refuses a size that no terminal has.
func (s TerminalSize) Check() error {
	if s.Rows == 0 || s.Columns == 0 {
		return Errorf(InvalidRequest, "a terminal needs at least one row and one column")
	}
	return nil
}

// The limits of one command.
const (
	maxArgsBytes  = 1 << 20
	maxEnvBytes   = 256 << 10
	maxStdinBytes = 1 << 20
	maxGrace      = time.Hour
)

var userPattern = regexp.MustCompile(`^[^:\s\pC]{1,256}(:[^:\s\pC]{1,256})?$`)

func (c Command) check() error {
	return cmp.Or(c.checkSizes(), c.checkText(), c.checkInput())
}

func (c Command) checkSizes() error {
	const asFile = "Stage a file instead."
	switch {
	case len(c.Args) == 0 || c.Args[0] == "":
		return Errorf(InvalidRequest, "the command is empty").WithRemedy("Give a program and its arguments.")
	case c.Timeout < 0:
		return Errorf(InvalidRequest, "a timeout cannot be negative")
	case c.Grace < 0 || c.Grace > maxGrace:
		return Errorf(InvalidRequest, "a grace period cannot be negative, or longer than %s", maxGrace)
	case len(strings.Join(c.Args, " ")) > maxArgsBytes:
		return Errorf(LimitExceeded, "the arguments are larger than the limit of %d bytes", maxArgsBytes).WithRemedy(asFile)
	case len(strings.Join(c.Env, " ")) > maxEnvBytes:
		return Errorf(LimitExceeded, "the environment is larger than the limit of %d bytes", maxEnvBytes).WithRemedy(asFile)
	case len(c.Stdin) > maxStdinBytes:
		return Errorf(LimitExceeded, "stdin is larger than the limit of %d bytes", maxStdinBytes).
			WithRemedy("Send it to an interactive command, or stage it as a file.")
	}
	return nil
}

func (c Command) checkInput() error {
	if len(c.Stdin) > 0 && (c.Interactive || c.Terminal != nil) {
		return Errorf(InvalidRequest, "a command that is interactive, or has a terminal, takes no stdin with its request").
			WithRemedy("Send the input once the command has started.")
	}
	if c.Terminal != nil {
		return c.Terminal.Check()
	}
	return nil
}

func (c Command) checkText() error {
	if c.User != "" && (notText(c.User) || !userPattern.MatchString(c.User)) {
		return Errorf(InvalidRequest, "%.100q is not a user", c.User).
			WithRemedy("Give USER or USER:GROUP, by name or by number.")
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
	// CauseNotStarted says that the engine could not start the program. The exit's Message has the engine's reason.
	CauseNotStarted Cause = "not_started"
)

// CommandInfo describes a command in its receipt.
type CommandInfo struct {
	// Args has the first 4 KiB of the arguments. ArgsCut says that there are more.
	Args    []string `json:"args"`
	ArgsCut bool     `json:"args_cut,omitempty"`
	// User is the user that the request named. A list of a sandbox's commands fills in the container's own.
	User        string        `json:"user,omitempty"`
	Grace       time.Duration `json:"grace,omitempty"`
	Interactive bool          `json:"interactive,omitempty"`
	Terminal    bool          `json:"terminal,omitempty"`
	// Background says that the command is a process that needs no caller.
	Background bool `json:"background,omitempty"`
}

// Gap stands for a part of a command's output that is not kept.
type Gap struct {
	// Bytes is how much the agent's buffer has dropped. It is 0 if the agent was restarted while the command ran. All
	// later output is then lost, and its size is not known.
	Bytes int64 `json:"bytes,omitempty"`
}

// InputStatus says how far a command has taken the input of one client.
type InputStatus struct {
	// Offset counts the bytes that have been passed to the command.
	Offset int64 `json:"offset"`
	// Limit is the offset up to which the client can send without being held up.
	Limit int64 `json:"limit"`
	// Closed says that the command takes no more input.
	Closed bool `json:"closed,omitempty"`
}
