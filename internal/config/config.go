// Package config reads the files that people write for Sluice. It is strict about their content,
// and lenient about the encoding and line ends that an editor saved them with.
package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"example.com/sluice/copywork"
)

const maxFileSize = 4 << 20

// ReadText reads a small text file as UTF-8 with "\n" line ends. It accepts a
// byte order mark, UTF-16 with one, and "\r\n" or "\r". It also drops a mark at the
// start of a later line, which is what joining two such files leaves.
func ReadText(r io.Reader) (string, error) {
	decoded := transform.NewReader(r, unicode.BOMOverride(encoding.Nop.NewDecoder()))
	data, err := io.ReadAll(io.LimitReader(decoded, maxFileSize+1))
	if err != nil {
		return "", err
	}
	if len(data) > maxFileSize {
		return "", copywork.Errorf(copywork.LimitExceeded, "the file is larger than the limit of %d bytes", maxFileSize)
	}
	if bytes.IndexByte(data, 0) >= 0 {
		return "", copywork.Errorf(copywork.InvalidRequest, "the file is not text").WithRemedy("Save it as UTF-8.")
	}
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data))
	return leadingMarks.ReplaceAllLiteralString(text, ""), nil
}

var (
	leadingMarks = regexp.MustCompile(`(?m)^\x{FEFF}+`)
	// strayMark matches a byte order mark inside a line. In a UTF-16 file, the mark of the other byte order
	// reads as U+FFFE, and the mark of UTF-8 starts with U+BBEF or U+EFBB.
	strayMark = regexp.MustCompile(`\x{FEFF}|\x{FFFE}|^[\x{BBEF}\x{EFBB}]`)
)

// ReadLines returns the lines of the file at path, read as by ReadText. It refuses a line that still has a byte order
// mark. Such a line comes from files that were joined without a line end between them, or in different encodings.
func ReadLines(path string) ([]string, error) {
	text, err := ReadFile(path)
	if err != nil {
		return nil, err
	}
	lines := strings.Split(text, "\n")
	if i := slices.IndexFunc(lines, strayMark.MatchString); i >= 0 {
		return nil, copywork.Errorf(copywork.InvalidRequest, "line %d of %s has a byte order mark in it", i+1, path).
			WithRemedy("If the file was joined from several, save each as UTF-8 with a line end after its last line.")
	}
	return lines, nil
}

// ReadFile is ReadText for the file at path.
func ReadFile(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", copywork.AsError(err)
	}
	defer f.Close()
	text, err := ReadText(f)
	if err != nil {
		return "", copywork.AsError(err).Within(path)
	}
	return text, nil
}

// Load reads the TOML file at path over the defaults in into. An unknown key is
// an error. No error quotes a line, since it may hold a secret.
func Load[T any](path string, into *T) error {
	text, err := ReadFile(path)
	if err != nil {
		return err
	}
	err = toml.NewDecoder(strings.NewReader(text)).DisallowUnknownFields().EnableUnmarshalerInterface().Decode(into)
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		line, _ := unknown.Errors[0].Position()
		key := unknown.Errors[0].Key()
		const message = "%s, line %d: unknown key %q"
		return copywork.Errorf(copywork.InvalidRequest, message, path, line, strings.Join(key, ".")).
			WithRemedy(knownKeys[T](key[:len(key)-1]))
	}
	if err == nil {
		return nil
	}
	reason := goField.ReplaceAllString(strings.TrimPrefix(err.Error(), "toml: "), "a setting of type")
	if bad, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, column := bad.Position()
		path = fmt.Sprintf("%s, line %d", path, line)
		reason = leadByte.ReplaceAllLiteralString(reason, fmt.Sprintf("%#U", runeAt(text, line, column)))
	}
	return copywork.Errorf(copywork.InvalidRequest, "%s: %s", path, reason).
		WithRemedy("Correct the file; it is TOML, so text goes in quotes.")
}

var (
	goField = regexp.MustCompile(`struct field \S+ of type`)
	// The decoder names a pasted curly quote or no-break space by its first byte.
	leadByte = regexp.MustCompile(`U\+00[C-F][0-9A-F] '.'`)
)

// runeAt returns the character at a line and a column. Both count from 1, and the column counts bytes.
func runeAt(text string, line, column int) rune {
	for range line - 1 {
		_, text, _ = strings.Cut(text, "\n")
	}
	r, _ := utf8.DecodeRuneInString(text[min(max(column-1, 0), len(text)):])
	return r
}

// Invalid returns the error for a setting whose value cannot be used.
func Invalid(key, format string, args ...any) error {
	return copywork.Errorf(copywork.InvalidRequest, "%s: %s", key, fmt.Sprintf(format, args...)).
		WithRemedy("Correct " + key + " in the config file.")
}
