package copy

import (
	"archive/tar"
	"bytes"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/test/internal/rig"
)

// asSolaris relabels the PAX headers of a tar as Solaris tar writes them.
func asSolaris(archive []byte) []byte {
	for block := range slices.Chunk(archive, 512) {
		if block[156] != tar.TypeXHeader || string(block[257:262]) != "ustar" {
			continue
		}
		block[156] = 'X'
		copy(block[148:156], "        ")
		sum := 0
		for _, b := range block {
			sum += int(b)
		}
		copy(block[148:156], fmt.Sprintf("%06o\x00 ", sum))
	}
	return archive
}

func TestASolarisExtendedHeaderIsReadAsPAX(t *testing.T) {
	s := newWorkspace(t, start(t, rig.Options{}))
	long, when := "dir/"+strings.Repeat("long", 50), time.Unix(1e9, 123456789)
	withTime := func(hdr *tar.Header) {
		hdr.ModTime = when
		hdr.Format = tar.FormatPAX
	}
	// A tar inside the tar is a file's content, and must arrive unchanged.
	inner := string(asSolaris(treetest.Tar(t, withTime, "inner=I")))
	outer := treetest.Tar(t, withTime, long+"=content", "inner.tar="+strings.Repeat("?", len(inner)))
	outer = bytes.Replace(asSolaris(outer), bytes.Repeat([]byte("?"), len(inner)), []byte(inner), 1)

	s.skipped(s.unpack(outer, "/"))
	if got := testkit.Snap(t, s.Guest).Paths(); !slices.Equal(got, []string{"dir", long, "inner.tar"}) {
		t.Fatalf("the sandbox has %q", got)
	}
	if got := s.Stat(s.Guest, long).Mtim; got.Nano() != when.UnixNano() {
		t.Errorf("the file's time is %v", got)
	}
	if testkit.ReadFile(t, filepath.Join(s.Guest, "inner.tar")) != inner {
		t.Error("the inner tar was changed")
	}
}
