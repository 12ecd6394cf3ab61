package main

import (
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"sync"
	"syscall"

	keys "github.com/moby/term"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
)

// detachKeys is the value of --detach-keys.
type detachKeys struct {
	text     string
	sequence []byte
}

func (d *detachKeys) add(cmd *cobra.Command) {
	_ = d.Set("ctrl-p,ctrl-q") // It is valid.
	cmd.Flags().Var(d, "detach-keys", "the keys that detach from the command's terminal, or \"\" for none")
}

func (d *detachKeys) Set(text string) (err error) {
	*d = detachKeys{text: text}
	if text != "" {
		d.sequence, err = keys.ToBytes(text)
	}
	return err
}

func (d *detachKeys) String() string { return d.text }
func (d *detachKeys) Type() string   { return "keys" }

// console is the user's terminal, while a command's own terminal takes its place. Stdin need not be a terminal.
type console struct {
	input   io.Reader
	resizes chan copywork.TerminalSize
	// restore is nil until takeOver has been called. reset says that the command has not tidied up after itself.
	restore func(reset bool)
}

func newConsole(detach detachKeys) *console {
	c := &console{input: os.Stdin, resizes: make(chan copywork.TerminalSize)}
	if isTerminal(os.Stdin) && len(detach.sequence) > 0 {
		c.input = detachReader{keys.NewEscapeProxy(os.Stdin, detach.sequence)}
	}
	return c
}

type detachReader struct{ io.Reader }

func (r detachReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if errors.As(err, new(keys.EscapeError)) {
		err = client.ErrDetach
	}
	return n, err
}

// resetModes undoes what a full-screen program may have left on: the alternate screen, attributes, a hidden cursor,
// application keys, mouse and focus reports, and bracketed paste. Leaving the alternate screen restores the cursor, so
// it is saved first, in case that screen is not in use.
const resetModes = "\x1b7\x1b[?1049l\x1b[0m\x1b[?25h\x1b[?1l\x1b>\x1b[?1000;1002;1003;1004;1006l\x1b[?2004l\r\n"

// takeOver puts the terminal into raw mode, and starts to report its size. If ctx ends, it restores the terminal at once,
// because a second signal would end the process before giveBack is called.
func (c *console) takeOver(ctx context.Context) {
	watching, stopWatching := context.WithCancel(ctx)
	go watchSize(watching, c.resizes)
	stdin := int(os.Stdin.Fd())
	before, err := term.MakeRaw(stdin)
	var once sync.Once
	c.restore = func(reset bool) {
		once.Do(func() {
			stopWatching()
			if err == nil {
				_ = term.Restore(stdin, before) // This fails only if the terminal has gone.
			}
			if reset && isTerminal(os.Stdout) {
				_, _ = os.Stdout.WriteString(resetModes)
			}
		})
	}
	fatal := make(chan os.Signal, 1)
	signal.Notify(fatal, syscall.SIGQUIT, syscall.SIGABRT)
	go func() {
		defer signal.Stop(fatal)
		select {
		case <-watching.Done():
			c.restore(true)
		case received := <-fatal:
			c.restore(true)
			os.Exit(signalExitBase + int(received.(syscall.Signal)))
		}
	}()
}

// giveBack restores the terminal. r is the command's receipt, as far as it is known. c may be nil.
func (c *console) giveBack(r copywork.Receipt) {
	if c != nil && c.restore != nil {
		exitedByItself := r.State == copywork.StateDone && r.Exit != nil && r.Exit.Code <= signalExitBase
		c.restore(!exitedByItself)
	}
}

// terminalSize returns the size of the user's terminal, or the usual one if there is none.
func terminalSize() copywork.TerminalSize {
	if size, found := findTerminalSize(); found {
		return size
	}
	return copywork.TerminalSize{Rows: 24, Columns: 80}
}

func findTerminalSize() (_ copywork.TerminalSize, found bool) {
	for _, f := range []*os.File{os.Stdout, os.Stdin} {
		if columns, rows, err := term.GetSize(int(f.Fd())); err == nil && columns > 0 && rows > 0 {
			return copywork.TerminalSize{Rows: uint16(rows), Columns: uint16(columns)}, true
		}
	}
	return copywork.TerminalSize{}, false
}

// watchSize sends the terminal's size, and then each new size, until ctx ends.
func watchSize(ctx context.Context, sizes chan<- copywork.TerminalSize) {
	mayHaveChanged, stop := resizeEvents()
	defer stop()
	for last := (copywork.TerminalSize{}); ; {
		if size, found := findTerminalSize(); found && size != last {
			last = size
			select {
			case sizes <- size:
			case <-ctx.Done():
			}
		}
		select {
		case <-mayHaveChanged:
		case <-ctx.Done():
			return
		}
	}
}
