package proc

import (
	"fmt"
	"strings"
	"testing"

	"example.com/sluice/internal/testkit"
)

// escapeField escapes a field of a mount table as the kernel does.
var escapeField = strings.NewReplacer(" ", `\040`, "\t", `\011`, "\n", `\012`, `\`, `\134`).Replace

// FuzzMountTable checks that nothing which a guest chooses about one mount can hide, alter or add a mount.
func FuzzMountTable(f *testing.F) {
	f.Add("", "my files\t\n", "sshfs", "host:/", "rw", uint8(0))
	f.Add(`a\040b`, "a - b", "-", "", "aname=a - tmpfs b c\r", uint8(0))
	f.Add("root", "deep/", "type", "source", "options", uint8(15))
	f.Fuzz(func(t *testing.T, root, mountpoint, subtype, source, options string, doublings uint8) {
		// Repetition reaches the limits on a field and on a line from a short input.
		grow := func(text string) string {
			return strings.Repeat(text, min(1<<(doublings%16), 1+(80<<10)/(len(text)+1)))
		}
		want := Mount{Root: "/" + grow(root), Mountpoint: "/" + grow(mountpoint), FSType: "fuse." + grow(subtype)}
		// Some filesystems leave spaces in their options unescaped.
		line := fmt.Sprintf("21 20 0:32 %s %s rw shared:1 - %s %s %s\n", escapeField(want.Root),
			escapeField(want.Mountpoint), escapeField(want.FSType), escapeField(grow(source)),
			strings.ReplaceAll(grow(options), "\n", `\012`))
		table, err := parseMounts(line + "22 20 0:33 / /after rw - tmpfs tmpfs rw\n")
		testkit.Must(t, err)
		if len(table) != 2 || table[0].ID != 21 || table[0].Minor != 32 || table[1].Mountpoint != "/after" {
			t.Fatalf("%.300q and one more line became %d mounts, or other mounts", line, len(table))
		}
		checkField(t, table[0].Root, want.Root)
		checkField(t, table[0].Mountpoint, want.Mountpoint)
		checkField(t, table[0].FSType, want.FSType)
	})
}

// checkField allows a field that is longer than any path to be shortened, if it then equals no path.
func checkField(t *testing.T, got, want string) {
	const pathMax = 4096
	isShortened := len(want) > pathMax && strings.HasSuffix(got, "\x00")
	if got != want && !isShortened {
		t.Errorf("the field %.300q became %.300q", want, got)
	}
}
