package httpapi

import (
	"example.com/sluice/hub/internal/auth"
	"example.com/sluice/internal/wire"
)

// Each function here is one value of x-sluice-allow in openapi.json. For example, "any-key" is allowAnyKey.

func allowRead(k auth.Key) error    { return k.Require(wire.Read) }
func allowWrite(k auth.Key) error   { return k.Require(wire.Write) }
func allowExec(k auth.Key) error    { return k.Require(wire.Exec) }
func allowAdmin(k auth.Key) error   { return k.Require(wire.Admin) }
func allowObserve(k auth.Key) error { return k.Require(wire.Observe) }

// allowFleetAdmin allows an admin key that is not limited to some sandboxes.
func allowFleetAdmin(k auth.Key) error { return k.RequireFleetAdmin() }

// allowReadOrExec allows the keys that may fetch a work's output or describe a sandbox. The broker still decides which
// works and sandboxes a key sees.
func allowReadOrExec(k auth.Key) error {
	if k.Allows(wire.Exec) {
		return nil
	}
	return k.Require(wire.Read)
}

// allowAnyKey leaves the decision to the broker or the fleet, which know the work or sandbox in question.
func allowAnyKey(auth.Key) error { return nil }
