package mcp

import (
	"slices"
	"strings"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

func TestServer(t *testing.T) {
	each(t, rig.Options{}, map[string]func(session){
		"a key gets only the tools that it allows":    toolsFollowTheKey,
		"the annotations say what a tool can do":      annotations,
		"a sandbox out of reach fails at the start":   failsAtTheStart,
		"unknown or impossible arguments are refused": badArguments,
	})
}

func toolsFollowTheKey(s session) {
	const always = "list_allowed_directories "
	const read = "read_text_file read_file read_multiple_files read_media_file list_directory list_directory_with_sizes " +
		"directory_tree search_files grep get_file_info "
	const write = "write_file create_directory "
	for allow, tools := range map[string]string{
		"read":       always + read,
		"write":      always + write,
		"exec":       always + "run_command",
		"read,write": always + read + write + "edit_file move_file",
		"admin":      always + read + write + "edit_file move_file run_command",
	} {
		limited := connect(s.Workspace, "SLUICE_KEY="+s.Rig.NewKey(allow))
		var offered []string
		for tool, err := range limited.client.Tools(s.Context(), nil) {
			s.Must(err)
			offered = append(offered, tool.Name)
		}
		slices.Sort(offered)
		want := slices.Sorted(strings.FieldsSeq(tools))
		rig.Equal(s, "the tools for "+allow, strings.Join(offered, " "), strings.Join(want, " "))
		if allow == "write" {
			limited.ok("write_file", args{"path": "made", "content": "blind"})
			s.holds("made", "blind")
		}
	}
}

func annotations(s session) {
	destructive := []string{"write_file", "edit_file", "move_file", "run_command"}
	for tool, err := range s.client.Tools(s.Context(), nil) {
		s.Must(err)
		destroys := slices.Contains(destructive, tool.Name)
		rig.Equal(s, "destructive of "+tool.Name, *tool.Annotations.DestructiveHint, destroys)
		rig.Equal(s, "read-only of "+tool.Name, tool.Annotations.ReadOnlyHint, !destroys && tool.Name != "create_directory")
		rig.Equal(s, "open world of "+tool.Name, *tool.Annotations.OpenWorldHint, tool.Name == "run_command")
	}
}

func failsAtTheStart(s session) {
	elsewhere := s.Sluice("key", "create", "--allow", "read", "--sandbox", "other").OK().Line()
	s.Rig.SluiceAs(elsewhere, "mcp", "--sandbox", s.Box).Fails(1, copywork.Forbidden, s.Box)
	s.Rig.SluiceAs(s.Rig.NewKey("write"), "mcp", "--sandbox", "nope").Fails(1, copywork.SandboxNotFound, "nope")
	s.Sluice("mcp").Fails(2, copywork.InvalidRequest, "sandbox")
	missing := s.Sluice("mcp", "--json", "--sandbox", "nope").Fails(1, copywork.SandboxNotFound, "nope")
	rig.Equal(s, "stdout", missing.Stdout, "")
}

func badArguments(s session) {
	s.put("f", "text\n")
	before := testkit.Snap(s, s.Guest)
	const invalid = copywork.InvalidRequest
	s.fails("write_file", args{"path": "f", "content": "x", "append": true}, invalid, "append", "content, path")
	s.fails("write_file", args{"path": "f"}, invalid, "content")
	s.fails("write_file", args{"path": "f", "content": nil}, invalid, "content")
	s.fails("write_file", args{"path": "~/f", "content": "x"}, copywork.InvalidPath, "~")
	s.fails("write_file", args{"path": "", "content": "x"}, copywork.InvalidPath, "empty")
	s.fails("edit_file", args{"path": "f", "edits": []args{{"oldText": "t", "newText": "", "all": true}}}, invalid, "all")
	s.fails("edit_file", args{"path": "f", "edits": []args{}}, invalid, "empty")
	s.fails("read_text_file", args{"path": "f", "head": 1, "tail": 1}, invalid, "tail")
	for _, head := range []any{0, -1, 1.5, 1e30, "1", strings.Repeat("1", 1<<20)} {
		s.fails("read_text_file", args{"path": "f", "head": head}, invalid, "arguments")
	}
	s.fails("list_directory_with_sizes", args{"path": ".", "sortBy": "age"}, invalid, "sortBy")
	s.fails("list_directory_with_sizes", args{"path": ".", "sortBy": "size", "offset": 1}, invalid, "offset")
	s.fails("search_files", args{"path": ".", "pattern": "[a"}, invalid, "glob")
	s.fails("search_files", args{"path": ".", "pattern": strings.Repeat("{a,b}", 30)}, invalid, "expand")
	s.fails("search_files", args{"path": ".", "pattern": strings.Repeat("*", 5000)}, invalid, "5000 bytes")
	s.fails("grep", args{"pattern": "("}, invalid)
	s.fails("run_command", args{}, invalid, "either")
	s.fails("run_command", args{"command": "true", "args": []string{"true"}}, invalid, "not both")
	s.fails("run_command", args{"command": "true", "env": args{"A=B": ""}}, invalid, "A=B")
	s.fails("run_command", args{"command": "true"}, copywork.Unsupported)
	testkit.Same(s, testkit.Snap(s, s.Guest), before)
}
