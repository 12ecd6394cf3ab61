package streams

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"

	"example.com/sluice/internal/testkit"
)

func TestStreamsStayApartAndAreCutAtTheirLimit(t *testing.T) {
	var framed, stdout, stderr bytes.Buffer
	noise := testkit.NoiseString(1, 3*MaxPayload)
	out, errs := &Framer{
		To:     &framed,
		Stream: Stdout,
		Limit:  int64(len(noise)),
	}, &Framer{
		To:     &framed,
		Stream: Stderr,
		Limit:  5,
	}
	for _, step := range []struct {
		to   *Framer
		text string
	}{{errs, "abc"}, {out, noise[:10]}, {errs, "defg"}, {out, ""}, {out, noise[10:]}, {errs, "h"}} {
		if n, err := io.WriteString(step.to, step.text); n != len(step.text) || err != nil {
			t.Fatalf("a write gave %d, %v", n, err)
		}
	}
	testkit.Must(t, Unframe(&framed, &stdout, &stderr))
	if stdout.String() != noise || stderr.String() != "abcde" || out.Cut || !errs.Cut {
		t.Errorf("got %d bytes and %q; cut: %v and %v", stdout.Len(), &stderr, out.Cut, errs.Cut)
	}
}

func TestMalformedFramesAreRefused(t *testing.T) {
	for _, framed := range []string{"\x01", "\x01\x00\x00\x02", "\x01\x00\x00\x02a", "\x03\x00\x00\x01a",
		"\x01\xff\xff\xffa", "\x01\x00\x00\x00"} {
		if err := Unframe(strings.NewReader(framed), io.Discard, io.Discard); !errors.Is(err, ErrMalformed) {
			t.Errorf("%q gave %v", framed, err)
		}
	}
}
