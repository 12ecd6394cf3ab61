//go:build sdks

package sdks

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/test/internal/manual"
	"example.com/sluice/test/internal/rig"
)

// installTypeScript installs the npm package, with only its own dependencies, in a new project outside the checkout.
// It returns that project's directory.
func installTypeScript(t testing.TB) (dir string) {
	tarball := filepath.Join(rig.ModuleDir(), "bin/sdks/sluice-0.1.0.tgz")
	if _, err := os.Stat(tarball); err != nil {
		testkit.Lacks(t, "it needs the npm package that make test-sdks builds")
	}
	dir = testkit.TempDir(t)
	testkit.WriteFile(t, dir+"/package.json", `{"private": true, "type": "module"}`)
	npmInstall(t, dir, tarball)
	return dir
}

func npmInstall(t testing.TB, dir string, packages ...string) {
	args := []string{"install", "--ignore-scripts", "--prefer-offline", "--no-audit", "--no-fund"}
	cmd := rig.Command(testkit.NeedProgram(t, "npm"), nil, append(args, packages...)...)
	cmd.Dir = dir
	rig.Run(t, cmd).OK()
}

// addTypeScriptTools adds the frameworks and the test tools to a project. npm links them from the SDK's own
// node_modules, which has the versions in its lock file, and checks them against the package's peer dependencies.
func addTypeScriptTools(t testing.TB, dir string) {
	var folders []string
	names := []string{"deepagents", "@langchain/core", "@openai/agents-core", "playwright-core", "@types/node"}
	for _, name := range names {
		folders = append(folders, filepath.Join(rig.ModuleDir(), "sdk/typescript/node_modules", name))
	}
	npmInstall(t, dir, folders...)
}

// manualBlock is a program in docs/guides/typescript.md, and what the page says that it prints.
type manualBlock struct{ name, output string }

// writeManualBlocks saves the programs of the manual in a directory, and returns those that run in Node. The one for
// browsers is run by browser.test.ts.
func writeManualBlocks(t testing.TB, dir string) (blocks []manualBlock) {
	fences := manual.Fences(t, "docs/guides/typescript.md")
	for i, fence := range fences {
		if fence.Language != "ts" {
			continue
		}
		name := "browser"
		if !strings.Contains(fence.Text, "sluice/browser") {
			name = fmt.Sprint("block", i)
			blocks = append(blocks, manualBlock{name: name, output: fences[i+1].Text})
		}
		testkit.WriteFile(t, filepath.Join(dir, name+".mts"), fence.Text)
	}
	return blocks
}

const typeScriptConfig = `{
	"compilerOptions": {
		"strict": true, "target": "es2023", "module": "nodenext", "types": ["node"], "skipLibCheck": true
	},
	"include": ["test", "example", "manual"]
}`

func TestTypeScript(t *testing.T) {
	t.Parallel()
	node := testkit.NeedProgram(t, "node")
	testkit.NeedProgram(t, "chromium")
	dir := installTypeScript(t)
	l := startLab(t)
	run := func(t *testing.T, args ...string) rig.Result {
		cmd := rig.Command(node, l.env(), args...)
		cmd.Dir = dir
		return rig.Run(t, cmd)
	}

	t.Run("the package needs no framework", func(t *testing.T) {
		run(t, "--input-type=module", "--eval", `import { Client } from "sluice"; await new Client().whoami();`).OK()
		rig.Contains(t, run(t, "--input-type=module", "--eval", `import "deepagents";`).Stderr, "ERR_MODULE_NOT_FOUND")
	})

	source := filepath.Join(rig.ModuleDir(), "sdk/typescript")
	addTypeScriptTools(t, dir)
	testkit.Must(t, os.CopyFS(dir+"/test", os.DirFS(source+"/test")))
	testkit.Must(t, os.CopyFS(dir+"/example", os.DirFS(rig.ModuleDir()+"/examples/typescript")))
	blocks := writeManualBlocks(t, dir+"/manual")
	testkit.WriteFile(t, dir+"/tsconfig.json", typeScriptConfig)
	l.runSuite(dir, node, source+"/node_modules/typescript/bin/tsc")

	// The files run one at a time, because one of them restarts the hub.
	files, _ := filepath.Glob(dir + "/test/*.test.js")
	options := []string{"--test", "--test-reporter=spec", "--test-concurrency=1", "--test-timeout=180000"}
	l.runSuite(dir, node, append(options, files...)...)

	l.makeExampleSandboxes()

	t.Run("the example", func(t *testing.T) {
		treetest.Plant(t, dir, "words.txt=b\na\n")
		ran := run(t, "example/job.mjs", "job-7", "words.txt", "sorted",
			"sh", "-c", "sort /inputs/words.txt >/outputs/sorted.txt; echo sorted; exit 4")
		rig.Equal(t, "the output", ran.Stdout+ran.Stderr, "sorted\nexit code 4; files collected: 1\n")
		rig.Equal(t, "the exit code", ran.Exit, 4)
		treetest.Holds(t, dir+"/sorted", "sorted.txt=a\nb\n")
	})

	t.Run("the manual", func(t *testing.T) {
		treetest.Plant(t, dir, "src/test.sh=printf passed | tee /outputs/report")
		l.writeExampleToken(dir)
		for _, block := range blocks {
			ran := run(t, "manual/"+block.name+".mjs").OK()
			rig.Equal(t, "the output of "+block.name, ran.Stdout+ran.Stderr, block.output)
		}
		treetest.Holds(t, dir+"/results", "report=passed")
	})
}
