// Package mcp tests `sluice mcp` with the Go SDK's client, on sandboxes that are folders. Start at server_test.go.
// Commands in a real container, and the TypeScript client, are tested in test/sdks.
package mcp
