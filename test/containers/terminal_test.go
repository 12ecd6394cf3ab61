//go:build containers

package containers

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// terminal is a user's pseudo-terminal, in which sluice runs.
type terminal struct {
	*rig.Process
	t           testing.TB
	screen, tty *os.File
	// modes are those from before sluice was started.
	modes unix.Termios

	mu     sync.Mutex
	unseen []byte
}

func (s fixture) atTerminal(args ...string) *terminal {
	term := &terminal{t: s.T}
	term.screen, term.tty = rig.Terminal(s.T)
	s.T.Cleanup(func() { _ = term.tty.Close() })
	term.modes = term.currentModes()
	cmd := s.Command(args...)
	cmd.Stdin = term.tty
	cmd.Stdout = term.tty
	cmd.SysProcAttr.Setsid = true
	cmd.SysProcAttr.Setctty = true
	term.Process = rig.Launch(s.T, cmd)
	go func() { _, _ = io.Copy(term, term.screen) }()
	return term
}

func (term *terminal) Write(p []byte) (int, error) {
	term.mu.Lock()
	defer term.mu.Unlock()
	term.unseen = append(term.unseen, p...)
	return len(p), nil
}

func (term *terminal) currentModes() unix.Termios {
	modes, err := unix.IoctlGetTermios(int(term.tty.Fd()), unix.TCGETS)
	testkit.Must(term.t, err)
	return *modes
}

func (term *terminal) press(keys string) *terminal {
	_, err := term.screen.WriteString(keys)
	testkit.Must(term.t, err)
	return term
}

// expect waits until the screen shows text, after what it was last expected to show.
func (term *terminal) expect(text string) {
	term.t.Helper()
	testkit.Eventually(term.t, fmt.Sprintf("the screen shows %q", text), func() bool {
		term.mu.Lock()
		defer term.mu.Unlock()
		_, after, found := bytes.Cut(term.unseen, []byte(text))
		if found {
			term.unseen = after
		}
		return found
	})
}

// wait returns how sluice ended, and checks that it has restored the terminal.
func (term *terminal) wait() rig.Result {
	term.t.Helper()
	r := term.Wait()
	rig.Equal(term.t, "the terminal's modes", term.currentModes(), term.modes)
	return r
}

func TestAShellAtATerminal(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s, b := serve(t, e.source(true)), e.run(t, "")
		term := s.atTerminal("exec", b.name, "-it", "--", "sh")
		term.expect("# ")
		rig.Equal(t, "whether the terminal is raw", term.currentModes().Lflag&(unix.ICANON|unix.ECHO|unix.ISIG), 0)
		term.press(`until test "$(stty size)" = "24 80"; do sleep 0.1; done; printf '\033[1m%s' bold` + "\r").
			expect("\x1b[1mbold")

		testkit.Must(t, unix.IoctlSetWinsize(int(term.screen.Fd()), unix.TIOCSWINSZ, &unix.Winsize{Row: 50, Col: 132}))
		term.press(`until test "$(stty size)" = "50 132"; do sleep 0.1; done; echo re''sized` + "\r").expect("resized")

		term.press("sleep 921\r")
		testkit.Eventually(t, "it sleeps", func() bool { return b.sleepers() == "sleep 921" })
		term.press("\x03").expect("# ")
		term.press(`printf 'asked:\033[6n\033]11;?\007again'` + "\r").expect("asked:\x1b[6n")
		term.press("KEPT=here; echo status $?\r").expect("status 0")

		detached := term.press("\x10\x11").wait().OK()
		listed := s.commandsIn(b)[0]
		rig.Contains(t, detached.Stderr, "sluice attach "+listed.ID)
		rig.Equal(t, "whether it is in the background", listed.Command.Background, true)

		first := s.atTerminal("attach", listed.ID, "--detach-keys", "ctrl-a,d")
		first.expect("asked:again")
		second := s.atTerminal("attach", listed.ID)
		second.expect("resized")
		first.press("echo still $KEPT\r").expect("still here")
		second.expect("still here")
		first.press("\x01d").wait().OK()
		rig.Equal(t, "the shell's exit code", second.press("exit 6\r").wait().Exit, 6)
	}, docker, podman)
}

func TestTheTerminalIsRestoredHoweverItEnds(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s, b := serve(t, e.source(true)), e.run(t, "")
		const hideCursor, showCursor = "\x1b[?25l", "\x1b[?25h"
		for name, end := range map[string]func(*terminal){
			"SIGTERM":  func(term *terminal) { term.Signal(syscall.SIGTERM) },
			"a cancel": func(*terminal) { s.Sluice("work", "cancel", s.commandsIn(b)[0].ID).OK() },
			"the agent's stop": func(*terminal) {
				s.Agent.Stop().OK()
				s.Agent.Start()
			},
			"the agent's crash": func(*terminal) { s.Agent.KillAndRestart() },
		} {
			term := s.atTerminal(script(b, `printf '\033[?25l'; exec sleep 922`, "-t")...)
			term.expect(hideCursor)
			end(term)
			term.wait().Fails(ownFailure, copywork.Canceled, "has ended")
			term.expect(showCursor)
			rig.Equal(t, "what is left after "+name, b.sleepers(), "")
		}
		term := s.atTerminal(script(b, "echo begun; exec sleep 922", "-t")...)
		term.expect("begun")
		term.Signal(syscall.SIGQUIT)
		rig.Equal(t, "the exit code after SIGQUIT", term.wait().Exit, 131)
	}, docker)
}

func TestOnlyATerminalCommandSteersTheTerminal(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s, b := serve(t, e.source(true)), e.run(t, "")
		const steer = `printf '\033[2Jend'; exec sleep 923`
		id := s.background(b, steer, "-t")
		for _, args := range [][]string{
			script(b, steer, "-i"), {"logs", "--follow", id}, {"attach", "--no-stdin", id},
			{"attach", s.background(b, steer, "-i")},
		} {
			s.atTerminal(args...).expect(copywork.Printable("\x1b[2Jend"))
		}
	}, docker)
}
