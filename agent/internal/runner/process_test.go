package runner

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"example.com/sluice/internal/streams"
	"example.com/sluice/internal/testkit"
)

// The sample is from the queue of an agent that was stopped while it ran a background command. Every later agent must
// be able to adopt that command.
func TestAStoredProcessPlanOpensWhole(t *testing.T) {
	stored := testkit.ReadFile(t, "testdata/process-plan.json")
	var c Commitment
	decoder := json.NewDecoder(strings.NewReader(stored))
	decoder.DisallowUnknownFields()
	testkit.Must(t, decoder.Decode(&c))
	record := c.Process.Command
	if !c.Process.Background || len(record.Exec) != 64 || record.Created.IsZero() || record.Ticks == 0 ||
		record.Process.Pid == 0 || record.Process.StartTime == 0 ||
		!strings.HasPrefix(record.Marker, "SLUICE_EXEC=") {
		t.Errorf("the plan is %+v", c.Process)
	}
	var stdout, stderr strings.Builder
	testkit.Must(t, streams.Unframe(bytes.NewReader(c.Process.Output), &stdout, &stderr))
	if stdout.String() != "out\n" || stderr.String() != "err\n" {
		t.Errorf("the output is %q and %q", stdout.String(), stderr.String())
	}
}
