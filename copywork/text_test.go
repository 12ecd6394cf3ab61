package copywork

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"syscall"
	"testing"
)

func TestPrintable(t *testing.T) {
	for text, want := range map[string]string{
		"plain é 日本 \ufffd": "plain é 日本 \ufffd", "\x1b[2J": `\x1b[2J`, "a\r\nb\t": `a\r\nb\t`, "\x7f\u009b": `\x7f\u009b`,
		"\x9b\xff": `\x9b\xff`, "\u202egpj.exe": `\u202egpj.exe`, "\u2028\u2066": `\u2028\u2066`,
	} {
		if got := Printable(text); got != want {
			t.Errorf("%q became %q, want %q", text, got, want)
		}
	}
}

func TestErrorsAreSafeToPrint(t *testing.T) {
	for _, err := range []*Error{
		Errorf(NotFound, "%s", "\x1b"),
		Errorf(NotFound, "x").Within("\x1b"),
		AsError(errors.New("\x1b")),
	} {
		if !strings.Contains(err.Message, `\x1b`) {
			t.Errorf("got %q", err.Message)
		}
	}
}

func TestAsErrorNamesTheCause(t *testing.T) {
	for cause, want := range map[error]Code{
		syscall.ENOSPC: NoSpace, syscall.EROFS: ReadOnly, syscall.EACCES: PermissionDenied, syscall.ENOENT: NotFound,
		Errorf(Busy, "x"): Busy, errors.New("x"): Internal,
	} {
		if got := AsError(fmt.Errorf("wrapped: %w", cause)); !errors.Is(got, want) {
			t.Errorf("%v has the code %s, want %s", cause, got.Code, want)
		}
	}
}

func roundTrip[T any](t *testing.T, want T) {
	t.Helper()
	var got T
	data, err := json.Marshal(want)
	if err = errors.Join(err, json.Unmarshal(data, &got)); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("%+v came back from %s as %+v: %v", want, data, got, err)
	}
}

func TestAnyBytesSurviveJSON(t *testing.T) {
	for _, text := range []string{"plain", "caf\xe9\n"} {
		roundTrip(t, Entry{Path: text, Target: text, Type: TypeSymlink, Mode: 0o751})
		roundTrip(t, Receipt{Path: text, Skipped: []Skip{{Path: text, Reason: Symlink}}, Error: Errorf(Busy, "x")})
		roundTrip(t, Request{Path: mustPath(t, text), Placement: Placement{Name: mustPath(t, text).Base()}})
	}
}

func TestACutListOfSkipsKeepsItsTotal(t *testing.T) {
	for size, want := range map[int]int{1: maxSkips, maxSkipBytes / 4: 4} {
		var r Receipt
		skip := Skip{Path: strings.Repeat("a", size)}
		for range 2 * maxSkips {
			r.AddSkips(1, skip)
		}
		if len(r.Skipped) != want || r.SkippedTotal != 2*maxSkips {
			t.Errorf("paths of %d bytes: %d listed of %d", size, len(r.Skipped), r.SkippedTotal)
		}
	}
}
