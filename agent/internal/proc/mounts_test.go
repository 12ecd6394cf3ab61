package proc

import (
	"errors"
	"io/fs"
	"os"
	"strings"
	"testing"

	"example.com/sluice/internal/testkit"
)

func TestMountinfoIsParsed(t *testing.T) {
	table, err := parseMounts(`20 1 0:31 / / rw shared:1 master:2 - overlay overlay rw,lowerdir=/a:/b
21 20 8:1 /a\134040b /my\040files\011\012 rw - ext4 /dev/sda1 rw
22 20 0:32 / /no-source rw - tmpfs  rw
23 20 0:33 / /unescaped rw - 9p share rw,aname=a - tmpfs b c
24 20 0:34 / /cut`)
	testkit.Must(t, err)
	want := []Mount{
		{ID: 20, Parent: 1, Minor: 31, Root: "/", Mountpoint: "/", FSType: "overlay", Optional: "shared:1 master:2"},
		{ID: 21, Parent: 20, Major: 8, Minor: 1, Root: `/a\040b`, Mountpoint: "/my files\t\n", FSType: "ext4"},
		{ID: 22, Parent: 20, Minor: 32, Root: "/", Mountpoint: "/no-source", FSType: "tmpfs"},
		{ID: 23, Parent: 20, Minor: 33, Root: "/", Mountpoint: "/unescaped", FSType: "9p"},
	}
	if len(table) != len(want) {
		t.Fatalf("got %d mounts, want %d", len(table), len(want))
	}
	for _, m := range want {
		m.Options = "rw"
		if got, _ := table.Find(m.ID); got != m {
			t.Errorf("got %+v, want %+v", got, m)
		}
	}
}

func TestAVeryLongLineHidesNoMount(t *testing.T) {
	long := strings.Repeat("/deep", 20_000)
	table, err := parseMounts("21 20 0:32 " + long + " " + long + " rw - fuse." + long + " " + long + " " + long + "\n" +
		"22 20 0:33 / /after rw - tmpfs tmpfs rw\n")
	testkit.Must(t, err)
	if m, found := table.Find(21); !found || m.Minor != 32 || !table.HasMountpoint("/after") {
		t.Errorf("got %d mounts, and the long one has the minor number %d", len(table), m.Minor)
	}
	if table.HasMountpoint(long[:maxFieldSize]) {
		t.Error("a shortened mount point equals another path")
	}
}

func TestMountsReadsTheProcessOrFails(t *testing.T) {
	p, err := Open(os.Getpid())
	testkit.Must(t, err)
	table, err := p.Mounts()
	if err != nil || !table.HasMountpoint("/proc") {
		t.Errorf("got %d mounts without /proc, and %v", len(table), err)
	}
	p.Close()
	if _, err := p.Mounts(); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("after Close: %v", err)
	}
}
