package scope_test

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"pgregory.net/rapid"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/localfs"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree"
	"example.com/sluice/internal/tree/scope"
)

var withGitIgnore = copywork.Selection{GitIgnore: true}

// files maps paths to contents.
type files map[string]string

// emptyFiles returns a file for each of the space-separated paths.
func emptyFiles(paths string) files {
	f := files{}
	for path := range strings.FieldsSeq(paths) {
		f[path] = ""
	}
	return f
}

func (f files) with(more files) files {
	all := maps.Clone(f)
	maps.Copy(all, more)
	return all
}

func (f files) write(t *testing.T) string {
	root := testkit.TempDir(t)
	for path, content := range f {
		testkit.WriteFile(t, filepath.Join(root, path), content)
	}
	return root
}

// repository holds the least that git takes for a repository.
func repository(at string) files {
	return files{at + ".git/HEAD": "ref: refs/heads/main\n", at + ".git/objects/x": "", at + ".git/refs/x/.keep": ""}
}

// outcome is what a walk in a scope came across.
type outcome struct {
	files, dirs, entered []string
	skips                []copywork.Skip
}

func walk(t *testing.T, root, at string, sel copywork.Selection) (outcome, error) {
	top, err := localfs.Open(root)
	testkit.Must(t, err)
	defer top.Close()
	v := tree.Volume{Root: top}
	path, err := copywork.ParsePath("/" + at)
	testkit.Must(t, err)
	var out outcome
	s, err := scope.New(v, path, sel, func(skip copywork.Skip) { out.skips = append(out.skips, skip) })
	if err != nil {
		return out, err
	}
	defer s.Close()
	err = v.WithDir(path, func(dir tree.Dir) error { return out.visit(t, dir, s, "") })
	slices.Sort(out.files)
	slices.Sort(out.dirs)
	slices.Sort(out.entered)
	return out, err
}

func (o *outcome) visit(t *testing.T, dir tree.Dir, s *scope.Scope, prefix string) error {
	for name, err := range dir.Names() {
		testkit.Must(t, err)
		info, err := dir.Lstat(name)
		testkit.Must(t, err)
		show, descend, err := s.Match(name, info.Mode.IsDir())
		switch {
		case err != nil:
			return err
		case show && info.Mode.IsDir():
			o.dirs = append(o.dirs, prefix+name)
		case show:
			o.files = append(o.files, prefix+name)
		}
		if !descend {
			continue
		}
		if err := o.enter(t, dir, s, prefix, name); err != nil {
			return err
		}
	}
	return nil
}

func (o *outcome) enter(t *testing.T, parent tree.Dir, s *scope.Scope, prefix, name string) error {
	o.entered = append(o.entered, prefix+name)
	dir, err := parent.OpenDir(name)
	testkit.Must(t, err)
	defer dir.Close()
	below, err := s.Enter(dir, name)
	if err != nil {
		return err
	}
	defer below.Close()
	return o.visit(t, dir, below, prefix+name+"/")
}

func mustWalk(t *testing.T, root, at string, sel copywork.Selection) outcome {
	t.Helper()
	out, err := walk(t, root, at, sel)
	testkit.Must(t, err)
	return out
}

func wantPaths(t *testing.T, what string, got []string, want string) {
	t.Helper()
	if strings.Join(got, " ") != want {
		t.Errorf("%s: got %q, want %q", what, got, want)
	}
}

// untracked returns the files below dir that git does not ignore.
func untracked(t *testing.T, dir string) []string {
	git := exec.Command(testkit.NeedProgram(t, "git"), "ls-files", "-z", "--others", "--exclude-standard")
	git.Dir = dir
	git.Env = []string{"GIT_CONFIG_NOSYSTEM=1", "HOME=" + os.DevNull}
	out, err := git.Output()
	testkit.Must(t, err)
	return slices.Sorted(strings.FieldsFuncSeq(string(out), func(r rune) bool { return r == 0 }))
}

func TestPatternsAndDepth(t *testing.T) {
	root := emptyFiles("a.go a.txt src/b.go src/b.txt src/deep/c.go vendor/d.go").write(t)
	for name, c := range map[string]struct {
		sel                  copywork.Selection
		files, dirs, entered string
	}{
		"depth 1": {copywork.Selection{MaxDepth: 1}, "a.go a.txt", "src vendor", ""},
		"depth 2": {
			copywork.Selection{MaxDepth: 2},
			"a.go a.txt src/b.go src/b.txt vendor/d.go", "src src/deep vendor", "src vendor",
		},
		"exclude": {
			copywork.Selection{Exclude: []string{"vendor", "**/*.txt"}},
			"a.go src/b.go src/deep/c.go", "src src/deep", "src src/deep",
		},
		"include": {copywork.Selection{Include: []string{"src/**/*.go"}}, "src/b.go src/deep/c.go", "", "src src/deep"},
	} {
		out := mustWalk(t, root, "", c.sel)
		wantPaths(t, name+": files", out.files, c.files)
		wantPaths(t, name+": directories", out.dirs, c.dirs)
		wantPaths(t, name+": entered", out.entered, c.entered)
	}
}

