package mcpserver

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/aymanbagabas/go-udiff"
	"github.com/google/jsonschema-go/jsonschema"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/edit"
)

type editArgs struct {
	Path   string        `json:"path"`
	Edits  []replacement `json:"edits"`
	DryRun bool          `json:"dryRun"`
}

type replacement struct {
	OldText string `json:"oldText"`
	NewText string `json:"newText"`
}

func (s *server) editFileTool() tool {
	oneEdit := object(properties{
		"oldText": text("The text to replace. It must be in the file exactly once, with the same spaces and indentation."),
		"newText": text("The text to put in its place."),
	}, "oldText", "newText")
	return tool{
		name:  "edit_file",
		title: "Edit a file",
		description: "Replace pieces of text in a file of up to 16 MiB in the sandbox, and return a unified diff. Either " +
			"all edits are applied or none. The file keeps its mode and owner, and another editor's change is not lost. " +
			"In a file whose lines all end in CRLF, a newline in an edit stands for CRLF.",
		needs:  []client.Permission{client.Read, client.Write},
		effect: alters,
		input: object(properties{
			"path": pathTo("The file"),
			"edits": &jsonschema.Schema{
				Type:        "array",
				Items:       oneEdit,
				Description: "The edits. Each applies to the text that the edits before it have left.",
			},
			"dryRun": flag("Only show the diff, and change nothing."),
		}, "path", "edits"),
		call: taking(s.editFile),
	}
}

func (s *server) editFile(ctx context.Context, args editArgs) (result, error) {
	file, err := s.resolve(args.Path)
	if err != nil {
		return result{}, err
	}
	if len(args.Edits) == 0 {
		return result{}, invalid("edits is empty").WithRemedy("Give at least one oldText with its newText.")
	}
	var before, after string
	err = edit.Retry(ctx, func() (err error) {
		before, after, err = s.editOnce(ctx, file, args)
		return err
	})
	if err != nil {
		return result{}, err
	}
	r := showDiff(showPath(file.Path), before, after)
	if args.DryRun {
		r.note("This was a dry run. Nothing was changed.")
	}
	return r, nil
}

// editOnce reads the file, and writes the edited text on the condition that the file is still as it was read.
func (s *server) editOnce(ctx context.Context, file client.Remote, args editArgs) (before, after string, err error) {
	s.changes.RLock()
	defer s.changes.RUnlock()
	entry, err := s.stat(ctx, file)
	if err != nil {
		return "", "", err
	}
	content := edit.Buffer{Name: file.Path, Remedy: "Change it with a command in the sandbox."}
	read, err := s.client.Read(ctx, file, &content, client.ReadOptions{FollowLinks: true})
	if err != nil {
		return "", "", err
	}
	before = content.String()
	if strings.Contains(before, "\x00") {
		return "", "", errBinary(file).WithRemedy(content.Remedy)
	}
	after, err = applyEdits(ctx, before, args.Edits)
	if err != nil || args.DryRun || after == before {
		return before, after, err
	}
	_, err = s.client.WriteFile(ctx, file, strings.NewReader(after), client.Options{
		Owner:       &copywork.Owner{UID: entry.UID, GID: entry.GID},
		FollowLinks: true,
		Condition:   copywork.Condition{IfMatch: []string{read.Receipt.SHA256}},
	})
	return before, after, err
}

func applyEdits(ctx context.Context, content string, edits []replacement) (string, error) {
	for i, e := range edits {
		err := ctx.Err()
		if e.OldText == "" {
			err = invalid(
				"oldText is empty",
			).WithRemedy("Nothing was changed. Give text that is in the file, or use write_file.")
		}
		if err == nil {
			content, err = edit.Replace(content, e.OldText, e.NewText, false)
		}
		if errors.Is(err, edit.ErrAmbiguous) {
			err = edit.ErrAmbiguous.WithRemedy("Nothing was changed. Include more of the text around it in oldText.")
		}
		if err != nil {
			return "", copywork.AsError(err).Within(fmt.Sprintf("edit %d of %d", i+1, len(edits)))
		}
	}
	return content, nil
}

// showDiff returns a unified diff in a Markdown code block.
func showDiff(name, before, after string) result {
	// A diff takes memory for each line, however short the line is.
	const maxDiffLines = 500_000
	const remedy = "That does not affect the edits. read_text_file shows the file."
	var r result
	if before == after {
		r.text = "The edits leave the file as it is."
		return r
	}
	if max(strings.Count(before, "\n"), strings.Count(after, "\n")) > maxDiffLines {
		r.noteCut("a file of more than %d lines gets no diff. %s", maxDiffLines, remedy)
		return r
	}
	diff := udiff.Unified(name, name, before, after)
	shown := wholeLines(diff, maxOutputBytes)
	// Each line of a diff starts with a sign or a space, so only a line of context can look like the end of the block.
	fence := "```"
	for strings.Contains(shown, " "+fence) && len(fence) < maxLineBytes {
		fence += "`"
	}
	r.setText(joinLines(fence+"diff\n"+shown, fence+"\n"))
	if len(shown) < len(diff) {
		r.noteCut("the diff has %d bytes. %s", len(diff), remedy)
	}
	return r
}
