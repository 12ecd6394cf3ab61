package hub

import (
	"context"
	"time"

	"example.com/sluice/hub/internal/fleet"
)

// watchdog calls alive every second, for as long as the fleet's table of links can be locked. Every work and every
// link uses that table, so a deadlock shows there. It does not check the store, since restarting the hub would not
// repair the store. alive may be nil.
func watchdog(ctx context.Context, providers *fleet.Fleet, alive func()) {
	if alive == nil {
		return
	}
	for tick := time.Tick(time.Second); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
			providers.Presence("")
			alive()
		}
	}
}
