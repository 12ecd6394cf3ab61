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
func plantPortable(s site, more ...string) {
	treetest.Plant(s, s.local, append(more, "empty/", "bin/run=#!", "bin/twin=>bin/run", "link->bin/run", "é=accent")...)
	plantSparse(s, filepath.Join(s.local, "image"), 512<<10)
	s.must(os.Chmod(filepath.Join(s.local, "bin/run"), 0o750))
	for name := range testkit.Snap(s, s.local) {
		setTime(s, filepath.Join(s.local, name), time.Unix(1.5e9, 0))
	}
}

func python(mode, format string) string {
	return fmt.Sprintf(`python3 -c 'import sys, tarfile
with tarfile.open(fileobj=sys.stdout.buffer, mode="%s", format=tarfile.%s_FORMAT) as t: t.add(".")'`, mode, format)
}

func TestArchivesAsPeopleMakeThem(t *testing.T) {
	w := start(t, rig.Options{})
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
		w.run(c.script, func(s site) {
			if c.shortNames {
				plantPortable(s)
			} else {
				plantPortable(s, long+"=long", "long-link->"+long, "long-twin=>"+long)
			}
			s.skipped(s.unpack(s.shell(s.local, c.script, strings.Fields(c.programs)...), "/new"))
			got := filepath.Join(s.guest, "new")
			testkit.Same(s, testkit.Snap(s, got).Below(), testkit.Snap(s, s.local).Below())
			if s.stat(got, "bin/run").Ino != s.stat(got, "bin/twin").Ino {
				s.Error("the hard link became a copy")
			}
			s.inward().takesLittleRoom("new/image")
		})
	}
	w.run("git archive", func(s site) {
		layout := []string{"a=A", "s/link->../a", long + "=long"}
		treetest.Plant(s, s.local, layout...)
		const git = "GIT_CONFIG_GLOBAL=/dev/null git -c user.name=n -c user.email=n@example.com "
		s.shell(s.local, git+"init -q; "+git+"add .; "+git+"commit -qm m", "git")
		for _, format := range []string{"tar", "tar.gz"} {
			s.skipped(s.unpack(s.shell(s.local, git+"archive HEAD --format="+format), "/"+format))
			treetest.Holds(s, filepath.Join(s.guest, format), layout...)
		}
	})
	w.run("missing parents, and a name appended again", func(s site) {
		treetest.Plant(s, s.local, "x/y/a=old")
		s.unpack(s.shell(s.local, "tar -cf t x/y/a; printf new >x/y/a; tar -rf t x/y/a; cat t", "tar"), "/").OK()
		treetest.Holds(s, s.guest, "x/y/a=new")
		s.hasMode(0o755, s.guest, "x/y")
	})
	for format, script := range map[string]string{"zip": "zip -qr - .", "xz": "tar -cJ .", "bzip2": "tar -cj ."} {
		w.run(format+" is refused by name", func(s site) {
			treetest.Plant(s, s.local, "a=A")
			s.unpack(s.shell(s.local, script, "tar", format), "/new").Fails(1, copywork.BadArchive, format+" format")
			treetest.Holds(s, s.guest)
		})
	}
	w.run("a cut archive publishes nothing", func(s site) {
		plantPortable(s)
		treetest.Plant(s, s.guest, "é=old")
		for _, script := range []string{"tar -c -b1 .", "tar -cS -b1 --format=posix .", "tar -cz ."} {
			whole := s.shell(s.local, script, "tar", "gzip")
			for _, cut := range []int{0, len(whole) / 2, max(len(whole)-1024, 1), len(whole) - 1} {
				s.unpack(whole[:cut], "/").Fails(1, copywork.BadArchive)
			}
		}
		treetest.Holds(s, s.guest, "é=old")
	})
}

func TestStreams(t *testing.T) {
	w := start(t, rig.Options{})
	w.run("a tar on stdin", func(s site) {
		treetest.Plant(s, s.guest, "d/k=K", "file=F")
		setuid := func(h *tar.Header) { h.Mode, h.Uid = 0o6755, 77 }
		archive := treetest.Tar(s, setuid, "a=A", "fifo|")
		s.unpack(archive, "/file").Fails(1, copywork.NotADirectory)
		s.unpack(archive, "/d", "--strict").Fails(1, copywork.NotRegular)
		treetest.Holds(s, s.guest, "d/k=K", "file=F")
		s.skipped(s.unpack(archive, "/d"), "fifo:not_regular")
		treetest.Holds(s, s.guest, "d/a=A", "d/k=K", "file=F")
		s.hasMode(0o755, s.guest, "d/a")
		s.ownedBy(s.guest, s.stat(s.guest).Uid, s.stat(s.guest).Gid)
		s.unpack(archive, "/d", "--replace").OK()
		treetest.Holds(s, s.guest, "d/a=A", "file=F")
	})
	for source, want := range map[string]string{"/d": "d/a=A d/s/", "/d/": "d/a=A d/s/", "/d/.": "a=A s/", "/d/a": "a=A", "/": "d/a=A d/s/"} {
		w.run("a tar on stdout of "+source, func(s site) {
			treetest.Plant(s, s.guest, "d/a=A", "d/s/")
			result := s.sluice("cp", "--json", s.box+":"+source, "-").OK()
			if r := rig.Decode[copywork.Receipt](s, result.Stderr); r.SHA256 != fmt.Sprintf("%x", sha256.Sum256([]byte(result.Stdout))) {
				s.Errorf("the digest is not that of the tar: %+v", r)
			}
			s.unpack([]byte(result.Stdout), "/back").OK()
			treetest.Holds(s, filepath.Join(s.guest, "back"), strings.Fields(want)...)
		})
	}
	for _, program := range []string{"tar", "bsdtar"} {
		w.run(program+" reads what Sluice writes", func(s site) {
			plantVariety(s, filepath.Join(s.guest, "d"))
			setTime(s, filepath.Join(s.guest, "d/secret"), time.Unix(1, 0)) // they disagree on fractions before 1970
			s.must(os.RemoveAll(filepath.Join(s.guest, "d/names/e\u0301"))) // bsdtar composes accents
			archive := filepath.Join(testkit.TempDir(s), "d.tar")
			testkit.WriteFile(s, archive, s.sluice("cp", "--compress=always", s.box+":/d", "-").OK().Stdout)
			s.shell(s.local, program+" -xpf "+archive, program)
			s.outward().arrived("d")
		})
	}
}
