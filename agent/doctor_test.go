package agent

import (
	"strings"
	"testing"
)

func TestASourceWithTwoWrongKeysIsAlwaysReportedAlike(t *testing.T) {
	cfg := Config{
		StateDir: t.TempDir(),
		Sources:  []Source{{Type: "dir", Path: t.TempDir(), Label: "sluice=on", Socket: "/engine.sock"}},
	}
	for range 100 { // Go visits a map in a new order each time.
		if err := cfg.checkSettings(); err != nil {
			t.Fatalf("the doctor reports a fault of a source under the check of the config too: %v", err)
		}
		if err := cfg.Check(); err == nil || !strings.HasPrefix(err.Error(), "source.label:") {
			t.Fatalf("got %v, want an error about the first wrong key, source.label", err)
		}
	}
}
