package copy

import (
	"archive/tar"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/test/internal/rig"
)

// plantPortable makes a tree that even a v7 tar can hold, with more if wanted.
func plantPortable(s workspace, more ...string) {
	treetest.Plant(s, s.Local, append(more, "empty/", "bin/run=#!", "bin/twin=>bin/run", "link->bin/run", "é=accent")...)
	plantSparse(s, filepath.Join(s.Local, "image"), 512<<10)
	s.Must(os.Chmod(filepath.Join(s.Local, "bin/run"), 0o750))
	for name := range testkit.Snap(s, s.Local) {
		rig.SetTime(s, filepath.Join(s.Local, name), time.Unix(1.5e9, 0))
	}
}

func python(mode, format string) string {
	return fmt.Sprintf(`python3 -c 'import sys, tarfile
with tarfile.open(fileobj=sys.stdout.buffer, mode="%s", format=tarfile.%s_FORMAT) as t: t.add(".")'`, mode, format)
}

func TestArchivesAsPeopleMakeThem(t *testing.T) {
	r := start(t, rig.Options{})
	long := strings.Repeat("directory/", 12) + strings.Repeat("n", 120)
	for _, c := range []struct {
		script, programs string
		shortNames       bool
	}{
		{"tar -c --format=v7 .", "tar", true},
		{"tar -cz --format=ustar *", "tar gzip", true},
		{"tar -cS --format=oldgnu --label=backup .", "tar", false},
		{"tar -cS --format=gnu --zstd .", "tar zstd", false},
		{"tar -c --format=gnu --incremental .", "tar", false},
		{"tar -c --format=posix --sparse-version=0.0 .", "tar", false},
		{"tar -c --format=posix --sparse-version=0.1 .", "tar", false},
		{"tar -c --format=posix --sparse-version=1.0 --pax-option=comment=global .", "tar", false},
		{"tar -cP --transform='flags=rh;s,^,/,' *", "tar", false},
		{"find . -depth | tar -c --no-recursion -T -", "tar", false},
		{"tar -c . bin image", "tar", false},
		{"bsdtar -cf - --format=v7 .", "bsdtar", true},
		{"bsdtar -cf - --format=ustar .", "bsdtar", true},
		{"bsdtar -cf - --format=gnutar .", "bsdtar", false},
		{"bsdtar -cf - --format=pax .", "bsdtar", false},
		{"bsdtar -czf - .", "bsdtar", false},
		{"bsdtar -cf - --zstd .", "bsdtar", false},
		{python("w|", "USTAR"), "python3", true},
		{python("w|", "GNU"), "python3", false},
		{python("w|gz", "PAX"), "python3", false},
	} {
		inWorkspace(r, c.script, func(s workspace) {
			if c.shortNames {
				plantPortable(s)
			} else {
				plantPortable(s, long+"=long", "long-link->"+long, "long-twin=>"+long)
			}
			s.skipped(s.unpack(s.shell(s.Local, c.script, strings.Fields(c.programs)...), "/new"))
			got := filepath.Join(s.Guest, "new")
			testkit.Same(s, testkit.Snap(s, got).Below(), testkit.Snap(s, s.Local).Below())
			if s.Stat(got, "bin/run").Ino != s.Stat(got, "bin/twin").Ino {
				s.Error("the hard link became a copy")
			}
			s.inward().takesLittleRoom("new/image")
		})
	}
	inWorkspace(r, "git archive", func(s workspace) {
		layout := []string{"a=A", "s/link->../a", long + "=long"}
		treetest.Plant(s, s.Local, layout...)
		const git = "GIT_CONFIG_GLOBAL=/dev/null git -c user.name=n -c user.email=n@example.com "
		s.shell(s.Local, git+"init -q; "+git+"add .; "+git+"commit -qm m", "git")
		for _, format := range []string{"tar", "tar.gz"} {
			s.skipped(s.unpack(s.shell(s.Local, git+"archive HEAD --format="+format), "/"+format))
			treetest.Holds(s, filepath.Join(s.Guest, format), layout...)
		}
	})
	inWorkspace(r, "missing parents, and a name appended again", func(s workspace) {
		treetest.Plant(s, s.Local, "x/y/a=old")
		s.unpack(s.shell(s.Local, "tar -cf t x/y/a; printf new >x/y/a; tar -rf t x/y/a; cat t", "tar"), "/").OK()
		treetest.Holds(s, s.Guest, "x/y/a=new")
		s.hasMode(0o755, s.Guest, "x/y")
	})
	for format, script := range map[string]string{"zip": "zip -qr - .", "xz": "tar -cJ .", "bzip2": "tar -cj ."} {
		inWorkspace(r, format+" is refused by name", func(s workspace) {
			treetest.Plant(s, s.Local, "a=A")
			s.unpack(s.shell(s.Local, script, "tar", format), "/new").Fails(1, copywork.BadArchive, format+" format")
			treetest.Holds(s, s.Guest)
		})
	}
	inWorkspace(r, "a cut archive publishes nothing", func(s workspace) {
		plantPortable(s)
		treetest.Plant(s, s.Guest, "é=old")
		for _, script := range []string{"tar -c -b1 .", "tar -cS -b1 --format=posix .", "tar -cz ."} {
			whole := s.shell(s.Local, script, "tar", "gzip")
			for _, cut := range []int{0, len(whole) / 2, max(len(whole)-1024, 1), len(whole) - 1} {
				s.unpack(whole[:cut], "/").Fails(1, copywork.BadArchive)
			}
		}
		treetest.Holds(s, s.Guest, "é=old")
	})
}

