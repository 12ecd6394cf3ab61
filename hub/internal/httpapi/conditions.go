package httpapi

import (
	"strings"

	"example.com/sluice/copywork"
)

// neverMatches stands for a validator that cannot equal the ETag of any file.
const neverMatches = "none"

// condition reads If-Match and If-None-Match.
func (c *call) condition() copywork.Condition {
	return copywork.Condition{
		// HTTP compares strongly for If-Match, and weakly for If-None-Match.
		IfMatch:     c.etags("If-Match", func(string) string { return neverMatches }),
		IfNoneMatch: c.etags("If-None-Match", unquoteETag),
	}
}

// etags returns the members of a header without their quotes, which may be left out. It passes a weak ETag to weak.
func (c *call) etags(header string, weak func(etag string) string) (etags []string) {
	for _, member := range listHeader(c.r.Header, header) {
		if etag, isWeak := strings.CutPrefix(member, "W/"); isWeak {
			etags = append(etags, weak(etag))
		} else {
			etags = append(etags, unquoteETag(member))
		}
	}
	// An unset shell variable must not turn a conditional write into an unconditional one.
	if hasHeader(c.r.Header, header) && len(etags) == 0 {
		c.reject(invalid("the header %s is empty", header))
	}
	return etags
}

// ifRange returns the ETag in If-Range. A date or a weak ETag cannot show that the caller has the same bytes.
func (c *call) ifRange() string {
	value := c.r.Header.Get("If-Range")
	if strings.HasPrefix(value, "W/") || strings.Contains(value, " ") {
		return neverMatches
	}
	return unquoteETag(value)
}

func quoteETag(etag string) string { return `"` + etag + `"` }

func unquoteETag(text string) string {
	etag := strings.Trim(text, `"`)
	// Only a bare star matches everything, and nothing has an empty ETag.
	if etag != text && (etag == copywork.AnyETag || etag == "") {
		return neverMatches
	}
	return etag
}
