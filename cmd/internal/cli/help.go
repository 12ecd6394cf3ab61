package cli

import (
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"
)

// fitHelp wraps help texts to the terminal's width. It does not wrap usage lines or examples, so that they can be
// pasted.
func fitHelp(root *cobra.Command) {
	plain := root.HelpFunc()
	root.SetHelpFunc(func(cmd *cobra.Command, args []string) {
		width, _, err := term.GetSize(int(os.Stdout.Fd()))
		if err != nil || width == 0 {
			plain(cmd, args)
			return
		}
		var help strings.Builder
		cmd.SetOut(&help)
		plain(cmd, args)
		cmd.SetOut(nil)
		_, _ = io.WriteString(os.Stdout, fit(help.String(), width))
	})
}

func fit(help string, width int) string {
	sections := strings.Split(strings.TrimRight(help, "\n"), "\n\n")
	for i, section := range sections {
		if strings.HasPrefix(section, "Usage:") || strings.HasPrefix(section, "Examples:") {
			continue
		}
		lines := strings.Split(section, "\n")
		if !strings.Contains(section, "\n ") { // prose
			lines = []string{strings.Join(lines, " ")}
		}
		for j, line := range lines {
			lines[j] = wrap(line, width)
		}
		sections[i] = strings.Join(lines, "\n")
	}
	return strings.Join(sections, "\n\n") + "\n"
}

// wrap wraps one line of help. It wraps prose at a readable length. It wraps a row of a list within its last column, or
// below its first column if the last would be too narrow.
func wrap(line string, width int) string {
	const readable, narrowest, indent = 88, 30, "        "
	head, margin := "", ""
	if column := strings.LastIndex(line, "  "); column < 0 {
		width = min(width, readable)
	} else {
		head = line[:column+2]
		line = line[column+2:]
		margin = strings.Repeat(" ", column+2)
		if len(head+line) <= width {
			return head + line
		}
		if width-len(margin) < narrowest {
			head = strings.TrimRight(head, " ") + "\n" + indent
			margin = indent
		}
	}
	var rows []string
	for _, word := range strings.Fields(line) {
		if last := len(rows) - 1; last >= 0 && len(margin)+len(rows[last])+1+len(word) <= width {
			rows[last] += " " + word
		} else {
			rows = append(rows, word)
		}
	}
	return head + strings.Join(rows, "\n"+margin)
}
