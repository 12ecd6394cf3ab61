// Package bundles tests bundles, the agent's cache of them, and copies between two sandboxes.
// Start with place_test.go.
package bundles
