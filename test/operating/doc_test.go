// Package operating tests what an operator asks of a running fleet. slow_test.go finds out why a copy is slow,
// audit_test.go who has read a file, and routine_test.go reloads, cordons, drains and restores.
package operating
