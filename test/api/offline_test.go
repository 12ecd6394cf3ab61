package api

import (
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/test/internal/rig"
)

func TestCommandsWhileTheProviderIsAway(t *testing.T) {
	t.Parallel()
	h := start(t, rig.Options{})
	ticket := h.admin(t).ticket("in", "/f", `"wait":0`)
	h.Agent.Kill()
	h.Hub.AwaitLog("provider offline")
	h.Sluice("ls", "--wait", "0", "box:/").Fails(75, copywork.ProviderOffline, "host")
	h.as(t, "").do("PUT "+ticket.Link, "x").with("Retry-After: 1").fails(503, copywork.ProviderOffline)

	waiting := rig.Launch(t, h.Command("work", "wait", "--json", ticket.Work))
	h.Agent.Start()
	h.as(t, "").do("PUT "+ticket.Link, "the outage did not use it up").is(200)
	rig.Equal(t, "the state that was waited for", waiting.Wait().OK().Receipt().State, copywork.StateDone)
}
