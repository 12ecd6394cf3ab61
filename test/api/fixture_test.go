package api

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/wire"
	"example.com/sluice/test/internal/rig"
)

const box = "/v1/sandboxes/box"

// large is too large to ride with its work, so it goes through the spool.
var large = testkit.NoiseString(1, 300_000)

// hub is a rig, and the document that it serves.
type hub struct {
	*rig.Rig
	http     *http.Client
	document *openapi3.T
	paths    *http.ServeMux // finds the document's path for a request
}

func start(t *testing.T, opts rig.Options) *hub {
	t.Helper()
	h := &hub{Rig: rig.Start(t, opts), paths: http.NewServeMux()}
	h.http = h.HTTP()
	h.http.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	var err error
	h.document, err = openapi3.NewLoader().LoadFromData([]byte(h.as(t, "").do("GET /v1/openapi.json", "").is(200).body))
	testkit.Must(t, err)
	for path := range h.document.Paths.Map() {
		h.paths.Handle(path, http.NotFoundHandler())
	}
	for _, schema := range h.document.Components.Schemas { // so that a field which is not documented fails
		if schema.Value.AdditionalProperties.Has == nil {
			schema.Value.AdditionalProperties.Has = new(false)
		}
	}
	code := h.document.Components.Schemas["Code"].Value // Clients must accept any code, but the hub sends only these.
	code.Enum = code.Extensions["x-extensible-enum"].([]any)
	return h
}

// The validator needs a decoder for each content type that has a schema.
func init() {
	openapi3filter.RegisterBodyDecoder("application/x-tar", openapi3filter.FileBodyDecoder)
	openapi3filter.RegisterBodyDecoder("application/zstd", openapi3filter.FileBodyDecoder)
	openapi3filter.RegisterBodyDecoder("application/jsonl", decodeJSONLines)
}

// decodeJSONLines returns an exec's lines as an array. A download stays bytes, since it may be only a range.
func decodeJSONLines(
	body io.Reader, header http.Header, schema *openapi3.SchemaRef, encoding openapi3filter.EncodingFn,
) (any, error) {
	if !schema.Value.Type.Is("array") {
		return openapi3filter.FileBodyDecoder(body, header, schema, encoding)
	}
	lines := []any{}
	for decoder := json.NewDecoder(body); decoder.More(); {
		var line any
		if err := decoder.Decode(&line); err != nil {
			return nil, err
		}
		lines = append(lines, line)
	}
	return lines, nil
}

func (h *hub) conforms(req *http.Request, r reply) error {
	_, path := h.paths.Handler(req)
	if path == "" || h.document.Paths.Value(path) == nil {
		return nil
	}
	op := h.document.Paths.Value(path).GetOperation(req.Method)
	if op == nil {
		return nil
	}
	asGet := req
	if req.Method == http.MethodHead { // which the validator would let pass unseen
		asGet = &http.Request{Method: http.MethodGet}
	}
	return openapi3filter.ValidateResponse(context.Background(), &openapi3filter.ResponseValidationInput{
		RequestValidationInput: &openapi3filter.RequestValidationInput{
			Request: asGet,
			Route:   &routers.Route{Spec: h.document, Operation: op},
		},
		Status:  r.status,
		Header:  r.header,
		Body:    io.NopCloser(strings.NewReader(r.body)),
		Options: &openapi3filter.Options{IncludeResponseStatus: true},
	})
}

// caller makes requests with one credential.
type caller struct {
	*hub
	t      *testing.T
	secret string
}

func (h *hub) as(t *testing.T, secret string) caller { return caller{h, t, secret} }
func (h *hub) admin(t *testing.T) caller             { return h.as(t, h.Config.Key) }

// request takes "METHOD TARGET", and headers as "Name: value".
func (c caller) request(line string, body io.Reader, headers ...string) *http.Request {
	method, target, _ := strings.Cut(line, " ")
	if strings.HasPrefix(target, "/") {
		target = c.URL + target
	}
	req, err := http.NewRequestWithContext(c.t.Context(), method, target, body)
	testkit.Must(c.t, err)
	if c.secret != "" {
		req.Header.Set("Authorization", "Bearer "+c.secret)
	}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		req.Header.Set(name, value)
	}
	return req
}

// send may be called from any goroutine. A failure to get a reply has status 0.
func (c caller) send(req *http.Request) reply {
	r := reply{t: c.t, to: req.Method + " " + req.URL.Path}
	resp, err := c.http.Do(req)
	if err != nil {
		r.body = err.Error()
		return r
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		r.body = err.Error()
		return r
	}
	r.status, r.header, r.body = resp.StatusCode, resp.Header, string(body)
	if err := c.conforms(req, r); err != nil {
		c.t.Errorf("%s: the reply %d is not as documented: %v", r.to, r.status, err)
	}
	return r
}

func (c caller) do(line, body string, headers ...string) reply {
	return c.send(c.request(line, strings.NewReader(body), headers...))
}

