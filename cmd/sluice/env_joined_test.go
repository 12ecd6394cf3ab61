package main

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"example.com/sluice/internal/testkit"
)

func TestEnvFilesThatWereJoined(t *testing.T) {
	file := filepath.Join(t.TempDir(), "env")
	flags := envFlags{files: []string{file}}

	testkit.WriteFile(t, file, "\uFEFFA=1\r\n\uFEFFB=2\r\n")
	if got, err := flags.read(); err != nil || !slices.Equal(got, []string{"A=1", "B=2"}) {
		t.Errorf("got %q, %v", got, err)
	}

	testkit.WriteFile(t, file, "\uFEFFA=1\uFEFFB=2\r\n")
	if got, err := flags.read(); err == nil || !strings.Contains(err.Error(), "line 1") {
		t.Errorf("without a line end between the files: %q, %v", got, err)
	}
}
