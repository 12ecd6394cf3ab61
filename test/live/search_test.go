package live

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

func TestSearch(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{AgentConfig: "[live]\nmax_search_matches = 5000\nmax_search_bytes = \"8MiB\""})
	r.InWorkspace("grep prints and exits as GNU grep does", searchLikeGNUGrep)
	r.InWorkspace("the filters choose the files", searchWithFilters)
	r.InWorkspace("the route answers with items", searchOverHTTP)
	r.InWorkspace("a bad request is refused", searchRefusals)
	r.InWorkspace("a result names its limits", searchLimits)
	r.InWorkspace("a hostile tree is searched safely", searchHostileTree)
	r.InWorkspace("bytes that are not UTF-8 arrive exactly", searchOddBytes)
	r.InWorkspace("a guest cannot steer the terminal", searchAtTerminal)
	r.InWorkspace("long lines return the memory that they borrow", searchManyLongLines)
	r.InWorkspace("a failure midway keeps its cause", searchFailsMidway)
}

// searchWrite writes files, which it takes as pairs of a path and its content.
func searchWrite(w rig.Workspace, pairs ...string) {
	for pair := range slices.Chunk(pairs, 2) {
		testkit.WriteFile(w, w.Guest+"/"+pair[0], pair[1])
	}
}

type searchResult struct {
	Items     []copywork.Match
	Truncated bool
	Receipt   copywork.Receipt
}

func searchGet(w rig.Workspace, query string) searchResult {
	w.Helper()
	return rig.Decode[searchResult](w, ask(w, http.StatusOK, "GET /search?"+query).body)
}

func (r searchResult) has(w rig.Workspace, items int, limits string) {
	w.Helper()
	rig.Equal(w, "the number of items", len(r.Items), items)
	rig.Equal(w, "the limits", strings.Join(r.Receipt.Limits, " "), limits)
	rig.Equal(w, "truncated", r.Truncated, limits != "")
}

func searchLikeGNUGrep(w rig.Workspace) {
	grep := testkit.NeedProgram(w, "grep")
	searchWrite(w,
		"d/a.txt", "one\nfoo\ntwo\nfoo bar\nFOO\nthree\nfour\nfive\nsix\nf.o\nfoo",
		"d/binary", "foo\n\x00",
		"d/empty", "",
		"d/sub/b.txt", "\nbar\nfoo\n"+strings.Repeat("long ", 30_000)+"foo\n")
	inOrder := []string{"d/a.txt", "d/binary", "d/empty", "d/sub/b.txt"}
	for _, flags := range []string{
		"foo", "-n foo", "-i -n foo", "-F f.o", "-l bar", "-n ^$", "-n foo|six", "-n (one|five)$", "absent", "-l absent",
		"-n -C 1 foo", "-C 0 foo", "-C 2 -n six", "-m 1 foo", "-n -m 1 -C 3 foo", "-m 0 foo", "-l -C 1 foo", "(",
	} {
		for path, files := range map[string][]string{"d": inOrder, "d/a.txt": inOrder[:1]} {
			args := strings.Fields(flags)
			syntax := []string{"-I", "-E"}
			if args[0] == "-F" {
				syntax = syntax[:1]
			}
			gnu := rig.Command(grep, nil, slices.Concat(syntax, args, files)...)
			gnu.Dir = w.Guest
			want := rig.Run(w, gnu)
			got := w.Sluice(slices.Concat([]string{"grep"}, args, []string{w.Box + ":/" + path})...)
			sameBytes(w, "grep "+flags+" "+path, strings.ReplaceAll(got.Stdout, "/d/", "d/"), want.Stdout)
			rig.Equal(w, "the exit code of grep "+flags+" "+path, got.Exit, want.Exit)
		}
	}
	w.Sluice("grep", "foo", w.Box+":/absent").Fails(2, copywork.NotFound)
}

func searchWithFilters(w rig.Workspace) {
	searchWrite(w, ".git/HEAD", "x", ".gitignore", "*.log\n", "a.go", "x", "a.log", "x", "src/b.go", "x", "src/b.log", "x")
	for flags, want := range map[string]string{
		"/ --gitignore":                   "/a.go /src/b.go",
		"/src --gitignore":                "/src/b.go",
		"/ --max-depth 1":                 "/a.go /a.log",
		"/ --include **/*.log":            "/a.log /src/b.log",
		"/ --exclude src --exclude .git":  "/a.go /a.log",
		"/a.log --gitignore --exclude **": "/a.log",
	} {
		found := w.Sluice(append([]string{"grep", "-l", "x"}, strings.Fields(w.Box+":"+flags)...)...).OK()
		rig.Equal(w, flags, strings.Join(strings.Fields(found.Stdout), " "), want)
	}
}

