// Package cli tests the sluice command as a user meets it: its flags, help, output, warnings, exit codes and
// signals. To test a new command, add to the scripts in testdata, which scripts_test.go runs.
package cli