func TestAgreesWithGit(t *testing.T) {
	base := emptyFiles("a.log keep.log b.txt #c !d x/a.log x/b.txt x/out/e x/y/a.log x/y/out out/f out/keep.log é").
		with(files{"space ": "", "dir /g": "", "new\nline": "", "cr\r": "", `slash\`: "", "\uFEFFbom": ""}).
		with(repository(""))
	for name, rules := range map[string]files{
		"negation":              {".gitignore": "*.log\n!keep.log\n"},
		"anchors":               {".gitignore": "/a.log\nx/b.txt\n", "x/.gitignore": "/a.log\n"},
		"directories only":      {".gitignore": "out/\n"},
		"under an ignored one":  {".gitignore": "out\n!out/keep.log\n", "out/.gitignore": "!f\n"},
		"contents only":         {".gitignore": "out/*\n!out/keep.log\n"},
		"deeper file wins":      {".gitignore": "*.log\nout\n", "x/.gitignore": "!a.log\n!out/\n"},
		"allow list":            {".gitignore": "*\n!*/\n!*.txt\n"},
		"double stars":          {".gitignore": "**/y/**\nx/**/e\n"},
		"ignored parent":        {".gitignore": "x\n"},
		"exclude file":          {".git/info/exclude": "*.log\n*.txt\n", ".gitignore": "!keep.log\n"},
		"BOM and CRLF":          {".gitignore": "\uFEFF*.log\r\nout/\r\n!keep.log\r"},
		"second BOM":            {".gitignore": "\uFEFF\uFEFFbom\n"},
		"escapes and comments":  {".gitignore": "#c\n\\!d\nspace\\  \nb.txt  \nslash\\\n"},
		"escaped backslash":     {".gitignore": "slash\\\\ \n\\#c\n"},
		"space before a slash":  {".gitignore": "dir /\ncr\r\r\n"},
		"classes":               {".gitignore": "[[:alpha:]].log\n[!a].txt\n[\nnew?line\n??\n"},
		"NUL":                   {".gitignore": "b.txt\x00rest\n"},
		"a .git without a HEAD": {".gitignore": "*.log\n", "x/.git/stray": ""},
	} {
		t.Run(name, func(t *testing.T) {
			root := base.with(rules).write(t)
			for _, at := range []string{"", "x", "x/y"} {
				got := mustWalk(t, root, at, withGitIgnore).files
				if want := untracked(t, filepath.Join(root, at)); !slices.Equal(got, want) {
					t.Errorf("in %q: got %q, git lists %q", at, got, want)
				}
			}
		})
	}
}

func TestRandomRulesAgreeWithGit(t *testing.T) {
	dirs := []string{"", "a/", "b/", "a/a/", "a/b/", "a/b/a/"}
	layout := repository("")
	for _, dir := range dirs {
		layout = layout.with(files{dir + "ab": "", dir + "b.c": "", dir + "c": "", dir + "c ": ""})
	}
	root := layout.write(t)
	name := rapid.SampledFrom([]string{
		"a", "a", "b", "b", "c", "ab", "b.c", "*", "**", "?", "a*", "*b", "*.c", "[ab]", "[!a]", "[a-c]*", `\a`, `c\ `, "",
	})
	pattern := rapid.Custom(func(t *rapid.T) string {
		return rapid.SampledFrom([]string{"", "", "!", "!", "/", "!/", "#"}).Draw(t, "start") +
			strings.Join(rapid.SliceOfN(name, 1, 3).Draw(t, "names"), "/") +
			rapid.SampledFrom([]string{"", "", "", "/", "/", " ", "/ ", "\r"}).Draw(t, "end")
	})
	for seed := range 150 {
		rules := files{}
		for i, path := range []string{".git/info/exclude", ".gitignore", "a/.gitignore", "a/b/.gitignore"} {
			rules[path] = strings.Join(rapid.SliceOfN(pattern, 0, 5).Example(seed*4+i), "\n")
			testkit.WriteFile(t, filepath.Join(root, path), rules[path])
		}
		at := strings.TrimSuffix(dirs[max(seed%(2*len(dirs))-len(dirs), 0)], "/")
		got := mustWalk(t, root, at, withGitIgnore).files
		if want := untracked(t, filepath.Join(root, at)); !slices.Equal(got, want) {
			t.Fatalf("in %q with %q:\ngot       %q\ngit lists %q", at, rules, got, want)
		}
	}
}

func TestRulesStayInTheirRepository(t *testing.T) {
	root := emptyFiles("w/a.log w/a.tmp w/r/b.log w/r/b.tmp w/r/b.txt w/r/sub/c.txt w/r/sub/c.o w/r/sub/c.log").
		with(repository("w/r/")).
		with(files{
			".gitignore":            "*.tmp\n",
			"w/.gitignore":          "*.log\n.gitignore\n",
			"w/r/.git/info/exclude": "*.txt\n",
			"w/r/sub/.git":          "gitdir: ../.git/modules/sub\n",
			"w/r/sub/.gitignore":    "*.o\n.gitignore\n",
		}).write(t)
	out := mustWalk(t, root, "w", withGitIgnore)
	wantPaths(t, "files", out.files, "a.tmp r/b.log r/b.tmp r/sub/c.log r/sub/c.txt")
	wantPaths(t, "entered", out.entered, "r r/sub")
	if len(out.skips) != 0 {
		t.Errorf("skipped %v", out.skips)
	}
}

func TestUnreadableIgnoreFilesAreReported(t *testing.T) {
	root := files{"rules": "*\n", "fifo/a": "", "link/a": ""}.write(t)
	testkit.Must(t, syscall.Mkfifo(filepath.Join(root, "fifo/.gitignore"), 0o644))
	testkit.Must(t, os.Symlink("../rules", filepath.Join(root, "link/.gitignore")))
	out := mustWalk(t, root, "", withGitIgnore)
	wantPaths(t, "files", out.files, "fifo/.gitignore fifo/a link/.gitignore link/a rules")
	var skips []string
	for _, skip := range out.skips {
		skips = append(skips, fmt.Sprint(skip.Path, "=", skip.Reason))
	}
	slices.Sort(skips)
	wantPaths(
		t,
		"skips",
		skips,
		fmt.Sprint("fifo/.gitignore=", copywork.NotRegular, " link/.gitignore=", copywork.Symlink),
	)
}

func wantLimit(t *testing.T, root, text string) {
	t.Helper()
	_, err := walk(t, root, "", withGitIgnore)
	if err == nil || copywork.AsError(err).Code != copywork.LimitExceeded || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want a limit that says %q", err, text)
	}
}

func TestHostileIgnoreFilesHitALimit(t *testing.T) {
	t.Run("sparse", func(t *testing.T) {
		root := files{".gitignore": ""}.write(t)
		testkit.Must(t, os.Truncate(filepath.Join(root, ".gitignore"), 1<<40))
		wantLimit(t, root, ".gitignore is larger than the limit")
	})
	t.Run("many patterns", func(t *testing.T) {
		wantLimit(t, files{"d/.gitignore": strings.Repeat("a\n", 500_000)}.write(t), "d/.gitignore has more than")
	})
	t.Run("many files", func(t *testing.T) {
		layout := files{}
		for depth := range 20 {
			layout[strings.Repeat("d/", depth)+".gitignore"] = strings.Repeat("a\n", 10_000)
		}
		wantLimit(t, layout.write(t), "memory")
	})
	t.Run("slow patterns", func(t *testing.T) {
		layout := files{".gitignore": strings.Repeat("*"+strings.Repeat("a", 100)+"b?\n", 9000)}
		for i := range 20 {
			layout[fmt.Sprint(strings.Repeat("a", 250), i)] = ""
		}
		wantLimit(t, layout.write(t), "work of matching")
	})
	t.Run("slow to compile", func(t *testing.T) {
		wantLimit(t, files{".gitignore": "[" + strings.Repeat("[:x", 300_000)}.write(t), "work of matching")
	})
}

func TestBacktrackingPatternsMatchQuickly(t *testing.T) {
	name := strings.Repeat("a/", 40) + strings.Repeat("a", 200)
	rules := strings.Repeat("*a", 50) + "b?\n" + strings.Repeat("**/a/", 20) + "b?\n"
	out := mustWalk(t, files{".gitignore": rules, name: ""}.write(t), "", withGitIgnore)
	wantPaths(t, "files", out.files, ".gitignore "+name)
}

func TestClosedScopesReturnTheirMemory(t *testing.T) {
	layout := files{}
	for i := range 20 { // Together, these rules exceed the budget.
		layout[fmt.Sprintf("%d/.gitignore", i)] = strings.Repeat("a\n", 10_000)
	}
	if out := mustWalk(t, layout.write(t), "", withGitIgnore); len(out.files) != len(layout) {
		t.Errorf("got %q", out.files)
	}
}