func searchOverHTTP(w rig.Workspace) {
	searchWrite(w, "d/sub/f", "\uFEFFA.c\r\nabc\r\n")
	var got struct{ Items, Truncated json.RawMessage }
	for query, want := range map[string]string{
		"path=/d&pattern=b":                               `[{"path":"sub/f","line":2,"text":"abc\r"}]`,
		"path=/d/sub/f&pattern=b":                         `[{"path":"f","line":2,"text":"abc\r"}]`,
		"path=/d&pattern=z":                               `[]`,
		"path=/d&pattern=%5EA.c$":                         `[{"path":"sub/f","line":1,"text":"` + "\uFEFF" + `A.c\r"}]`,
		"path=/d&pattern=a.c&fixed=true":                  `[]`,
		"path=/d&pattern=ABC&fixed=true&ignore_case=true": `[{"path":"sub/f","line":2,"text":"abc\r"}]`,
		"path=/d&pattern=A&context=1": `[{"path":"sub/f","line":1,"text":"` + "\uFEFF" + `A.c\r"},` +
			`{"path":"sub/f","line":2,"text":"abc\r","context":true}]`,
	} {
		answer := ask(w, http.StatusOK, "GET /search?"+query)
		rig.Equal(w, "the type", answer.header.Get("Content-Type"), "application/json")
		w.Must(json.Unmarshal([]byte(answer.body), &got))
		rig.Equal(w, query, strings.ReplaceAll(string(got.Items), "\n", ""), want)
		rig.Equal(w, "truncated", string(got.Truncated), "false")
	}
}

func searchRefusals(w rig.Workspace) {
	searchWrite(w, "f", "x")
	w.Must(errors.Join(os.Symlink("f", w.Guest+"/link"), syscall.Mkfifo(w.Guest+"/fifo", 0o644)))
	for query, code := range map[string]copywork.Code{
		"path=/":                                          copywork.InvalidRequest,
		"path=/&pattern=(":                                copywork.InvalidRequest,
		"path=/&pattern=a%0Ab":                            copywork.InvalidRequest,
		"path=/&pattern=%FF":                              copywork.InvalidRequest,
		"path=/&pattern=x&context=-1":                     copywork.InvalidRequest,
		"path=/&pattern=x&limit=0":                        copywork.InvalidRequest,
		"path=/&pattern=x&max_depth=0":                    copywork.InvalidRequest,
		"path=/&pattern=x&fixed=perhaps":                  copywork.InvalidRequest,
		"path=/&pattern=x&include=%5B":                    copywork.InvalidRequest,
		"path=/f&pattern=x&exclude=%5B":                   copywork.InvalidRequest,
		"path=/&pattern=x&invert=true":                    copywork.InvalidRequest,
		"path=/&pattern=x&context=101":                    copywork.LimitExceeded,
		"path=/&pattern=" + strings.Repeat("x", 4097):     copywork.LimitExceeded,
		"path=/&pattern=" + strings.Repeat("x{1000}", 11): copywork.LimitExceeded,
		"path=/absent&pattern=x":                          copywork.NotFound,
		"path=/link&pattern=x":                            copywork.Symlink,
		"path=/fifo&pattern=x":                            copywork.NotRegular,
		"path=/f/&pattern=x":                              copywork.NotADirectory,
	} {
		resp := openRoute(w, "GET /search?"+query) //nolint:bodyclose // openRoute closes it
		var problem struct{ Code copywork.Code }
		w.Must(json.NewDecoder(resp.Body).Decode(&problem))
		if resp.StatusCode/100 != 4 || problem.Code != code {
			w.Errorf("%.50s answered %d and %q, want a 4xx and %q", query, resp.StatusCode, problem.Code, code)
		}
	}
	searchGet(w, "path=/link&pattern=x&follow_links=true").has(w, 1, "")
}

func searchLimits(w rig.Workspace) {
	searchWrite(w,
		"two", "x\nx\n",
		"many", strings.Repeat("x\n", 5001),
		"long", "start"+strings.Repeat("\x01", 2<<20)+"end\nend\n",
		"endless", strings.Repeat("-", 9<<20))
	searchGet(w, "path=/two&pattern=x&limit=2").has(w, 2, "")
	searchGet(w, "path=/two&pattern=x&limit=1").has(w, 1, "limit")
	searchGet(w, "path=/many&pattern=x").has(w, 1000, "limit")
	searchGet(w, "path=/many&pattern=x&limit=9999").has(w, 5000, "max_search_matches")
	searchGet(w, "path=/long&pattern=end").has(w, 1, "max_search_line_bytes")
	searchGet(w, "path=/endless&pattern=x").has(w, 0, "max_search_line_bytes max_search_bytes")
	cut := searchGet(w, "path=/long&pattern=%5Estart").Items[0]
	rig.Equal(w, "cut", cut.Cut, true)
	sameBytes(w, "the line's start", cut.Text, "start"+strings.Repeat("\x01", 1<<20-len("start")))

	result := w.Sluice("grep", "x", w.Box+":/many").Fails(2, copywork.LimitExceeded, "max_search_matches")
	sameBytes(w, "what was found", result.Stdout, strings.Repeat("x\n", 5000))
}

