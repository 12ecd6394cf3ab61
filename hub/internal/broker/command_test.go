package broker

import (
	"errors"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/fleet"
	"example.com/sluice/hub/internal/work"
)

func TestAnEnvironmentIsRefusedForAnAgentWithoutAKey(t *testing.T) {
	var w work.Work
	w.Request.Command = &copywork.Command{Env: []string{"TOKEN=secret"}}
	if err := sealCommand(&w, &fleet.Link{}); !errors.Is(err, copywork.Unsupported) {
		t.Errorf("got %v, want the code %s", err, copywork.Unsupported)
	}
}
