package owner

import (
	"slices"
	"strings"
	"testing"

	"example.com/sluice/guestfs"
	"example.com/sluice/internal/testkit"
)

func TestRemappedIDs(t *testing.T) {
	root := testkit.TempDir(t)
	testkit.WriteFile(t, root+"/etc/subuid",
		"ann:100000:65536\n# comment\ndockremap:200000:1000\r\ndockremap:500000:70000\n")
	testkit.WriteFile(t, root+"/etc/subgid", "dockremap:900000:10\ndockremap:300000:5\n")
	view, err := RemappedIDs(root, "/var/lib/docker/200000.300000")
	testkit.Must(t, err)
	wantUIDs := idMap(t, "0:200000:1000 1000:500000:70000")
	wantGIDs := idMap(t, "0:300000:5 5:900000:10")
	if !slices.Equal(view.UIDs, wantUIDs) || !slices.Equal(view.GIDs, wantGIDs) {
		t.Errorf("got %+v", view)
	}
	if _, err := RemappedIDs(root, "/var/lib/docker/7.7"); err == nil {
		t.Error("ids were guessed")
	}
}

func idMap(t *testing.T, ranges string) guestfs.IDMap {
	m, err := ParseIDMap(strings.Fields(ranges), "%d:%d:%d")
	testkit.Must(t, err)
	return m
}

func TestNestedIDs(t *testing.T) {
	got := Nest(idMap(t, "0:0:10 1000:70000:5"), idMap(t, "0:1000:1 1:100000:65536"))
	if want := idMap(t, "0:1000:1 1:100000:9"); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
