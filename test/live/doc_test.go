// Package live tests the live path and conditional changes on the real binaries: reads, listings, search, watch and
// edits. Start reading at read_test.go.
package live
