package config

import (
	"errors"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
)

type settings struct {
	Key     string   `toml:"key"`
	Text    string   `toml:"text"`
	Size    Size     `toml:"size"`
	Wait    Duration `toml:"wait"`
	Sources []source `toml:"source"`
}

type source struct {
	Path string `toml:"path"`
}

func load(t *testing.T, content string) (s settings, err error) {
	path := filepath.Join(t.TempDir(), "some.toml")
	testkit.WriteFile(t, path, content)
	err = Load(path, &s)
	return s, err
}

func TestLoadTakesAFileHoweverItWasSaved(t *testing.T) {
	const plain = "key = \"é\"\ntext = \"\"\"\na\nb\"\"\"\nsize = 4_096\nwait = 90\n[[source]]\npath = '/srv'\n"
	want := settings{"é", "a\nb", 4096, Duration(90 * time.Second), []source{{"/srv"}}}
	crlf := strings.ReplaceAll(plain, "\n", "\r\n")
	utf16 := func(order unicode.Endianness) string {
		text, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(crlf)
		testkit.Must(t, err)
		return text
	}
	for name, content := range map[string]string{
		"plain":         plain,
		"BOM":           "\ufeff" + plain,
		"CRLF":          crlf,
		"BOM and CRLF":  "\ufeff" + crlf,
		"CR":            strings.ReplaceAll(plain, "\n", "\r"),
		"blank lines":   "\n \t\r\n" + plain + "\n\n",
		"no last break": strings.TrimSpace(plain),
		"UTF-16LE":      utf16(unicode.LittleEndian),
		"UTF-16BE":      utf16(unicode.BigEndian),
	} {
		if got, err := load(t, content); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestLoadSaysWhereAndQuotesNoSecret(t *testing.T) {
	for content, want := range map[string]string{
		"\r\nkye = 'hunter2'": `line 2: unknown key "kye" The keys allowed there are key, text, size, wait, source.`,

		"[[source]]\npth = 'hunter2'":   `line 2: unknown key "source.pth" The keys allowed there are path.`,
		"\n\nkey = hunter2":             "some.toml, line 3",
		"key = 'hunter2":                "some.toml, line 1",
		"key = 5":                       "a setting of type string",
		"key = 'hunter2'\nkey = 'b'":    "already defined",
		"key = 'hunter2'\nsize = 'big'": `line 2: "big" is not a size`,
		"text = 'é'\nkey = “hunter2”":   "line 2: unexpected character U+201C '“'",
		"key =\u00a0'hunter2'":          "U+00A0",
		"size = -1":                     `"-1" is not a size`,
		"k\x00e\x00y\x00":               "not text",
	} {
		_, err := load(t, content)
		if !errors.Is(err, copywork.InvalidRequest) {
			t.Fatalf("%q: got %v", content, err)
		}
		got := err.Error() + " " + copywork.AsError(err).Remedy
		if !strings.Contains(got, want) || strings.Contains(got, "hunter2") {
			t.Errorf("%q: got %q, want %q", content, got, want)
		}
	}
}

func TestReadTextCutsNothingSilently(t *testing.T) {
	full := strings.Repeat("x", maxFileSize)
	if text, err := ReadText(strings.NewReader(full)); text != full {
		t.Errorf("at the limit: %d bytes, %v", len(text), err)
	}
	if _, err := ReadText(strings.NewReader(full + "x")); !errors.Is(err, copywork.LimitExceeded) {
		t.Errorf("past the limit: %v", err)
	}
}

func TestSize(t *testing.T) {
	const refused = -1
	for text, want := range map[string]Size{
		"0": 0, "1_000": 1000, "10GiB": 10 << 30, " 1.5 kib ": 1536, "2MB": 2e6,
		"": refused, "-1": refused, "1,5GiB": refused, "8EiB": refused, "3 apples": refused,
	} {
		got := Size(refused)
		if err := got.UnmarshalText([]byte(text)); got != want || (err != nil) != (want == refused) {
			t.Errorf("%q is %d, %v; want %d", text, got, err, want)
		}
	}
}

func TestDuration(t *testing.T) {
	const refused = -1
	for text, want := range map[string]time.Duration{
		"0": 0, "1.5": 1500 * time.Millisecond, "1h30m": 90 * time.Minute, "7d": 168 * time.Hour, "0.5d": 12 * time.Hour,
		"9999d": 9999 * 24 * time.Hour, "239976h0m0s": 9999 * 24 * time.Hour,
		"": refused, "-1s": refused, "1h2d": refused, "999999d": refused, "NaN": refused, "soon": refused,
	} {
		got := Duration(refused)
		if err := got.UnmarshalText([]byte(text)); time.Duration(got) != want || (err != nil) != (want == refused) {
			t.Errorf("%q is %v, %v; want %v", text, time.Duration(got), err, want)
		}
	}
}
