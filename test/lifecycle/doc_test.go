// Package lifecycle tests the life cycle of a work: its order among other works, and its cancellation, retry,
// resumption and recovery. The tests kill the daemons and cut their connections, and check that nothing
// acknowledged is lost and that nothing happens twice. Start with scenario_test.go.
package lifecycle
