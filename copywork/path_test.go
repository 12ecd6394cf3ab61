package copywork

import (
	"encoding/json"
	"errors"
	"path"
	"slices"
	"strings"
	"testing"
)

var (
	cleanPaths = map[string]string{
		"": "/", "/": "/", ".": "/", "a": "/a", "/a/b/": "/a/b", "//a/./b//.": "/a/b", "...": "/...", "..a/b..": "/..a/b..",
		`a\b`: `/a\b`, `a\.\b`: `/a\.\b`, "\xff/\n": "/\xff/\n", "x" + StagingPrefix: "/x" + StagingPrefix,
	}
	badPaths = []string{
		"..", "/..", "../a", "a/..", "a/../a", `..\a`, `a\..`, `a\..\b`, `a/b\../c`, "a\x00", "\x00/a",
		StagingPrefix + "1", "a/" + StagingPrefix + "/b",
	}
)

func mustPath(t testing.TB, s string) Path {
	t.Helper()
	p, err := ParsePath(s)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestParsePathCleans(t *testing.T) {
	for typed, want := range cleanPaths {
		if got := mustPath(t, typed).String(); got != want {
			t.Errorf("%q became %q, want %q", typed, got, want)
		}
	}
}

func TestBadPathsAreRefusedInEveryForm(t *testing.T) {
	for _, bad := range badPaths {
		_, pathErr := ParsePath(bad)
		_, nameErr := ParseName(bad)
		errs := []error{pathErr, nameErr}
		text, _ := json.Marshal(bad)
		wrapped, _ := json.Marshal(wrappedBytes{[]byte(bad)})
		for _, data := range [][]byte{text, wrapped} {
			errs = append(errs, json.Unmarshal(data, new(Path)), json.Unmarshal(data, new(Name)))
		}
		for form, err := range errs {
			if !errors.Is(err, InvalidPath) {
				t.Errorf("%q in form %d: %v", bad, form, err)
			}
		}
	}
}

func TestANameIsOneComponent(t *testing.T) {
	for _, bad := range []string{".", "/", "a/", "/a", "a/b"} {
		if _, err := ParseName(bad); !errors.Is(err, InvalidPath) {
			t.Errorf("%q: %v", bad, err)
		}
	}
}

func TestContainsGoesByWholeNames(t *testing.T) {
	for pair, want := range map[[2]string]bool{
		{"/", "/"}: true, {"/", "/a"}: true, {"/a", "/a"}: true, {"/a", "/a/b"}: true,
		{"/a", "/ab"}: false, {"/a/b", "/a"}: false, {"/a", "/"}: false,
	} {
		if got := mustPath(t, pair[0]).Contains(mustPath(t, pair[1])); got != want {
			t.Errorf("%q: %v", pair, got)
		}
	}
}

func TestCheckLabel(t *testing.T) {
	for label, valid := range map[string]bool{
		"a": true, "0_a.b-C": true, strings.Repeat("a", 255): true, strings.Repeat("a", 256): false,
		"": false, ".": false, "..": false, "-a": false, "a/b": false, "a@b": false, "a\n": false, "é": false,
	} {
		if err := CheckLabel("name", label); (err == nil) != valid {
			t.Errorf("%q: %v", label, err)
		}
	}
}

// FuzzParsePath holds ParsePath to an independent statement of its rules.
func FuzzParsePath(f *testing.F) {
	for typed := range cleanPaths {
		f.Add(typed)
	}
	for _, bad := range badPaths {
		f.Add(bad)
	}
	f.Fuzz(func(t *testing.T, typed string) {
		climbs := slices.Contains(strings.FieldsFunc(typed, func(r rune) bool { return r == '/' || r == '\\' }), "..")
		bad := climbs || strings.Contains(typed, "\x00") || strings.Contains("/"+typed, "/"+StagingPrefix)
		p, err := ParsePath(typed)
		if bad != (err != nil) {
			t.Fatalf("%q: %v", typed, err)
		}
		if bad {
			if !errors.Is(err, InvalidPath) || Printable(err.Error()) != err.Error() {
				t.Fatalf("%q: %q", typed, err)
			}
			return
		}
		if want := path.Clean("/" + typed); p.String() != want || p.Dir().String() != path.Dir(want) {
			t.Fatalf("%q became %q in %q", typed, p, p.Dir())
		}
		checkParts(t, p)
	})
}

func checkParts(t *testing.T, p Path) {
	var joined, decoded Path
	for _, name := range p.Names() {
		again, err := ParseName(name.String())
		if err != nil || again != name || name.IsZero() || !joined.Contains(p) || p.Contains(joined) {
			t.Fatalf("%q has the name %q below %q: %v", p, name, joined, err)
		}
		joined = joined.Join(name)
	}
	data, err := json.Marshal(p)
	err = errors.Join(err, json.Unmarshal(data, &decoded))
	if err != nil || decoded != p || joined != p || p.Dir().Join(p.Base()) != p {
		t.Fatalf("%q is %q when joined and %q through JSON: %v", p, joined, decoded, err)
	}
}
