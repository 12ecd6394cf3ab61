//go:build manual

package cli

import (
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
	"github.com/spf13/pflag"
)

// addManual gives a program the command with which `make dist` writes its man pages.
// The build tag keeps a Markdown renderer out of the binaries that are shipped.
func addManual(root *cobra.Command) {
	root.AddCommand(&cobra.Command{
		Use: "manual DIR", Hidden: true, Args: cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			quoteMarkdown(root)
			return doc.GenManTree(
				root,
				&doc.GenManHeader{Section: "1", Source: "Sluice " + Version(), Manual: "Sluice"},
				args[0],
			)
		},
	})
}

// markup is what help texts mean literally, and cobra would render as Markdown.
var markup = strings.NewReplacer(`\`, `\\`, "*", `\*`, "_", `\_`, "<", `\<`, "[", `\[`, "~", `\~`)

func quoteMarkdown(cmd *cobra.Command) {
	cmd.DisableAutoGenTag = true
	var paragraphs []string
	for paragraph := range strings.SplitSeq(cmd.Long, "\n\n") {
		if strings.Contains("\n"+paragraph, "\n  ") { // laid out by hand
			paragraph = "```\n" + paragraph + "\n```"
		} else {
			paragraph = markup.Replace(paragraph)
		}
		paragraphs = append(paragraphs, paragraph)
	}
	cmd.Long = strings.Join(paragraphs, "\n\n")
	cmd.Flags().VisitAll(func(f *pflag.Flag) { f.Usage = markup.Replace(f.Usage) })
	for _, sub := range cmd.Commands() {
		if sub.Name() == "completion" {
			sub.Hidden = true
		}
		quoteMarkdown(sub)
	}
}
