// Package api tests the hub's HTTP API: its routes, keys, tickets and limits, also through curl, a browser and
// nginx. Every reply that the fixture receives is also checked against the hub's OpenAPI document. Start with
// fixture_test.go.
package api
