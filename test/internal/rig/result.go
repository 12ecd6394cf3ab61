package rig

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"example.com/sluice/copywork"
)

// Result is how a program ended.
type Result struct {
	t              testing.TB
	args           []string
	Exit           int
	Stdout, Stderr string
	State          *os.ProcessState
}

// OK fails the test unless the program exited 0.
func (r Result) OK() Result {
	r.t.Helper()
	if r.Exit != 0 {
		r.t.Fatalf("%q exited %d:\n%s%s", r.args, r.Exit, r.Stdout, r.Stderr)
	}
	return r
}

// Fails checks the exit code, the error's code, and that stderr has each text.
func (r Result) Fails(exit int, code copywork.Code, texts ...string) Result {
	r.t.Helper()
	if r.Exit != exit {
		r.t.Errorf("%q exited %d, want %d:\n%s", r.args, r.Exit, exit, r.Stderr)
	}
	for _, text := range append(texts, "["+string(code)+"]") {
		if !strings.Contains(r.Stderr, text) {
			r.t.Errorf("%q: stderr lacks %q:\n%s", r.args, text, r.Stderr)
		}
	}
	return r
}

// Line returns stdout without its line end.
func (r Result) Line() string { return strings.TrimSpace(r.Stdout) }

// Receipt decodes the stdout of a command that had --json.
func (r Result) Receipt() copywork.Receipt {
	r.t.Helper()
	return Decode[copywork.Receipt](r.t, r.Stdout)
}

// Decode decodes JSON, or fails the test.
func Decode[T any](t testing.TB, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in %q", err, text)
	}
	return value
}

// Skips returns what a receipt lists as skipped, each as "path:reason", in the receipt's order.
func Skips(receipt copywork.Receipt) []string {
	var skips []string
	for _, skip := range receipt.Skipped {
		skips = append(skips, skip.Path+":"+string(skip.Reason))
	}
	return skips
}
