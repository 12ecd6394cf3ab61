package config_test

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"example.com/sluice/internal/config"
	"example.com/sluice/internal/testkit"
)

func TestFilesThatWereJoinedWithTheirByteOrderMarks(t *testing.T) {
	const (
		utf8         = "\uFEFFa\n"
		littleEndian = "\xff\xfea\x00\n\x00"
		bigEndian    = "\xfe\xff\x00a\x00\n"
	)
	path := filepath.Join(t.TempDir(), "joined")
	for _, joined := range []string{
		utf8 + utf8,
		utf8 + "\uFEFF" + utf8,
		littleEndian + littleEndian,
		bigEndian + bigEndian,
	} {
		testkit.WriteFile(t, path, joined)
		if lines, err := config.ReadLines(path); err != nil || !slices.Equal(lines, []string{"a", "a", ""}) {
			t.Errorf("%q gave %q, %v", joined, lines, err)
		}
	}
	for _, joined := range []string{utf8 + "b" + utf8, littleEndian + bigEndian, littleEndian + utf8, bigEndian + utf8} {
		testkit.WriteFile(t, path, joined)
		if lines, err := config.ReadLines(path); err == nil || !strings.Contains(err.Error(), "line 2") {
			t.Errorf("%q gave %q, %v", joined, lines, err)
		}
	}
}