func searchHostileTree(w rig.Workspace) {
	searchWrite(w, "text", "secret\n", strings.Repeat("d/", 300)+"deep", "secret\n")
	testkit.WriteFile(w, w.Local+"/host", "secret\n")
	writeSparse(w, w.Guest+"/sparse", 1<<40, "secret\n")
	w.Must(errors.Join(
		os.Symlink(w.Local+"/host", w.Guest+"/to-file"),
		os.Symlink(w.Local, w.Guest+"/to-dir"),
		os.Symlink("loop", w.Guest+"/loop"),
		syscall.Mkfifo(w.Guest+"/fifo", 0o644)))
	result := searchGet(w, "path=/&pattern=secret&follow_links=true")
	result.has(w, 1, "max_depth")
	rig.Equal(w, "the file", result.Items[0].Path, "text")
	rig.Equal(w, "the skips", result.Receipt.SkippedTotal, 0)
}

func searchOddBytes(w rig.Workspace) {
	long := strings.Repeat("\xe9", 100_000)
	searchWrite(w, "caf\xe9", "caf\xe9\ncafé\n"+long)
	var got []copywork.Match
	_, err := w.Rig.Client(w.Rig.Config).Search(w.Context(), client.Remote{Sandbox: w.Box, Path: "/"}, "\xe9",
		client.SearchOptions{Fixed: true}, func(m copywork.Match) error {
			got = append(got, m)
			return nil
		})
	w.Must(err)
	want := []copywork.Match{{Path: "caf\xe9", Line: 1, Text: "caf\xe9"}, {Path: "caf\xe9", Line: 3, Text: long}}
	if !slices.Equal(got, want) {
		w.Errorf("got %.30v", got)
	}
	rig.Equal(w, "the output", w.Sluice("grep", "^caf", w.Box+":/caf\xe9").OK().Stdout, "caf\xe9\ncafé\n")
}

func searchAtTerminal(w rig.Workspace) {
	searchWrite(w, "name\x1b[2J\nforged", "text\x1b]0;title\x07\n")
	screen, terminal := rig.Terminal(w)
	cmd := w.Command("grep", "text", w.Box+":/")
	cmd.Stdout = terminal
	rig.Run(w, cmd).OK()
	w.Must(terminal.Close())
	shown, _ := io.ReadAll(screen) // It ends with EIO.
	rig.Contains(w, string(shown), "forged", "title")
	if strings.ContainsAny(string(shown), "\x1b\x07") || strings.Count(string(shown), "\n") != 1 {
		w.Errorf("the terminal got %q", shown)
	}
}

// If each long line kept its memory, the hub's budget would be spent after a few, and the search would wait for ever.
func searchManyLongLines(w rig.Workspace) {
	searchWrite(w, "f", strings.Repeat(strings.Repeat("x", 100_000)+"\n", 20))
	searchGet(w, "path=/f&pattern=x").has(w, 20, "")
}

func searchFailsMidway(w rig.Workspace) {
	// The matches in "a" are more than the agent holds back, so the answer has begun when the search reaches "z".
	searchWrite(w, "a", strings.Repeat(strings.Repeat("x", 1000)+"\n", 500), "z/f", "x")
	writeSparse(w, w.Guest+"/z/.gitignore", 1<<40, "\n")
	result := w.Sluice("grep", "x", w.Box+":/", "--gitignore").Fails(2, copywork.LimitExceeded, "z/.gitignore")
	rig.Contains(w, result.Stdout, "/a:xxx")

	resp := openRoute(w, "GET /search?path=/&pattern=x&gitignore=true") //nolint:bodyclose // openRoute closes it
	body, err := io.ReadAll(resp.Body)
	if err == nil || json.Valid(body) {
		w.Errorf("the answer looks complete: it ends in %q and %v", body[max(len(body)-80, 0):], err)
	}
	early := ask(w, http.StatusRequestEntityTooLarge, "GET /search?path=/z&pattern=x&gitignore=true")
	rig.Contains(w, early.body, ".gitignore")
}

func TestSearchEndsAtItsTimeout(t *testing.T) {
	t.Parallel()
	w := rig.Start(t, rig.Options{AgentConfig: "[live]\nsearch_timeout = \"200ms\""}).NewWorkspace(t)
	searchWrite(w, "f", strings.Repeat("a", 1_000_000)+"c\n")
	slow := strings.Repeat("[ab]{1000}", 9) + "[cd]"
	searchGet(w, "path=/&pattern="+url.QueryEscape(slow)).has(w, 0, "search_timeout")
}

func TestSearchReportsWhatItCannotRead(t *testing.T) {
	t.Parallel()
	w := rig.StartUnprivileged(t).NewWorkspace(t)
	searchWrite(w, "closed/f", "x", "open", "x", "private", "x")
	rig.ChownToNobody(w, w.Rig.Agent.Sandboxes, w.Local)
	w.Must(errors.Join(os.Chmod(w.Guest+"/closed", 0), os.Chmod(w.Guest+"/private", 0)))
	result := w.Sluice("grep", "x", w.Box+":/")
	rig.Equal(w, "the output", result.Stdout, "/open:x\n")
	rig.Equal(w, "the exit code", result.Exit, 2)
	rig.Contains(w, result.Stderr, "skipped: closed", "skipped: private")
}
