// Package budget divides the memory and the descriptors of the hub's process among its uses, and gives each key and
// provider a bounded share. Both resources belong to the process, so the budgets are variables of the package.
// [Turns] divides processor time among the keys.
package budget

import (
	"context"
	"math"
	"runtime/debug"
	"syscall"
)

// The budgets of the process.
var (
	// Incoming is the memory for bytes that have arrived and are not stored yet.
	Incoming = NewPool(memory() / 8)
	// Outgoing is the memory for bytes that wait for their receiver. A stalled receiver keeps its part for a
	// long time, which is why this is a pool of its own.
	Outgoing = NewPool(memory() / 8)
	// Live is the memory by which live reads widen their windows.
	Live = NewPool(memory() / 16)
	// Connections has the connections of both ports.
	Connections = newTable(connectionLimit, int(memory()/memoryPerRequest))
)

const (
	defaultMemory = 512 << 20
	// memoryPerRequest gives a request room for its goroutine, its TLS buffers, one small buffer for its
	// bytes, and the garbage that the collector lets grow in proportion.
	memoryPerRequest = 256 << 10
)

// memory returns the size from which the budgets of memory follow. GOMEMLIMIT can raise it.
func memory() int64 {
	limit := debug.SetMemoryLimit(-1)
	if limit == math.MaxInt64 {
		return defaultMemory
	}
	return max(limit, defaultMemory)
}

// descriptorLimit returns the process's limit on open files, which can be changed while it runs.
func descriptorLimit() int {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return 1024 // the lowest limit in common use
	}
	return int(min(limit.Cur, math.MaxInt32))
}

// SpoolDescriptors returns how many files or connections the spool may have open.
func SpoolDescriptors() int {
	return min(max(descriptorLimit()/16, 8), 512)
}

// connectionLimit returns how many descriptors are left for the connections of both ports.
func connectionLimit() int {
	// These are for the store, the logs, the listeners and the connections to the metrics.
	const reserved = 96
	const least = 16
	return max(descriptorLimit()-reserved-SpoolDescriptors(), least)
}

// withinShare reports whether an owner may hold that much, if it leaves free for the others. One owner gets at most
// three quarters of what the others do not hold, so there is room for a newcomer after several greedy ones.
func withinShare(held, free int64) bool {
	return held <= 3*free
}

type ownerKey struct{}

// WithOwner returns a context that names the key or provider whose share its work draws on.
func WithOwner(ctx context.Context, owner string) context.Context {
	return context.WithValue(ctx, ownerKey{}, owner)
}

// Owner returns the name that [WithOwner] was given, or "" for the hub's own work.
func Owner(ctx context.Context) string {
	owner, _ := ctx.Value(ownerKey{}).(string)
	return owner
}
