package main

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"example.com/sluice/internal/testkit"
)

func TestEnvFilesAsPeopleSaveThem(t *testing.T) {
	t.Setenv("FROM_SHELL", "here")
	file := filepath.Join(t.TempDir(), "env")
	testkit.WriteFile(
		t,
		file,
		"\uFEFFA=1\r\n\r\n # note\r\n export B = two words \r\nC=\" kept "+
			"\"\r\nD=$HOME#x=y\r\nE=\r\nFROM_SHELL\r\nF=old\nexport\tG='x \"y' # note",
	)
	got, err := (&envFlags{entries: []string{"F= new "}, files: []string{file}}).read()
	want := []string{"A=1", "B=two words", "C= kept ", "D=$HOME#x=y", "E=", "FROM_SHELL=here", "F= new ", `G=x "y`}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v", got, err)
	}
	for _, line := range []string{"hunter2", "=hunter2", "a b=hunter2", "A=\"hunter2\nB=\""} {
		testkit.WriteFile(t, file, "A=1\n"+line)
		if _, err := (&envFlags{files: []string{file}}).read(); err == nil || !strings.Contains(err.Error(), "line 2") ||
			strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q gave %v", line, err)
		}
	}
}
