package mcp

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"example.com/sluice/copywork"
	"example.com/sluice/test/internal/rig"
)

func TestListingAndSearching(t *testing.T) {
	each(t, rig.Options{AgentConfig: "[live]\nmax_search_matches = 2000\n"}, map[string]func(session){
		"listings":                      listings,
		"globs":                         globs,
		"grep":                          grep,
		"a huge directory is cut":       hugeDirectory,
		"skips and limits are reported": skipsAndLimits,
	})
}

func (s session) putProject() {
	s.put("main.go", "package main\n// TODO\n")
	s.put("src/a.go", "todo\n")
	s.put("src/b.ts", "TODO\n")
	s.put("src/node_modules/c.go", "TODO\n")
	s.link("link", "src")
}

func listings(s session) {
	s.putProject()
	s.gives("list_directory", args{"path": "."}, "[SYMLINK] link -> src\n[FILE] main.go\n[DIR] src")
	s.fails("list_directory", args{"path": "main.go"}, copywork.NotADirectory)
	sized := s.ok("list_directory_with_sizes", args{"path": ".", "sortBy": "size"}).text
	rig.Equal(s, "the listing by size", strings.Join(strings.Fields(sized), " "),
		"[FILE] main.go 21 B [SYMLINK] link -> src [DIR] src Total: 2 files, 1 directories Combined size: 21 B")

	tree := func(arguments args) string {
		return strings.Join(strings.Fields(s.ok("directory_tree", arguments).text), "")
	}
	rig.Equal(s, "the tree", tree(args{"path": "/", "excludePatterns": []string{"node_modules", "**/*.{go,md}"}}),
		`[{"name":"link","type":"symlink"},{"name":"src","type":"directory","children":[{"name":"b.ts","type":"file"}]}]`)
	rig.Equal(s, "the top of the tree", tree(args{"path": "link", "maxDepth": 1, "excludePatterns": []string{"*.*"}}),
		`[{"name":"node_modules","type":"directory"}]`)
}

func globs(s session) {
	s.putProject()
	for pattern, want := range map[string]string{
		"*.go":            "/main.go",
		"./**/*.go":       "/main.go\n/src/a.go\n/src/node_modules/c.go",
		"src/*.{go,t{s}}": "/src/a.go\n/src/b.ts",
		"src/[!a].*":      "/src/b.ts",
		"**/node_modules": "/src/node_modules",
		"*/":              "/src",
		"*.rs":            "No matches found",
	} {
		s.gives("search_files", args{"path": ".", "pattern": pattern}, want)
	}
	s.gives("search_files", args{"path": "src", "pattern": "**/*.go", "excludePatterns": []string{"node_*"}}, "/src/a.go")
}

func grep(s session) {
	s.putProject()
	s.gives("grep", args{"pattern": "T.DO", "excludePatterns": []string{"node_modules"}},
		"/main.go:2:// TODO\n/src/b.ts:1:TODO")
	s.gives("grep", args{"pattern": "T.DO", "fixed": true}, "No matches found")
	s.gives("grep", args{"pattern": "TODO", "path": "src", "ignoreCase": true, "includePatterns": []string{"*.go"}},
		"/src/a.go:1:todo\n/src/node_modules/c.go:1:TODO")
	s.gives(
		"grep",
		args{"pattern": "TODO", "path": "main.go", "context": 1},
		"/main.go-1-package main\n/main.go:2:// TODO",
	)
	s.put(".gitignore", "*.go\n")
	s.put("src/b.ts", "TODO\nTODO\n")
	s.gives("grep", args{"pattern": "TODO", "gitignore": true, "maxCount": 1}, "/src/b.ts:1:TODO")
	s.put("minified", strings.Repeat("x", 500_000))
	rig.Contains(s, s.cut("grep", args{"pattern": "xx"}), "x…\n", "startLine")
}

func hugeDirectory(s session) {
	const count = 600
	s.put("original", "needle\n")
	s.Must(os.Mkdir(s.path("dir"), 0o755))
	for i := range count - 1 {
		s.Must(os.Link(s.path("original"), s.path(fmt.Sprintf("dir/%0200d", i))))
	}
	s.put("dir/largest", "needle in the largest file\n")
	for tool, arguments := range map[string]args{
		"list_directory":            {"path": "dir"},
		"list_directory_with_sizes": {"path": "dir"},
		"search_files":              {"path": "dir", "pattern": "*"},
		"grep":                      {"path": "dir", "pattern": "needle"},
	} {
		all := strings.Join(s.pages(tool, arguments), "")
		rig.Equal(s, "the entries of "+tool, strings.Count(all, strings.Repeat("0", 197)), count-1)
		rig.Contains(s, all, "largest")
	}
	bySize := s.cut("list_directory_with_sizes", args{"path": "dir", "sortBy": "size"})
	rig.Equal(s, "that the largest file is first", strings.HasPrefix(bySize, "[FILE] largest"), true)
	rig.Contains(s, bySize, "Total: 600 files")

	tree := s.ok("directory_tree", args{"path": "."})
	rig.Equal(s, "that the cut tree is JSON", tree.Truncated && json.Valid([]byte(tree.text)), true)
	rig.Contains(s, tree.raw.Content[1].(*sdk.TextContent).Text, "[Truncated: all that comes after dir/000")
}

func skipsAndLimits(s session) {
	s.put("many", strings.Repeat("x\n", 2001))
	rig.Contains(s, s.cut("grep", args{"pattern": "x"}), "max_search_matches")
	// The agent skips an ignore file that is a link.
	s.link(".gitignore", "many")
	rig.Contains(s, s.ok("grep", args{"pattern": "y", "gitignore": true}).text, "[Skipped .gitignore")
}
