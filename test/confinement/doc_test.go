// Package confinement tests that a guest cannot reach its host's files, and that a hub or a provider cannot reach
// a host's or a client's files. Start with commands_test.go, which lists the commands that meet each hostile tree.
package confinement
