// Package pools tests how the hub finds the host of a sandbox in a pool, and who may reach it there. Start with
// lookup_test.go. Most tests share one hub, on which each has a pool of its own.
package pools
