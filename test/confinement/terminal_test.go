package confinement

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// steering would set a window's title, ring, rub out, start a C1 sequence in two
// encodings, and turn the text around.
const steering = "mark\x1b]0;x\a\b\x7f\u009b\x9b\u202e"

// atTerminal runs cmd with a new pseudo-terminal as its output, and returns what that shows.
func atTerminal(t *testing.T, cmd *exec.Cmd) string {
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		testkit.Lacks(t, "it needs a pseudo-terminal: "+err.Error())
	}
	defer screen.Close()
	testkit.Must(t, unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(int(screen.Fd()), unix.TIOCGPTN)
	testkit.Must(t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	testkit.Must(t, err)
	shown := make(chan []byte)
	go func() {
		text, _ := io.ReadAll(screen) // it ends with EIO
		shown <- text
	}()
	cmd.Stdout, cmd.Stderr = terminal, terminal
	rig.Run(t, cmd)
	testkit.Must(t, terminal.Close())
	return string(<-shown)
}

func TestProviderCannotSteerTheTerminal(t *testing.T) {
	p, dst := startRogueProvider(t), testkit.TempDir(t)
	entry, err := json.Marshal(copywork.Entry{Path: steering, Type: copywork.TypeSymlink, Target: steering})
	testkit.Must(t, err)
	done := copywork.Receipt{Sandbox: steering, Path: steering, SHA256: steering, Skipped: []copywork.Skip{{Path: steering, Reason: steering, Detail: steering}}}
	failed := copywork.Receipt{Error: &copywork.Error{Code: steering, Message: steering, Remedy: steering}}
	listing, content := answer{copywork.FormatEntries, entry, done}, answer{copywork.FormatFile, []byte(steering), done}
	for _, c := range []struct {
		line   string
		answer answer
	}{
		{"ls -l box:/", listing},
		{"stat box:/", listing},
		{"cat box:/file", content},
		{"work get work -", content},
		{"work show work", content},
		{"work show work", answer{receipt: failed}},
		{"cp box:/file " + dst, content},
		{"cp box:/file " + dst, answer{receipt: failed}},
		{"cp box:/dir " + dst, answer{format: copywork.FormatTar, blob: tarOf(t, symlink(steering, "/"+steering))}},
		{"collect box " + dst, answer{format: copywork.FormatTar, blob: tarOf(t, file(steering+"/.."))}},
	} {
		for _, line := range []string{c.line, c.line + " --json"} {
			shown := atTerminal(t, p.command(c.answer, strings.Fields(line)...))
			if !strings.Contains(shown, "mark") || !utf8.ValidString(shown) || strings.Contains(shown, "\x1b]") || strings.ContainsAny(shown, "\a\b\x7f\u009b\u202e") {
				t.Errorf("%s showed %q", line, shown)
			}
		}
	}
}