func TestStreams(t *testing.T) {
	r := start(t, rig.Options{})
	inWorkspace(r, "a tar on stdin", func(s workspace) {
		treetest.Plant(s, s.Guest, "d/k=K", "file=F")
		setuid := func(h *tar.Header) { h.Mode, h.Uid = 0o6755, 77 }
		archive := treetest.Tar(s, setuid, "a=A", "fifo|")
		s.unpack(archive, "/file").Fails(1, copywork.NotADirectory)
		s.unpack(archive, "/d", "--strict").Fails(1, copywork.NotRegular)
		treetest.Holds(s, s.Guest, "d/k=K", "file=F")
		s.skipped(s.unpack(archive, "/d"), "fifo:not_regular")
		treetest.Holds(s, s.Guest, "d/a=A", "d/k=K", "file=F")
		s.hasMode(0o755, s.Guest, "d/a")
		s.ownedBy(s.Guest, s.Stat(s.Guest).Uid, s.Stat(s.Guest).Gid)
		s.unpack(archive, "/d", "--replace").OK()
		treetest.Holds(s, s.Guest, "d/a=A", "file=F")
	})
	for source, want := range map[string]string{"/d": "d/a=A d/s/", "/d/": "d/a=A d/s/", "/d/.": "a=A s/", "/d/a": "a=A",
		"/": "d/a=A d/s/"} {
		inWorkspace(r, "a tar on stdout of "+source, func(s workspace) {
			treetest.Plant(s, s.Guest, "d/a=A", "d/s/")
			result := s.Sluice("cp", "--json", s.Box+":"+source, "-").OK()
			if r := rig.Decode[copywork.Receipt](
				s,
				result.Stderr,
			); r.SHA256 != fmt.Sprintf(
				"%x",
				sha256.Sum256([]byte(result.Stdout)),
			) {
				s.Errorf("the digest is not that of the tar: %+v", r)
			}
			s.unpack([]byte(result.Stdout), "/back").OK()
			treetest.Holds(s, filepath.Join(s.Guest, "back"), strings.Fields(want)...)
		})
	}
	for _, program := range []string{"tar", "bsdtar"} {
		inWorkspace(r, program+" reads what Sluice writes", func(s workspace) {
			plantVariety(s, filepath.Join(s.Guest, "d"))
			rig.SetTime(s, filepath.Join(s.Guest, "d/secret"), time.Unix(1, 0)) // they disagree on fractions before 1970
			s.Must(os.RemoveAll(filepath.Join(s.Guest, "d/names/e\u0301")))     // bsdtar composes accents
			archive := filepath.Join(testkit.TempDir(s), "d.tar")
			testkit.WriteFile(s, archive, s.Sluice("cp", "--compress=always", s.Box+":/d", "-").OK().Stdout)
			s.shell(s.Local, program+" -xpf "+archive, program)
			s.outward().arrived("d")
		})
	}
}