// begin starts an upload whose body the test goes on writing.
func (c caller) begin(line string) (body *io.PipeWriter, answer <-chan reply) {
	source, body := io.Pipe()
	c.t.Cleanup(func() { _ = body.CloseWithError(context.Canceled) })
	req, answered := c.request(line, source), make(chan reply, 1)
	go func() { answered <- c.send(req) }()
	_, err := io.WriteString(body, large)
	testkit.Must(c.t, err)
	return body, answered
}

func (c caller) newKey(request string) wire.Key {
	c.t.Helper()
	return decode[wire.Key](c.do("POST /v1/keys", request).is(201))
}

// ticket takes any further fields as JSON members.
func (c caller) ticket(direction, path string, fields ...string) wire.Ticket {
	c.t.Helper()
	return decode[wire.Ticket](c.do("POST /v1/tickets", ticketRequest(direction, path, fields...)).is(201))
}

// ticketRequest is for the sandbox "box", unless path is SANDBOX:PATH.
func ticketRequest(direction, path string, fields ...string) string {
	sandbox := "box"
	if before, after, ok := strings.Cut(path, ":"); ok {
		sandbox, path = before, after
	}
	return "{" + strings.Join(
		append(fields, `"sandbox":"`+sandbox+`","direction":"`+direction+`","path":"`+path+`"`),
		",",
	) + "}"
}

// submit makes a work, and returns its path in the API.
func (c caller) submit(submission string) string {
	c.t.Helper()
	return "/v1/work/" + c.do("POST /v1/work", submission).is(201).receipt().ID
}

// outcome waits for a work to end.
func (c caller) outcome(work string) copywork.Receipt {
	c.t.Helper()
	return c.do("GET "+work+"?wait=1m", "").is(200).receipt()
}

func (c caller) put(path, content string) {
	c.t.Helper()
	testkit.WriteFile(c.t, filepath.Join(c.Box, path), content)
}

func (c caller) has(path, content string) {
	c.t.Helper()
	if got := testkit.ReadFile(c.t, filepath.Join(c.Box, path)); got != content {
		c.t.Errorf("%s has %d bytes, %.40q; want %d, %.40q", path, len(got), got, len(content), content)
	}
}

func (c caller) lacks(path string) {
	c.t.Helper()
	if _, err := os.Lstat(filepath.Join(c.Box, path)); !os.IsNotExist(err) {
		c.t.Errorf("%s exists (%v)", path, err)
	}
}

type reply struct {
	t      *testing.T
	to     string
	status int
	header http.Header
	body   string
}

func (r reply) is(status int) reply {
	r.t.Helper()
	if r.status != status {
		r.t.Fatalf("%s answered %d, want %d: %.500s", r.to, r.status, status, r.body)
	}
	return r
}

func (r reply) gives(content string) reply {
	r.t.Helper()
	if r.body != content {
		r.t.Errorf("%s answered %d with %d bytes, %.200q; want %d, %.40q", r.to, r.status, len(r.body), r.body, len(content),
			content)
	}
	return r
}

// with checks headers, given as "Name: value".
func (r reply) with(headers ...string) reply {
	r.t.Helper()
	for _, header := range headers {
		if name, want, _ := strings.Cut(header, ": "); r.header.Get(name) != want {
			r.t.Errorf("%s: %s is %q, want %q", r.to, name, r.header.Get(name), want)
		}
	}
	return r
}

// fails checks a problem document, and that its detail has each text.
func (r reply) fails(status int, code copywork.Code, texts ...string) wire.Problem {
	r.t.Helper()
	p := decode[wire.Problem](r.is(status).with("Content-Type: application/problem+json"))
	if p.Code != code || p.Status != status || p.Retryable != code.Retryable() {
		r.t.Errorf("%s: want the code %s in %s", r.to, code, r.body)
	}
	for _, text := range texts {
		if !strings.Contains(p.Detail, text) {
			r.t.Errorf("%s: the detail %q lacks %q", r.to, p.Detail, text)
		}
	}
	return p
}

func (r reply) receipt() copywork.Receipt { return decode[copywork.Receipt](r) }

func decode[T any](r reply) T {
	r.t.Helper()
	return rig.Decode[T](r.t, r.body)
}

func hexDigest(content string) string {
	sum := sha256.Sum256([]byte(content))
	return hex.EncodeToString(sum[:])
}

// digest returns a Repr-Digest header, written without the product's help.
func digest(content string) string {
	sum := sha256.Sum256([]byte(content))
	return "Repr-Digest: sha-256=:" + base64.StdEncoding.EncodeToString(sum[:]) + ":"
}

// each runs named checks against one hub, as its admin.
func (h *hub) each(t *testing.T, checks map[string]func(caller)) {
	for name, check := range checks {
		t.Run(name, func(t *testing.T) { check(h.admin(t)) })
	}
}
