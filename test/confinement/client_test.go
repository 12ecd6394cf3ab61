package confinement

import (
	"archive/tar"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/testkit/hostile"
	"example.com/sluice/test/internal/rig"
)

func TestHostileTarStaysInTheDestination(t *testing.T) {
	t.Parallel()
	p, host, base := startRogueProvider(t), hostile.NewHost(t), testkit.TempDir(t)
	for name, archive := range escapingTars(t, host, base+"/dst") {
		for _, flag := range []string{"--quiet", "--unsafe-links"} {
			testkit.Must(t, os.Mkdir(base+"/dst", 0o755))
			got := outcomeOf(p.unpack(archive, base+"/dst", flag))
			beside, _ := os.ReadDir(base)
			if seen := host.Touched(); len(seen) > 0 || len(beside) > 1 || got.code == copywork.Internal {
				t.Errorf("%s, %s: %+v; touched %q; the parent has %v", name, flag, got, seen, beside)
			}
			testkit.Must(t, os.RemoveAll(base+"/dst"))
		}
	}
}

func TestNothingInTheDestinationIsWrittenThrough(t *testing.T) {
	t.Parallel()
	p, host := startRogueProvider(t), hostile.NewHost(t)
	for _, tree := range hostile.Ordinary() {
		for entry, want := range map[string]answers{"planted": asItself, "planted/file": asDir} {
			dst := testkit.TempDir(t)
			tree.Plant(t, host, dst+"/planted")
			got := outcomeOf(p.unpack(tarOf(t, file(entry)), dst))
			if seen := host.Touched(); got.code != want.on(tree) || len(seen) > 0 {
				t.Errorf("%s over a %s: %+v; touched %q", entry, tree.Name, got, seen)
			}
		}
	}
}

func TestProviderCannotNameAPathOutsideTheDestination(t *testing.T) {
	t.Parallel()
	p, host, dst := startRogueProvider(t), hostile.NewHost(t), testkit.TempDir(t)
	for _, path := range host.BadPaths(dst) {
		a := answer{format: copywork.FormatFile, receipt: copywork.Receipt{Path: path}}
		rig.Run(t, p.command(a, "work", "get", "work", dst)).Fails(1, copywork.InvalidPath)
	}
	host.Untouched(t)
}

func skipsOf(r rig.Result) map[string]copywork.Code {
	skips := map[string]copywork.Code{}
	for _, skip := range r.OK().Receipt().Skipped {
		skips[skip.Path] = skip.Reason
	}
	return skips
}

// expectLinks checks which links of a tar arrived. Those named "bad..." must be
// reported instead.
func expectLinks(t *testing.T, r rig.Result, dst string, links []tar.Header) {
	t.Helper()
	skips := skipsOf(r)
	for _, hdr := range links {
		target, _ := os.Readlink(filepath.Join(dst, hdr.Name))
		bad := strings.HasPrefix(filepath.Base(hdr.Name), "bad")
		if arrived := target == hdr.Linkname; arrived == bad || (skips[hdr.Name] == copywork.Symlink) != bad {
			t.Errorf("%s -> %s: arrived %v, skipped as %q", hdr.Name, hdr.Linkname, arrived, skips[hdr.Name])
		}
	}
}

func TestLinksThatCouldLeadOutAreSkipped(t *testing.T) {
	t.Parallel()
	p, dst := startRogueProvider(t), testkit.TempDir(t)+"/new"
	links := []tar.Header{
		symlink(
			"self",
			".",
		),
		symlink("dangling", "0:0"),
		symlink("loop", "loop"),
		symlink("a/up", ".."),
		symlink("a/b/across", "../../self/x"),
		symlink(
			"bad-absolute",
			"/absent",
		),
		symlink("bad-up", ".."),
		symlink("a/bad-up", "../../x"),
		symlink("bad-after-link", "self/.."),
		symlink(
			"bad-chain",
			"a/up/..",
		),
		symlink("bad-backslash", `..\x`),
		symlink("bad-drive", `C:\x`),
		symlink("bad-unc", `\\mock\x`),
	}
	// As a hard link, a/up would be the same ".." one level higher.
	archive := tarOf(t, append(slices.Clone(links), hardLink("bad-copy", "a/up"))...)
	expectLinks(t, p.unpack(archive, dst), dst, append(links, symlink("bad-copy", "..")))
	p.unpack(archive, dst+"-strict", "--strict").Fails(1, copywork.Symlink)
	if _, err := os.Lstat(dst + "-strict"); err == nil {
		t.Error("a strict copy that failed was published")
	}
}

func TestLinksThatLeadOutThroughTheDestinationAreSkipped(t *testing.T) {
	t.Parallel()
	p, host, dst := startRogueProvider(t), hostile.NewHost(t), testkit.TempDir(t)
	for _, name := range []string{"out", "old/out", "replaced", "bad-uncovers"} {
		hostile.LinkToDir.Plant(t, host, dst+"/"+name)
	}
	testkit.Must(t, os.Symlink("../..", dst+"/old/climbs"))
	testkit.Must(t, os.Symlink("old", dst+"/inside"))
	links := []tar.Header{
		symlink(
			"fine",
			"inside/x",
		),
		symlink("loop", "loop"),
		symlink("replaced", "old"),
		symlink("via-replaced", "replaced/x"),
		symlink("bad-direct", "out"),
		symlink("new/bad-below", "../out/file"),
		symlink("bad-relative", "old/climbs/x"),
		symlink("bad-before-its-hop", "hop/out/file"),
		symlink("hop", "old"),
		symlink("bad-via-inside", "inside/out"),
		symlink("bad-uncovers", "out"),
		symlink("bad-uncovered", "bad-uncovers/file"),
	}
	expectLinks(t, p.unpack(tarOf(t, links...), dst), dst, links)
	host.Untouched(t)
	if skips := skipsOf(p.unpack(tarOf(t, links...), dst, "--unsafe-links")); len(skips) > 0 {
		t.Errorf("--unsafe-links skipped %v", skips)
	}
}

// A filesystem that folds case shows a collision just as one name twice does.
func TestNamesThatCannotBeKeptAreReported(t *testing.T) {
	t.Parallel()
	p, dst := startRogueProvider(t), testkit.TempDir(t)
	long, setuid := strings.Repeat("n", 300), file("setuid")
	setuid.Mode = 0o6000
	got := skipsOf(p.unpack(tarOf(
		t,
		file("twice"),
		file("twice"),
		dir("dir"),
		file("dir/first"),
		dir("dir"),
		file("dir/second"),
		file(long),
		setuid,
		tar.Header{
			Name:     "fifo",
			Typeflag: tar.TypeFifo,
		},
		tar.Header{Name: "device", Typeflag: tar.TypeChar, Devmajor: 1, Devminor: 3},
	), dst))
	want := map[string]copywork.Code{
		"twice": copywork.Conflict, "dir": copywork.Conflict, "dir/second": copywork.Conflict, long: copywork.InvalidPath,
		"fifo": copywork.NotRegular, "device": copywork.NotRegular,
	}
	if paths := testkit.Snap(t, dst).
		Paths(); !maps.Equal(got, want) ||
		!slices.Equal(paths, []string{"dir", "dir/first", "setuid", "twice"}) {
		t.Errorf("wrote %q, and skipped %v", paths, got)
	}
	if info, err := os.Stat(dst + "/setuid"); err != nil || info.Mode()&^fs.ModePerm != 0 {
		t.Errorf("got %v, %v", info, err)
	}
}
