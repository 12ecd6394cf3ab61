package docs

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

func eachPage(t *testing.T, check func(name, text string)) {
	root := os.DirFS(rig.ModuleDir())
	top, _ := fs.Glob(root, "*.md")
	pages, _ := fs.Glob(root, "docs/*.md")
	nested, _ := fs.Glob(root, "docs/*/*.md")
	for _, name := range slices.Concat(top, pages, nested) {
		check(name, page(t, name))
	}
}

var (
	fenced = regexp.MustCompile("(?ms)^ *```(\\w*)\n(.*?)^ *```$")
	inline = regexp.MustCompile("`([^`]+)`")
)

// code returns a page's shell blocks, and all that it has in backticks.
func code(text string) (pieces []string) {
	for _, block := range fenced.FindAllStringSubmatch(text, -1) {
		if block[1] == "sh" {
			pieces = append(pieces, regexp.MustCompile(`(?m)(^|\s)#.*$`).ReplaceAllString(block[2], ""))
		}
	}
	for _, span := range inline.FindAllStringSubmatch(fenced.ReplaceAllString(text, ""), -1) {
		pieces = append(pieces, strings.ReplaceAll(span[1], "\n", " "))
	}
	return pieces
}

// This covers the commands in running text too, which no test runs.
func TestEveryCommandAndFlagOnAPageExists(t *testing.T) {
	use, all, seen := regexp.MustCompile(`(?m)(?:^|[\s(|'"])(sluice(?:-agent|-hub)? [a-z][^\n|;&)]*)`), commands(t), 0
	eachPage(t, func(name, text string) {
		script := strings.ReplaceAll(strings.Join(code(text), "\n"), "-u sluice-hub ", "") // the user
		script = strings.ReplaceAll(script, "sluice deploy/helm", "")                      // the release
		for _, match := range use.FindAllStringSubmatch(script, -1) {
			line, _, _ := strings.Cut(match[1]+" ", " -- ")
			var found command
			for _, c := range all {
				if strings.HasPrefix(line+" ", c.name+" ") {
					found = c
				}
			}
			rest := strings.Fields(strings.TrimPrefix(line, found.name))
			if seen++; found.group && len(rest) > 0 && regexp.MustCompile(`^[a-z-]+$`).MatchString(rest[0]) &&
				!slices.Contains(append(programs, "completion"), rest[0]) &&
				rest[0][0] != '-' {
				t.Errorf("%s: there is no command %q", name, match[1])
			}
			for _, word := range rest {
				flag, _, _ := strings.Cut(word, "=")
				if strings.HasPrefix(flag, "--") && !strings.Contains(found.help, " "+flag+" ") {
					t.Errorf("%s: %s has no flag %s", name, found.name, flag)
				}
			}
		}
	})
	if seen < 50 {
		t.Errorf("only %d uses were found", seen)
	}
}

// allTests returns the source of every test.
func allTests(t *testing.T) string {
	var tests strings.Builder
	testkit.Must(t, filepath.WalkDir(rig.ModuleDir(), func(path string, _ fs.DirEntry, err error) error {
		if err == nil && path == filepath.Join(rig.ModuleDir(), "bin") {
			return fs.SkipDir
		}
		if strings.HasSuffix(path, "_test.go") {
			tests.WriteString(testkit.ReadFile(t, path))
		}
		return err
	}))
	return tests.String()
}

func TestEveryTargetAndTestOnAPageExists(t *testing.T) {
	makefile, tests := page(t, "Makefile"), allTests(t)
	eachPage(t, func(name, text string) {
		for _, target := range regexp.MustCompile(`(?m)^make ([a-z-]+)`).FindAllStringSubmatch(strings.Join(code(text), "\n"),
			-1) {
			if !strings.Contains(makefile, "\n"+target[1]+":") {
				t.Errorf("%s: there is no make %s", name, target[1])
			}
		}
		for _, test := range regexp.MustCompile(`\b(Test|Benchmark|Fuzz)[A-Z]\w+`).FindAllString(text, -1) {
			if !strings.Contains(tests, "func "+test+"(") {
				t.Errorf("%s: there is no %s", name, test)
			}
		}
	})
}

func TestEveryLinkLeadsSomewhere(t *testing.T) {
	heading, unlinkable := regexp.MustCompile(`(?m)^#+ (.*)$`), regexp.MustCompile(`[^\w -]`)
	eachPage(t, func(name, text string) {
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)#?([^):]*)\)`).FindAllStringSubmatch(fenced.ReplaceAllString(text, ""), -1) {
			target := name
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(name), link[1])
			}
			if _, err := os.Stat(filepath.Join(rig.ModuleDir(), target)); err != nil {
				t.Errorf("%s links to %s, which is not there", name, target)
			} else if link[2] != "" && !slices.ContainsFunc(heading.FindAllStringSubmatch(page(t, target), -1),
				func(h []string) bool {
					return strings.ReplaceAll(unlinkable.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-") == link[2]
				}) {
				t.Errorf("%s links to #%s, which %s lacks", name, link[2], target)
			}
		}
		if strings.HasPrefix(name, "docs/") && !strings.Contains(page(t, "README.md"), "("+name+")") {
			t.Errorf("the README does not lead to %s", name)
		}
	})
}
