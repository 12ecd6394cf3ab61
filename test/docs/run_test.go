package docs

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/test/internal/manual"
	"example.com/sluice/test/internal/rig"
)

func TestSomeTestRunsEveryBlockOfCommands(t *testing.T) {
	run := map[string]bool{}
	for _, call := range regexp.MustCompile(`manual\.Block\(\s*t,\s+"([^"]+)",\s+"([^"]+)",?\s*\)`).FindAllStringSubmatch(allTests(t),
		-1) {
		run[manual.Block(t, call[1], call[2])] = true
	}
	// These are tests themselves, or CI's steps.
	isTest := regexp.MustCompile(`^(\w+=\S+ )?go test |^make demo`)
	eachPage(t, func(name, _ string) {
		if slices.Contains(manual.APIScripts(), name) {
			return
		}
		for _, fence := range manual.Fences(t, name) {
			if fence.Language == "sh" && !run[fence.Text] && !isTest.MatchString(fence.Text) {
				t.Errorf("no test runs this block of %s:\n%s", name, fence.Text)
			}
		}
	})
}

func TestTheReadmesTourRuns(t *testing.T) {
	dir := testkit.TempDir(t)
	testkit.Must(t, os.CopyFS(filepath.Join(dir, "docs"), os.DirFS(filepath.Join(rig.ModuleDir(), "docs"))))
	testkit.WriteFile(t, filepath.Join(dir, "README.md"), page(t, "README.md"))
	install, dev, _ := strings.Cut(manual.Block(t, "README.md", "sluice-hub dev"), "\n")
	// Go's caches stay where they are, though the home does not.
	const keepCaches = `export GOCACHE="$(go env GOCACHE)" GOMODCACHE="$(go env GOMODCACHE)" GOENV="$(go env GOENV)"`
	testkit.NeedProgram(t, "make")
	rig.Run(t, rig.Shell(t, rig.ModuleDir(), keepCaches+" HOME="+dir+"\n"+install)).OK()
	rig.Launch(t, rig.Shell(t, dir, "exec .local/bin/"+dev))
	testkit.Eventually(t, "client.toml appears", func() bool {
		_, err := os.Stat(filepath.Join(dir, "try", "client.toml"))
		return err == nil
	})
	rig.Run(t, rig.Shell(t, dir, manual.Block(t, "README.md", "export SLUICE_CONFIG"))).OK()
	testkit.Same(t, testkit.Snap(t, filepath.Join(dir, "back")), testkit.Snap(t, filepath.Join(dir, "docs")))
}

func TestTheTourOfCopyingRuns(t *testing.T) {
	testkit.NeedProgram(t, "git")
	r := rig.Start(t, rig.Options{})
	job := r.Agent.Sandbox("job-7")
	treetest.Plant(t, r.Dir, "report.pdf=r", "data.csv=d", "model.bin=m", "src/a.xml=a", "src/b.go=b")
	treetest.Plant(t, job, "outputs/result=42")
	rig.Run(t, r.Script("git init -q; git add report.pdf; git -c user.name=test -c user.email=test@example.com commit -qm test")).
		OK()
	rig.Run(t, r.Script(manual.Block(t, "docs/guides/copying.md", "git archive"))).OK()
	treetest.Holds(t, job+"/work", "a.xml=a", "b.go=b")
	treetest.Holds(t, job+"/inputs", "data.csv=d", "model.bin=m", "report.pdf=r")
	treetest.Holds(t, r.Path("results"), "a.xml=a", "result=42")
}

func TestTheTourOfSyncRuns(t *testing.T) {
	r := rig.Start(t, rig.Options{})
	job := r.Agent.Sandbox("job-7")
	treetest.Plant(t, r.Dir, "src/.gitignore=*.log", "src/a.go=a", "src/a.log=a")
	treetest.Plant(t, job, "outputs/result=42", "work/old.go=o", "work/kept.log=k")
	printed := rig.Run(t, r.Script(manual.Block(t, "docs/guides/sync.md", "--dry-run"))).OK().Stdout
	rig.Equal(t, "the dry run", printed, "add    .gitignore\nadd    a.go\ndelete old.go\n")
	treetest.Holds(t, job+"/work", ".gitignore=*.log", "a.go=a", "kept.log=k")
	treetest.Holds(t, r.Path("results"), "result=42")

	watch := rig.Launch(t, r.Script("exec "+manual.Block(t, "docs/guides/sync.md", "--watch")))
	watch.AwaitLog("Watching")
	treetest.Plant(t, r.Dir, "src/b.go=b")
	testkit.Eventually(t, "the new file arrives", func() bool { return rig.Exists(job + "/work/b.go") })
	watch.Stop().OK()
}

func TestTheTourOfEditingRuns(t *testing.T) {
	testkit.NeedProgram(t, "jq")
	r := rig.Start(t, rig.Options{})
	job := r.Agent.Sandbox("job-7")
	treetest.Plant(t, job, "work/main.py=TODO\n", "work/.gitignore=venv", "work/venv/lib.py=TODO\n",
		"etc/os-release->/usr/lib/os-release", "usr/lib/os-release=debian\n")
	printed := rig.Run(t, r.Script(manual.Block(t, "docs/guides/editing.md", "sluice grep"))).OK().Stdout
	rig.Equal(t, "the output", printed, "main.py\n/work/main.py:1:TODO\nTODO\ndebian\n")
	rig.Equal(t, "the file", testkit.ReadFile(t, job+"/work/main.py"), "DONE\n")
}
