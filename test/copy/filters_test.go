package copy

import (
	"path/filepath"
	"strings"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/test/internal/rig"
)

func TestFilters(t *testing.T) {
	r := start(t, rig.Options{})
	patterns := filepath.Join(testkit.TempDir(t), "ignore")
	testkit.WriteFile(t, patterns, "\ufeff/tmp/\r\n\r\n# *.xml\r\n  \r\n**/*.log  \r\n!sub/keep.log\r\n.git")
	const source = "a.xml= a.log= .git/HEAD= sub/b.xml= sub/b.log= sub/keep.log= sub/tmp/c= tmp/d.xml= empty/"
	for _, c := range []struct {
		name, flags, want string
		code              copywork.Code
	}{
		{name: "include at any depth", flags: "--include **/*.xml", want: "a.xml= sub/b.xml= tmp/d.xml="},
		{name: "include at the top", flags: "--include *.xml --include empty --include ./sub/tmp/",
			want: "a.xml= empty/ sub/tmp/c="},
		{name: "excludes win", flags: "--exclude tmp --include tmp/d.xml --include a.*", want: "a.xml= a.log="},
		{name: "an exception", flags: "--exclude * --exclude !sub/tmp", want: "sub/tmp/c="},
		{name: "a file from Windows", flags: "--exclude-from " + patterns,
			want: "a.xml= sub/b.xml= sub/keep.log= sub/tmp/c= empty/"},
		{name: "a file does not undo a flag", flags: "--exclude sub --exclude-from " + patterns, want: "a.xml= empty/"},
		{name: "no match allowed", flags: "--include *.pdf --allow-empty"},
		{name: "no match", flags: "--include *.pdf", code: copywork.NotFound},
		{name: "an empty include", flags: "--include=", code: copywork.InvalidRequest},
		{name: "a bad pattern", flags: "--exclude [a", code: copywork.InvalidRequest},
		{name: "a missing file", flags: "--exclude-from absent", code: copywork.NotFound},
	} {
		bothWays(r, c.name, func(t transfer) {
			treetest.Plant(t, filepath.Join(t.src, "d"), strings.Fields(source)...)
			result := t.cp("d d", strings.Fields(c.flags)...)
			if c.code != "" {
				result.Fails(1, c.code)
				treetest.Holds(t, t.dst)
				return
			}
			t.skipped(result)
			treetest.Holds(t, filepath.Join(t.dst, "d"), strings.Fields(c.want)...)
		})
	}
	bothWays(r, "odd names match", func(t transfer) {
		treetest.Plant(t, t.src, "d/new\nline/\xff.xml=", "d/c++ (1)/a.txt=", "d/other=")
		t.cp("d d", "--include", "**/?.xml", "--include", "c++ (?)").OK()
		treetest.Holds(t, t.dst, "d/new\nline/\xff.xml=", "d/c++ (1)/a.txt=")
	})
	bothWays(r, "a caret is a character", func(t transfer) {
		treetest.Plant(t, t.src, "d/^a=", "d/b^c=", "d/other=", "d/x1=", "d/xa=")
		t.cp("d d", "--include", "^*", "--include", `b\^*`, "--include", "x[^a]").OK()
		treetest.Holds(t, t.dst, "d/^a=", "d/b^c=", "d/x1=")
	})
	inWorkspace(r, "a stream takes none", func(s workspace) {
		s.unpack(treetest.Tar(s, nil, "a="), "/", "--exclude", "a").Fails(1, copywork.InvalidRequest)
	})
}
