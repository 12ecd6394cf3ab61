package mcp

import (
	"os"
	"slices"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

func TestReading(t *testing.T) {
	each(t, rig.Options{}, map[string]func(session){
		"parts of a file":                       partsOfAFile,
		"a long text can be read on to its end": longTexts,
		"binary files and other encodings":      binaryFiles,
		"many files share one limit":            manyFiles,
		"links are followed inside the sandbox": links,
		"odd names are quoted, and accepted so": oddNames,
	})
}

func partsOfAFile(s session) {
	s.put("dir/f", "one\ntwo\nthree\n")
	s.put("empty", "")
	s.gives("read_text_file", args{"path": "dir/f"}, "one\ntwo\nthree\n")
	s.gives("read_file", args{"path": "/../dir/../dir/f", "head": 2}, "one\ntwo\n")
	s.gives("read_text_file", args{"path": "dir/f", "tail": 1}, "three\n")
	s.gives("read_text_file", args{"path": "dir/f", "startLine": 2}, "two\nthree\n")
	s.gives("read_text_file", args{"path": "dir/f", "startLine": 2, "head": 1}, "two\n")
	s.gives("read_text_file", args{"path": "dir/f", "startLine": 9}, "[The file ends before that part. It has 14 bytes.]")
	s.gives("read_text_file", args{"path": "empty"}, "")
	s.fails("read_text_file", args{"path": "missing"}, copywork.NotFound, "missing")
	s.fails("read_text_file", args{"path": "dir"}, copywork.IsADirectory)
}

func longTexts(s session) {
	lines := strings.Repeat("a line of some length\n", 10_000)
	s.put("lines", lines)
	for _, arguments := range []args{{"path": "lines"}, {"path": "lines", "tail": 10_000}} {
		if strings.Join(s.pages("read_text_file", arguments), "") != lines {
			s.Errorf("the pages of %v do not add up to the file", arguments)
		}
	}
	// The limit falls inside one of these characters.
	oneLine := strings.Repeat("€", 50_000)
	s.put("line", oneLine)
	if strings.ReplaceAll(
		strings.Join(s.pages("read_text_file", args{"path": "line", "head": 1}), ""),
		"\n",
		"",
	) != oneLine {
		s.Error("the pages of one long line do not add up to it")
	}
	// No server could hold this file, most of which is a hole.
	s.Must(os.Truncate(s.path("lines"), 1<<40))
	rig.Contains(s, s.cut("read_text_file", args{"path": "lines"}), "1099511627776 bytes")
}

func binaryFiles(s session) {
	const picture = "\x89PNG\r\n\x1a\n\x00\x01"
	s.put("picture", picture)
	s.put("data", "\x00\xff")
	s.put("latin1", "caf\xe9\n")
	s.put("large.png", strings.Repeat("x", 5<<20+1))
	s.fails("read_text_file", args{"path": "picture"}, copywork.InvalidRequest, "read_media_file")
	s.gives("read_text_file", args{"path": "latin1"}, "caf\uFFFD\n[Bytes that are not UTF-8 are shown as \uFFFD.]")
	image := s.ok("read_media_file", args{"path": "picture"}).raw.Content[0].(*sdk.ImageContent)
	rig.Equal(s, "the image", image.MIMEType+" "+string(image.Data), "image/png "+picture)
	resource := s.ok("read_media_file", args{"path": "data"}).raw.Content[0].(*sdk.EmbeddedResource).Resource
	rig.Equal(s, "the resource", resource.URI+" "+string(resource.Blob), "sluice://"+s.Box+"/data \x00\xff")
	s.fails("read_media_file", args{"path": "large.png"}, copywork.LimitExceeded, "5242881")
}

func manyFiles(s session) {
	s.put("small", "text")
	s.put("large", strings.Repeat("line\n", 50_000))
	text := s.cut("read_multiple_files", args{"paths": []string{"large", "missing", "small"}})
	rig.Contains(s, text, "large:\nline\n", "\n---\nmissing: Error - ", "[not_found]", "\n---\nsmall:\ntext\n")
	rig.Contains(s, s.cut("read_multiple_files", args{"paths": slices.Repeat([]string{"large"}, 1000)}), "were not read")
}

func links(s session) {
	outside := s.Rig.Path("outside")
	testkit.WriteFile(s, outside, "the host's")
	s.put("real/f", "one\n")
	s.link("dir", "/real")
	s.link("file", "../../dir/f")
	s.link("out", outside)

	s.gives("read_text_file", args{"path": "file"}, "one\n")
	s.gives("list_directory", args{"path": "dir"}, "[FILE] f")
	s.gives("search_files", args{"path": "dir", "pattern": "*"}, "/dir/f")
	s.gives("grep", args{"path": "file", "pattern": "one"}, "/file:1:one")
	rig.Contains(s, s.ok("get_file_info", args{"path": "file"}).text, "path: /real/f\n", "size: 4\n", "isFile: true\n")
	s.ok("write_file", args{"path": "file", "content": "two\n"})
	s.ok("edit_file", edits("file", "two", "three"))
	s.holds("real/f", "three\n")
	s.ok("create_directory", args{"path": "dir/a/b"})
	s.ok("move_file", args{"source": "dir/f", "destination": "dir/a/b/g"})
	s.holds("real/a/b/g", "three\n")

	s.fails("read_text_file", args{"path": "out"}, copywork.NotFound)
	rig.Contains(s, s.ok("get_file_info", args{"path": "out"}).text, "type: symlink", outside)
	s.call("write_file", args{"path": "out", "content": "the guest's"})
	rig.Equal(s, "the host's file", testkit.ReadFile(s, outside), "the host's")
}

func oddNames(s session) {
	for name, shown := range map[string]string{
		"a\n[DIR] b": `"a\n[DIR] b"`,
		"caf\xe9":    `"caf\xe9"`,
		`"caf\xe9"`:  `"\"caf\\xe9\""`,
		`"quoted"`:   `"quoted"`,
		"grün %20?#": "grün %20?#",
	} {
		s.put("dir/"+name, shown)
		s.gives("list_directory", args{"path": "dir"}, "[FILE] "+shown)
		s.gives("read_text_file", args{"path": "dir/" + shown}, shown)
		s.Must(os.Remove(s.path("dir/" + name)))
	}
}
