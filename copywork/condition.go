package copywork

import (
	"regexp"
	"slices"
)

// AnyETag matches whatever exists.
const AnyETag = "*"

// Condition makes a work depend on what is at its path. Its ETags are written without HTTP's quotes.
// A change is judged inside the fence, just before it is published.
type Condition struct {
	// IfMatch requires a file that has one of these ETags.
	IfMatch []string `json:"if_match,omitempty"`
	// IfNoneMatch requires that it has none of these. With AnyETag, nothing may have the name.
	IfNoneMatch []string `json:"if_none_match,omitempty"`
}

// IsZero reports whether c requires nothing.
func (c Condition) IsZero() bool { return len(c.IfMatch) == 0 && len(c.IfNoneMatch) == 0 }

// opaquePattern matches an ETag or a cursor. It has the ASCII characters that HTTP allows between an ETag's quotes.
var opaquePattern = regexp.MustCompile(`^[!#-~]{1,200}$`)

func (c Condition) check() error {
	const maxETags = 100
	etags := slices.Concat(c.IfMatch, c.IfNoneMatch)
	if len(etags) > maxETags {
		return Errorf(LimitExceeded, "%d ETags are more than the limit of %d", len(etags), maxETags)
	}
	for _, etag := range etags {
		if !opaquePattern.MatchString(etag) {
			return Errorf(InvalidRequest, "%.60q is not an ETag", etag).
				WithRemedy("Use the ETag that a stat or a read of the file gave.")
		}
	}
	return nil
}
