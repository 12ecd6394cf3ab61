//go:build sdks

package sdks

import (
	"os"
	"path/filepath"
	"testing"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/test/internal/manual"
	"example.com/sluice/test/internal/rig"
)

// installPython installs the wheel in a virtual environment outside the checkout, and returns that environment's
// python. The wheel's dependencies and the test tools come from the Python that $PYTHON names.
func installPython(t testing.TB) string {
	base := os.Getenv("PYTHON")
	wheels, _ := filepath.Glob(filepath.Join(rig.ModuleDir(), "bin/sdks/*.whl"))
	if base == "" || len(wheels) != 1 {
		testkit.Lacks(t, "it needs the Python and the wheel that make test-sdks prepares")
	}
	env := testkit.TempDir(t)
	python := filepath.Join(env, "bin/python")
	rig.Run(t, rig.Command(base, nil, "-m", "venv", "--system-site-packages", "--without-pip", env)).OK()
	rig.Run(t, rig.Command(python, nil, "-m", "pip", "install", "--no-index", wheels[0]+"[fsspec]")).OK()
	return python
}

func TestPython(t *testing.T) {
	t.Parallel()
	python := installPython(t)
	l := startLab(t)
	source := filepath.Join(rig.ModuleDir(), "sdk/python")
	testkit.Must(t, os.CopyFS(l.Path("tests"), os.DirFS(source+"/tests")))
	testkit.WriteFile(t, l.Path("pyproject.toml"), testkit.ReadFile(t, source+"/pyproject.toml"))
	l.runSuite(l.Dir, python, "-m", "pytest", "--quiet", "--durations", "5", "tests")

	l.makeExampleSandboxes()
	run := func(t *testing.T, args ...string) rig.Result {
		cmd := rig.Command(python, l.env(), args...)
		cmd.Dir = l.Dir
		return rig.Run(t, cmd)
	}

	t.Run("the example", func(t *testing.T) {
		treetest.Plant(t, l.Dir, "words.txt=b\na\n")
		ran := run(t, rig.ModuleDir()+"/examples/python/job.py", "job-7", "words.txt", "sorted",
			"sh", "-c", "sort /inputs/words.txt >/outputs/sorted.txt; echo sorted; exit 4")
		rig.Equal(t, "the output", ran.Stdout+ran.Stderr, "sorted\nexit code 4; files collected: 1\n")
		rig.Equal(t, "the exit code", ran.Exit, 4)
		treetest.Holds(t, l.Path("sorted"), "sorted.txt=a\nb\n")
	})

	t.Run("the README", func(t *testing.T) {
		treetest.Plant(t, l.Dir, "src/test.sh=printf passed | tee /outputs/report")
		printed := run(t, "-c", manual.Block(t, "README.md", "from sluice import")).OK().Stdout
		rig.Equal(t, "the output", printed, "0 passed\n")
		rig.Equal(t, "the report", testkit.ReadFile(t, l.Path("results/report")), "passed")
		printed = run(t, "-c", manual.Block(t, "sdk/python/README.md", "from sluice import")).OK().Stdout
		rig.Equal(t, "the output", printed, "b'hello'\n")
	})

	t.Run("the manual", func(t *testing.T) {
		l.writeExampleToken(l.Dir)
		fences := manual.Fences(t, "docs/guides/python.md")
		for i := 0; i < len(fences); i += 2 {
			ran := run(t, "-c", fences[i].Text).OK()
			rig.Equal(t, "the output of\n"+fences[i].Text, ran.Stdout+ran.Stderr, fences[i+1].Text)
		}
	})

	t.Run("the installed package has its types", func(t *testing.T) {
		const misuse = `import sluice; sluice.Client().sandbox("a").read("/a", tail="1").decode().upper(1)`
		checked := run(t, "-m", "mypy", "--strict", "--config-file", os.DevNull, "-c", misuse)
		rig.Contains(t, checked.Stdout, `Argument "tail"`, `Too many arguments for "upper"`)
	})
}
