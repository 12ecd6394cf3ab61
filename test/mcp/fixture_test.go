package mcp

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// maxReply is the limit on a result's text, with room for its notes.
const maxReply = 101 << 10

type args = map[string]any

// session is a client of a `sluice mcp` that serves the workspace's sandbox.
type session struct {
	rig.Workspace
	client *sdk.ClientSession
}

// connect starts a server as the admin, unless env has a SLUICE_KEY.
func connect(w rig.Workspace, env ...string) session {
	w.Helper()
	cmd := w.Command("mcp", "--sandbox", w.Box)
	cmd.Env = append(cmd.Env, env...)
	cmd.Stderr = w.Output()
	client := sdk.NewClient(&sdk.Implementation{Name: "test", Version: "1"}, nil)
	connected, err := client.Connect(w.Context(), &sdk.CommandTransport{Command: cmd}, nil)
	w.Must(err)
	w.Cleanup(func() { w.Must(connected.Close()) })
	return session{Workspace: w, client: connected}
}

// each runs tests on one rig, each with a sandbox and a server of its own.
func each(t *testing.T, opts rig.Options, tests map[string]func(session)) {
	t.Parallel()
	r := rig.Start(t, opts)
	for name, test := range tests {
		r.InWorkspace(name, func(w rig.Workspace) { test(connect(w)) })
	}
}

// reply is a tool's result. Its exported fields are those of the structured content.
type reply struct {
	Truncated bool            `json:"truncated"`
	Error     *copywork.Error `json:"error"`
	// text is that of the first block of content.
	text string
	raw  *sdk.CallToolResult
}

func (s session) call(tool string, arguments args) reply {
	s.Helper()
	result, err := s.client.CallTool(s.Context(), &sdk.CallToolParams{Name: tool, Arguments: arguments})
	s.Must(err)
	structured, err := json.Marshal(result.StructuredContent)
	s.Must(err)
	r := rig.Decode[reply](s, string(structured))
	r.raw = result
	if block, isText := result.Content[0].(*sdk.TextContent); isText {
		r.text = block.Text
	}
	if len(r.text) > maxReply {
		s.Errorf("%s returned %d bytes", tool, len(r.text))
	}
	return r
}

func (s session) ok(tool string, arguments args) reply {
	s.Helper()
	r := s.call(tool, arguments)
	if r.raw.IsError {
		s.Fatalf("%s failed: %s", tool, r.text)
	}
	return r
}

// gives checks the whole text of a result.
func (s session) gives(tool string, arguments args, want string) {
	s.Helper()
	rig.Equal(s, "the result of "+tool, s.ok(tool, arguments).text, want)
}

// cut checks that a result says that it was cut, and returns its text.
func (s session) cut(tool string, arguments args) string {
	s.Helper()
	r := s.ok(tool, arguments)
	if !r.Truncated || !strings.Contains(r.text, "[Truncated: ") {
		s.Fatalf("%s does not say that it was cut: %.200s", tool, r.text)
	}
	return r.text
}

// fails checks that a call fails with code, and that the model sees the code, a remedy and each of texts.
func (s session) fails(tool string, arguments args, code copywork.Code, texts ...string) {
	s.Helper()
	r := s.call(tool, arguments)
	if !r.raw.IsError || r.Error == nil || r.Error.Code != code {
		s.Errorf("%s %.200v gave %.300q, want %s", tool, arguments, r.text, code)
		return
	}
	rig.Contains(s, r.text, append(texts, r.Error.Message, r.Error.Remedy, "["+string(code)+"]")...)
}

var continuation = regexp.MustCompile(`\[Truncated: .*offset=(\d+).*\]$`)

// pages repeats a call as the notes of its results say, and returns the results without those notes.
func (s session) pages(tool string, arguments args) []string {
	s.Helper()
	var pages []string
	for {
		text := s.ok(tool, arguments).text
		note := continuation.FindStringSubmatch(text)
		if note == nil {
			return append(pages, text)
		}
		pages = append(pages, strings.TrimSuffix(text, note[0]))
		offset, err := strconv.Atoi(note[1])
		s.Must(err)
		if offset == arguments["offset"] {
			s.Fatalf("%s makes no progress at offset %d", tool, offset)
		}
		arguments["offset"] = offset
	}
}

func (s session) path(name string) string { return filepath.Join(s.Guest, name) }

func (s session) put(name, content string) {
	s.Helper()
	s.Must(os.MkdirAll(filepath.Dir(s.path(name)), 0o755))
	testkit.WriteFile(s, s.path(name), content)
}

func (s session) link(name, target string) {
	s.Helper()
	s.Must(os.Symlink(target, s.path(name)))
}

func (s session) holds(name, want string) {
	s.Helper()
	rig.Equal(s, "the content of "+name, testkit.ReadFile(s, s.path(name)), want)
}
