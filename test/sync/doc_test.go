// Package sync tests sluice sync: what it compares, sends and deletes, also after a crash and with hostile trees.
// Start with rules_test.go; fixture_test.go runs one check in both directions.
package sync
