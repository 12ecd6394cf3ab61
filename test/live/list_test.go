package live

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

func TestFilteredListings(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{AgentConfig: "[limits]\nmax_entries = 100"})
	r.InWorkspace("ls takes a depth and filters", listWithFilters)
	r.InWorkspace("pages keep their filters", listInPages)
	r.InWorkspace("what is left out is not entered", listEntersNothingExcluded)
	r.InWorkspace("a hostile ignore file is reported", listHostileIgnoreFiles)
	r.InWorkspace("a bad filter is refused", listRefusals)
}

// listWrite makes an empty file for each of the space-separated paths.
func listWrite(w rig.Workspace, paths string) {
	for path := range strings.FieldsSeq(paths) {
		testkit.WriteFile(w, w.Guest+"/"+path, "")
	}
}

func listCommand(w rig.Workspace, args string) rig.Result {
	w.Helper()
	return w.Sluice(strings.Fields("ls " + w.Box + ":" + args)...)
}

func listNames(w rig.Workspace, args string) string {
	w.Helper()
	return strings.Join(strings.Fields(listCommand(w, args).OK().Stdout), " ")
}

func listWithFilters(w rig.Workspace) {
	listWrite(w, ".git/HEAD a.go a.log src/b.go src/b.log src/keep.log src/deep/c.go")
	testkit.WriteFile(w, w.Guest+"/.gitignore", "\uFEFF.gitignore\r\n*.log\r\n")
	testkit.WriteFile(w, w.Guest+"/src/.gitignore", "!keep.log\ndeep/\n")
	for args, want := range map[string]string{
		"/ --gitignore":                                    "a.go src",
		"/ -R --gitignore":                                 "a.go src src/b.go src/keep.log",
		"/src -R --gitignore":                              "b.go keep.log",
		"/src -R --max-depth 1":                            ".gitignore b.go b.log deep keep.log",
		"/ --max-depth 2 --include **/*.go":                "a.go src/b.go",
		"/ -R --include **/*.go":                           "a.go src/b.go src/deep/c.go",
		"/ -R --include src --exclude **/*.[gl]*":          "src src/deep",
		"/ -R --exclude * --exclude !src/deep/c.go":        "src/deep/c.go",
		"/ -R --include **/*.none":                         "",
		"/ -R --gitignore --include **/*.log --exclude a*": "src/keep.log",
	} {
		rig.Equal(w, args, listNames(w, args), want)
	}
}

func listInPages(w rig.Workspace) {
	listWrite(w, "a/1.go a/1.txt a/2.go a/2.txt b/3.go b/3.txt b/c/4.go")
	type page struct {
		Items []copywork.Entry
		Next  string
	}
	const route = "GET /list?path=/&max_depth=2&include=**/*.go"
	for limit, want := range map[int]string{1: "a/1.go | a/2.go | b/3.go", 3: "a/1.go a/2.go b/3.go"} {
		var got []string
		for cursor := ""; ; got = append(got, "|") {
			p := rig.Decode[page](w, ask(w, http.StatusOK, fmt.Sprint(route, "&limit=", limit, cursor)).body)
			for _, entry := range p.Items {
				got = append(got, entry.Path)
			}
			if p.Next == "" {
				break
			}
			cursor = "&cursor=" + p.Next
			ask(w, http.StatusBadRequest, "GET /list?include=other"+cursor)
		}
		rig.Equal(w, "the pages", strings.Join(got, " "), want)
	}
}

func listEntersNothingExcluded(w rig.Workspace) {
	listWrite(w, "a "+strings.Repeat("deep/", 300)+"f")
	for i := range 101 {
		listWrite(w, fmt.Sprint("wide/", i%2, "/", i))
	}
	testkit.WriteFile(w, w.Guest+"/.gitignore", "deep\nwide\n")
	rig.Equal(w, "excluded", listNames(w, "/ -R --exclude deep --exclude wide"), ".gitignore a")
	rig.Equal(w, "ignored", listNames(w, "/ -R --gitignore"), ".gitignore a")
	rig.Equal(w, "one of many", listNames(w, "/wide -R --include */7"), "1/7")
	for args, setting := range map[string]string{"/wide -R": "max_entries", "/deep -R --include **/f": "max_depth"} {
		result := listCommand(w, args).Fails(1, copywork.LimitExceeded, setting, "Ask for less")
		if strings.Contains(strings.ToLower(result.Stderr), "copy") {
			w.Errorf("the error of a listing speaks of a copy: %s", result.Stderr)
		}
	}
}

func listHostileIgnoreFiles(w rig.Workspace) {
	listWrite(w, "link/f sparse/f")
	testkit.WriteFile(w, w.Local+"/rules", "*\n")
	w.Must(os.Symlink(w.Local+"/rules", w.Guest+"/link/.gitignore"))
	writeSparse(w, w.Guest+"/sparse/.gitignore", 1<<40, "\n")
	linked := listCommand(w, "/link --gitignore").OK()
	rig.Equal(w, "the entries", linked.Stdout, ".gitignore\nf\n")
	rig.Contains(w, linked.Stderr, ".gitignore is a symlink, so its rules were not applied")
	listCommand(w, "/ -R --gitignore").Fails(1, copywork.LimitExceeded, "sparse/.gitignore is larger than the limit")
}

func listRefusals(w rig.Workspace) {
	for _, query := range []string{"max_depth=0", "max_depth=-1", "max_depth=x", "gitignore=perhaps", "exclude=%5B"} {
		ask(w, http.StatusBadRequest, "GET /list?path=/&"+query)
	}
	listWrite(w, "file")
	ask(w, http.StatusBadRequest, "GET /list?path=/file&exclude=%5B")
}
