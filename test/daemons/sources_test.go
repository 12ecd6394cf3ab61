package daemons

import (
	"fmt"
	"testing"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

func TestAnUnreachableEngineIsReportedIfItsHostHasNothingElseToList(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{NoAgent: true})
	agent := r.Enroll("host")
	socket := r.Path("missing.sock")
	engine := fmt.Sprintf("[[source]]\ntype = \"docker\"\nsocket = %q\nlabel = \"sluice=on\"\n", socket)
	testkit.WriteFile(t, agent.ConfigFile, testkit.ReadFile(t, agent.ConfigFile)+engine)
	agent.Start()
	rig.Contains(t, r.Sluice("sandbox", "ls").OK().Stderr, "warning", socket)

	agent.Sandbox("box")
	rig.Contains(t, r.Sluice("sandbox", "ls").OK().Stdout, "box")
}
