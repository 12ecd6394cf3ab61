package mcpserver

import (
	"fmt"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"example.com/sluice/copywork"
)

// result is what a tool has to say.
type result struct {
	text string
	// notes tell what the text does not show, such as that it was cut.
	notes []string
	// isJSON keeps the notes out of the text, which a program may parse.
	isJSON    bool
	truncated bool
	exitCode  *int
	// media, if set, is the whole result.
	media mcp.Content
}

func (r *result) note(format string, args ...any) {
	r.notes = append(r.notes, "["+fmt.Sprintf(format, args...)+"]")
}

// noteCut records that something is missing from the text. The note must say how to get it.
func (r *result) noteCut(format string, args ...any) {
	r.truncated = true
	r.note("Truncated: "+format, args...)
}

// noteReceipt passes on what the agent has skipped, and what it has had to assume.
func (r *result) noteReceipt(receipt copywork.Receipt) {
	const maxSkips = 10
	shown := receipt.Skipped[:min(len(receipt.Skipped), maxSkips)]
	for _, skip := range shown {
		detail := shorten(copywork.Printable(skip.Detail), maxLineBytes)
		r.note("Skipped %s (%s): %s", shorten(showPath(skip.Path), maxLineBytes), skip.Reason, detail)
	}
	if more := receipt.SkippedTotal - int64(len(shown)); more > 0 {
		r.note("Skipped %d more.", more)
	}
	if receipt.Warning != "" {
		r.note("Warning: %s", copywork.Printable(receipt.Warning))
	}
}

// String returns the text with the notes below it.
func (r result) String() string { return joinLines(r.text, strings.Join(r.notes, "\n")) }

// joinLines puts below on a line of its own after above. Either may be empty.
func joinLines(above, below string) string {
	if above == "" || below == "" || strings.HasSuffix(above, "\n") {
		return above + below
	}
	return above + "\n" + below
}

// structured is a result for a program to read. The reference server has only its Content.
type structured struct {
	Content   string          `json:"content"`
	Notes     []string        `json:"notes,omitempty"`
	Truncated bool            `json:"truncated,omitempty"`
	ExitCode  *int            `json:"exitCode,omitempty"`
	Error     *copywork.Error `json:"error,omitempty"`
}

// structuredSchema covers failures too, because some clients hold every result to it.
func structuredSchema() *jsonschema.Schema {
	return &jsonschema.Schema{Type: "object", Required: []string{"content"}, Properties: properties{
		"content":   text(""),
		"notes":     texts("What was cut, skipped or replaced."),
		"truncated": flag(""),
		"exitCode":  {Type: "integer"},
		"error":     {Type: "object", Description: "Its code, message, remedy and retryable."},
	}}
}

// reply returns the result in the protocol's form. A failure is a result too, so that the model gets to see it.
func (r result) reply(err error) *mcp.CallToolResult {
	if r.media != nil {
		return &mcp.CallToolResult{Content: []mcp.Content{r.media}}
	}
	out := structured{Content: r.String(), Notes: r.notes, Truncated: r.truncated, ExitCode: r.exitCode}
	if err != nil {
		out.Error = boundedError(err)
		out.Content = joinLines(describeError(err), out.Content)
	}
	content := []mcp.Content{&mcp.TextContent{Text: out.Content}}
	if r.isJSON && len(r.notes) > 0 {
		out.Content = r.text
		content = []mcp.Content{&mcp.TextContent{Text: r.text}, &mcp.TextContent{Text: strings.Join(r.notes, "\n")}}
	}
	return &mcp.CallToolResult{Content: content, StructuredContent: out, IsError: err != nil}
}

// boundedError shortens an error's message, which may repeat an argument of any size.
func boundedError(err error) *copywork.Error {
	const maxMessageBytes = 2 << 10
	e := *copywork.AsError(err)
	e.Message = shorten(e.Message, maxMessageBytes)
	return &e
}

func describeError(err error) string {
	e := boundedError(err)
	return joinLines(fmt.Sprintf("Error - %s [%s]", e.Message, e.Code), e.Remedy)
}
