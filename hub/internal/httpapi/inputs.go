package httpapi

import (
	"bytes"
	"net/http"
	"slices"
	"strings"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/wire"
)

// inputs is what a route takes from a request. Before the route's handler runs, checkInputs
// refuses every other input whose loss would change the result.
type inputs struct {
	// params names the query parameters.
	params []string
	// repeatable names the query parameters that may be given more than once.
	repeatable []string
	// headers names the documented request headers. The route refuses the other guardedHeaders.
	headers []string
	// jsonLimit is the size limit of the route's JSON body. It is 0 if the route takes no JSON.
	jsonLimit int64
	// upload says that the handler reads the body itself, as the bytes of a copy.
	upload bool
}

// guardedHeader is a request header that changes what its sender expects a request to do.
type guardedHeader struct {
	name string
	// harmless, if set, reports whether a route can ignore the header in this request.
	harmless func(*http.Request) bool
	refusal  error
}

// guardedHeaders are refused by each route that does not list them in its inputs. Digests are not
// here, since every route checks them. If-Modified-Since is not here, since HTTP gives it a meaning
// only on a read, where ignoring it costs nothing but a full reply.
var guardedHeaders = []guardedHeader{
	{"If-Match", readsWhateverExists, cannotEvaluate("If-Match")},
	{"If-None-Match", isRead, cannotEvaluate("If-None-Match")},
	{"If-Unmodified-Since", hasIfMatch, cannotEvaluate("If-Unmodified-Since")},
	{"If-Range", isRead, cannotEvaluate("If-Range")},
	{"Range", isRead, invalid("only a download takes a Range")},
	{"Content-Range", nil, invalid("an upload resumes with Upload-Offset, not Content-Range")},
	{"Content-Encoding", isUnencoded, errEncoded},
	{wire.HeaderShape, nil, invalid("only an upload to a work's content takes a Sluice-Shape")},
	{wire.HeaderSource, nil, invalid("only POST /v1/work takes a Sluice-Source")},
	{wire.HeaderRetry, nil, invalid("only DELETE /v1/work/{id} takes a Sluice-Retry")},
}

// singleHeaders take one value. A handler would see only the first of several.
var singleHeaders = []string{
	wire.HeaderIdempotency, wire.HeaderClaim, wire.HeaderAttempt, wire.HeaderSource, wire.HeaderRetry, wire.HeaderShape,
	wire.HeaderOffset, wire.HeaderLength, wire.HeaderComplete, "Range", "If-Range",
}

var errEncoded = withStatus(http.StatusUnsupportedMediaType,
	copywork.Errorf(copywork.InvalidRequest, "this route takes a body without a Content-Encoding").
		WithRemedy("Send the body as it is."))

// cannotEvaluate refuses a precondition that the hub did not test. Its status is not 412, which
// would tell the caller that the condition is false, for example that the file exists.
func cannotEvaluate(header string) error {
	return copywork.Errorf(copywork.Unsupported, "the hub cannot evaluate %s for this request", header).
		WithRemedy("Nothing was changed. Leave the header out to make the request without the condition.")
}

// isRead reports whether a request is a GET or a HEAD. HTTP lets a server ignore the Range, If-Range or If-None-Match of
// such a request, and send the whole reply with status 200.
func isRead(r *http.Request) bool { return r.Method == http.MethodGet || r.Method == http.MethodHead }

func readsWhateverExists(r *http.Request) bool {
	return isRead(r) && slices.Equal(listHeader(r.Header, "If-Match"), []string{"*"})
}

// hasIfMatch reports whether a request has If-Match. HTTP then tells a server to ignore If-Unmodified-Since.
func hasIfMatch(r *http.Request) bool { return hasHeader(r.Header, "If-Match") }

func isUnencoded(r *http.Request) bool { return len(contentCodings(r.Header)) == 0 }

// contentCodings returns the codings that were applied to a body, in lower case.
func contentCodings(h http.Header) (codings []string) {
	for _, coding := range listHeader(h, "Content-Encoding") {
		if !strings.EqualFold(coding, "identity") {
			codings = append(codings, strings.ToLower(coding))
		}
	}
	return codings
}

// hasHeader is also true for a header whose value is empty.
func hasHeader(h http.Header, name string) bool { return len(h.Values(name)) > 0 }

// listHeader returns the members of a comma-separated header, from all of its lines.
func listHeader(h http.Header, name string) (members []string) {
	for member := range strings.SplitSeq(strings.Join(h.Values(name), ","), ",") {
		member = strings.TrimSpace(member)
		if member != "" {
			members = append(members, member)
		}
	}
	return members
}

// checkInputs refuses a request that has an input which its route would ignore.
func (c *call) checkInputs(in inputs) (err error) {
	if err := c.parseQuery(in); err != nil {
		return err
	}
	if err := checkHeaders(c.r, in.headers); err != nil {
		return err
	}
	if c.digests, err = announcedDigests(c.r, in.upload); err != nil {
		return err
	}
	if in.upload {
		return nil
	}
	return c.checkSmallBody(in.jsonLimit)
}

func checkHeaders(r *http.Request, honored []string) error {
	for _, guarded := range guardedHeaders {
		if !hasHeader(r.Header, guarded.name) || slices.Contains(honored, guarded.name) {
			continue
		}
		if guarded.harmless == nil || !guarded.harmless(r) {
			return guarded.refusal
		}
	}
	for _, name := range singleHeaders {
		if values := slices.Compact(slices.Clone(r.Header.Values(name))); len(values) > 1 {
			return invalid("the header %s is given more than once, with different values", name)
		}
	}
	return nil
}

// checkSmallBody reads and checks a body that is not an upload, and leaves a copy for the handler to
// decode. A route without a limit takes no body, or a JSON object without fields.
func (c *call) checkSmallBody(limit int64) error {
	takesJSON := limit > 0
	if !takesJSON {
		limit = defaultJSONLimit
	}
	c.jsonLimit = limit
	var data []byte
	if !c.body.ended {
		var err error
		if data, err = c.readAll(limit); err != nil {
			return err
		}
		c.replaceBody(data)
	}
	if err := c.digests.verifyWhole(data); err != nil {
		return err
	}
	if takesJSON {
		c.json = bytes.TrimPrefix(data, []byte("\uFEFF"))
		return checkFieldsAreUnique(c.json)
	}
	if len(data) > 0 {
		if _, err := decode[struct{}](c); err != nil {
			return invalid("this route takes no body; its parameters go in the query")
		}
	}
	return nil
}

// replaceBody has the next reader of the body get data, without a deadline on the connection.
func (c *call) replaceBody(data []byte) {
	noDeadline := func(time.Time) error { return nil }
	c.body = &body{r: bytes.NewReader(data), length: int64(len(data)), deadline: deadline{set: noDeadline}}
}
