package confinement

import (
	"encoding/json"
	"io"
	"os/exec"
	"strings"
	"testing"
	"unicode/utf8"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// controlSequences would set a window's title, ring, rub out, start a C1 sequence in two
// encodings, and turn the text around.
const controlSequences = "mark\x1b]0;x\a\b\x7f\u009b\x9b\u202e"

// atTerminal runs cmd with a new pseudo-terminal as its output, and returns what that shows.
func atTerminal(t *testing.T, cmd *exec.Cmd) string {
	screen, terminal := rig.Terminal(t)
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
	t.Parallel()
	p, dst := startRogueProvider(t), testkit.TempDir(t)
	entry, err := json.Marshal(
		copywork.Entry{Path: controlSequences, Type: copywork.TypeSymlink, Target: controlSequences},
	)
	testkit.Must(t, err)
	done := copywork.Receipt{
		Sandbox: controlSequences,
		Path:    controlSequences,
		SHA256:  controlSequences,
		Skipped: []copywork.Skip{{Path: controlSequences, Reason: controlSequences, Detail: controlSequences}},
	}
	failed := copywork.Receipt{
		Error: &copywork.Error{Code: controlSequences, Message: controlSequences, Remedy: controlSequences},
	}
	listing, content := answer{
		copywork.FormatEntries,
		entry,
		done,
	}, answer{
		copywork.FormatFile,
		[]byte(controlSequences),
		done,
	}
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
		{"cp box:/dir " + dst, answer{format: copywork.FormatTar,
			blob: tarOf(t, symlink(controlSequences, "/"+controlSequences))}},
		{"collect box " + dst, answer{format: copywork.FormatTar, blob: tarOf(t, file(controlSequences+"/.."))}},
	} {
		for _, line := range []string{c.line, c.line + " --json"} {
			shown := atTerminal(t, p.command(c.answer, strings.Fields(line)...))
			if !strings.Contains(shown, "mark") || !utf8.ValidString(shown) || strings.Contains(shown, "\x1b]") ||
				strings.ContainsAny(shown, "\a\b\x7f\u009b\u202e") {
				t.Errorf("%s showed %q", line, shown)
			}
		}
	}
}
