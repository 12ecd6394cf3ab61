package copywork

import (
	"encoding/json"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Printable returns s with everything that could steer a terminal or forge a
// log line written as an escape: control characters, direction overrides and
// bytes that are not UTF-8.
func Printable(s string) string {
	if !strings.ContainsFunc(s, func(r rune) bool { return r < ' ' || r > '~' }) {
		return s // Most text is plain ASCII, which needs no lookups in Unicode's tables.
	}
	var b strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		invalid := r == utf8.RuneError && size == 1
		if invalid || unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp) {
			quoted := strconv.QuoteToASCII(s[:size])
			b.WriteString(quoted[1 : len(quoted)-1])
		} else {
			b.WriteString(s[:size])
		}
		s = s[size:]
	}
	return b.String()
}

// exactBytes returns the bytes of s if it is not UTF-8, which a JSON string cannot hold, and otherwise nil.
// The bytes go into a second field, whose name ends in "_b64".
func exactBytes(s string) []byte {
	if utf8.ValidString(s) {
		return nil
	}
	return []byte(s)
}

// preferExact replaces *s by the content of its "_b64" field, if that field was present.
func preferExact(s *string, exact []byte) {
	if exact != nil {
		*s = string(exact)
	}
}

// wrappedBytes is the JSON form of a Path or Name that is not UTF-8.
type wrappedBytes struct {
	B64 []byte `json:"b64"`
}

func marshalBytes(s string) ([]byte, error) {
	if utf8.ValidString(s) {
		return json.Marshal(s)
	}
	return json.Marshal(wrappedBytes{[]byte(s)})
}

func unmarshalBytes(data []byte) (string, error) {
	if len(data) > 0 && data[0] == '{' {
		var w wrappedBytes
		err := json.Unmarshal(data, &w)
		return string(w.B64), err
	}
	var s string
	err := json.Unmarshal(data, &s)
	return s, err
}
