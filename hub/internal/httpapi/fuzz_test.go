package httpapi

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
)

// FuzzHeaders gives one value to each header that the hub parses itself.
func FuzzHeaders(f *testing.F) {
	for _, value := range []string{
		`"a", W/"b", c`, `*`, `"*"`, `""*""`, `"`, ` , `,
		"192.0.2.7, 10.0.0.2", "[::ffff:10.0.0.3]:80, unknown", "fe80::1%eth0",
		"MD5=:XUFAKrxLKna5cZ2REBfFkg==:;a=b, crc=1", "XUFAKrxLKna5cZ2REBfFkg==", "sha-256=:AAAA:",
	} {
		f.Add(value)
	}
	f.Fuzz(func(t *testing.T, value string) {
		checkConditions(t, value)
		checkForwardedFor(t, value)
		checkDigests(t, value)
	})
}

// checkConditions checks that a condition is never dropped, and that only a bare star matches every file.
func checkConditions(t *testing.T, value string) {
	c := &call{r: &http.Request{Header: http.Header{"If-Match": {value}, "If-Range": {value}}}}
	etags := c.condition().IfMatch
	if len(etags) == 0 && c.invalid == nil {
		t.Errorf("If-Match: %q is taken for no condition", value)
	}
	hasBareStar := slices.ContainsFunc(strings.Split(value, ","), func(member string) bool {
		return strings.TrimSpace(member) == "*"
	})
	if slices.Contains(etags, copywork.AnyETag) != hasBareStar {
		t.Errorf("If-Match: %q became %q", value, etags)
	}
	if value != "" && c.ifRange() == "" {
		t.Errorf("If-Range: %q is taken for no condition", value)
	}
}

// checkForwardedFor checks that a caller cannot choose its address, whether or not it comes through a trusted proxy.
func checkForwardedFor(t *testing.T, value string) {
	const caller = "198.51.100.9"
	trusted := []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}
	addressOf := func(peer string, lines ...string) string {
		return callerAddress(&http.Request{RemoteAddr: peer + ":1", Header: http.Header{"X-Forwarded-For": lines}}, trusted)
	}
	for _, got := range []string{
		addressOf(caller, value),
		addressOf("10.0.0.1", value, caller),
		addressOf("10.0.0.1", value+", "+caller+", 10.0.0.2"),
	} {
		if got != caller {
			t.Errorf("X-Forwarded-For: %q lets %s pass for %s", value, caller, got)
		}
	}
	got := addressOf("10.0.0.1", value)
	if address, err := netip.ParseAddr(got); err != nil || address.Zone() != "" {
		t.Errorf("X-Forwarded-For: %q gives %q, which is not a plain address", value, got)
	}
}

// checkDigests checks that a declared digest is never ignored: a body passes only if the header has its digest.
func checkDigests(t *testing.T, value string) {
	const body = "hello"
	for _, field := range digestFields {
		r := &http.Request{Header: http.Header{}}
		r.Header.Set(field, value)
		digests, err := announcedDigests(r, false)
		if err != nil || digests.verifyWhole([]byte(body)) != nil {
			continue
		}
		hasDigest := false
		for _, newHash := range digestAlgorithms {
			h := newHash()
			h.Write([]byte(body))
			// A decoder of base64 skips line ends, and the last character has bits that do not count.
			encoded := base64.RawStdEncoding.EncodeToString(h.Sum(nil))
			hasDigest = hasDigest || strings.Contains(withoutLineEnds(value), encoded[:len(encoded)-1])
		}
		if !hasDigest {
			t.Errorf("%s: %q passes for the digest of %q", field, value, body)
		}
	}
}

var withoutLineEnds = strings.NewReplacer("\r", "", "\n", "").Replace

// FuzzJSON compares the hub's own scanning and writing of JSON with encoding/json.
func FuzzJSON(f *testing.F) {
	for _, text := range []string{
		`{"a":1,"b":{"a":[{"a":2},{"a":3}]}}`, `{"path":"\\","\u0050ath":1}`, `{"a":"\",\"a\":{"}`,
		`{"sandbox":"a","ſandbox":"b"}`, `{"a":1,"a"`, "é€😀\xff\x80\x80\x80\x80",
	} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		checkUniqueFields(t, text)
		checkLongMatch(t, text)
	})
}

func checkUniqueFields(t *testing.T, text string) {
	err := checkFieldsAreUnique([]byte(text))
	var repeats bool
	if json.Valid([]byte(text)) {
		decoder := json.NewDecoder(strings.NewReader(text))
		decoder.UseNumber()
		repeats = repeatsAField(t, decoder)
	}
	// The hub also takes the Turkish forms of "i" for that letter, which encoding/json does not.
	lower := strings.ToLower(text)
	mayBeStricter := strings.ContainsAny(text, "İı") || strings.Contains(lower, `\u013`)
	if repeats && err == nil || !repeats && err != nil && !mayBeStricter {
		t.Errorf("%q has the error %v", text, err)
	}
}

// repeatsAField reads one value, and reports whether an object in it has two names that encoding/json takes for one.
func repeatsAField(t *testing.T, decoder *json.Decoder) bool {
	next := func() json.Token {
		token, err := decoder.Token()
		testkit.Must(t, err)
		return token
	}
	opening, isNested := next().(json.Delim)
	if !isNested {
		return false
	}
	var names []string
	for decoder.More() {
		if opening == '{' {
			name := next().(string)
			if slices.ContainsFunc(names, func(earlier string) bool { return strings.EqualFold(earlier, name) }) {
				return true
			}
			names = append(names, name)
		}
		if repeatsAField(t, decoder) {
			return true
		}
	}
	next()
	return false
}

// checkLongMatch puts text across the end of the first piece in which a long match is encoded.
func checkLongMatch(t *testing.T, text string) {
	padding := strings.Repeat("-", max(textPiece-len(text)/2, 0))
	match := copywork.Match{Path: text, Line: 1, Text: padding + text}
	var encoded bytes.Buffer
	testkit.Must(t, encodeMatch(&encoded, match))
	whole, err := json.Marshal(match)
	testkit.Must(t, err)
	var got, want map[string]json.RawMessage
	testkit.Must(t, json.Unmarshal(encoded.Bytes(), &got))
	testkit.Must(t, json.Unmarshal(whole, &want))
	if !reflect.DeepEqual(got, want) {
		t.Errorf("a match that ends in %q is encoded as %s, want %s", text, encoded.Bytes(), whole)
	}
}
