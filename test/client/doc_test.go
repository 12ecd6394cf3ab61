// Package client tests the Go client: its options, its errors, its contexts, and its retries behind a proxy. Start
// with calls_test.go, which lists every call.
package client
