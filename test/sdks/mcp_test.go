//go:build sdks

package sdks

import (
	"os"
	"testing"

	"example.com/sluice/internal/testkit"
)

// The tests are in testdata/mcp. They are installed in a copy, so that the checkout gets no node_modules.
func TestMCPWithTheTypeScriptClient(t *testing.T) {
	npm := testkit.NeedProgram(t, "npm")
	l := startLab(t)
	project := l.Path("mcp")
	testkit.Must(t, os.CopyFS(project, os.DirFS("testdata/mcp")))
	l.runSuite(project, npm, "ci", "--ignore-scripts", "--prefer-offline", "--no-audit", "--no-fund")
	l.runSuite(project, npm, "test")
}
