package httpapi

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/wire"
)

// These tests hold the document to the code. Those in test/api hold every real
// reply to the document.

func loadDocument(t *testing.T) *openapi3.T {
	t.Helper()
	doc, err := openapi3.NewLoader().LoadFromData(openAPIDocument)
	testkit.Must(t, err)
	testkit.Must(t, doc.Validate(t.Context()))
	return doc
}

func TestDocumentHasEveryRouteAndNoOther(t *testing.T) {
	type signature struct {
		query    string
		needsKey bool
	}
	documented := map[string]signature{}
	for path, item := range loadDocument(t).Paths.Map() {
		for method, op := range item.Operations() {
			var query []string
			for _, p := range slices.Concat(item.Parameters, op.Parameters) {
				if p.Value.In == openapi3.ParameterInQuery {
					query = append(query, p.Value.Name)
				}
			}
			slices.Sort(query)
			documented[method+" "+path] = signature{strings.Join(query, " "), op.Security == nil}
		}
	}
	for _, r := range routes(new(API)) {
		name, query := r.method+" "+r.pattern, slices.Clone(r.takes.params)
		slices.Sort(query)
		if got, ok := documented[name]; !ok {
			t.Errorf("%s is not documented", name)
		} else if want := (signature{strings.Join(query, " "), r.authorize != nil}); got != want {
			t.Errorf("%s is documented as %+v, but is %+v", name, got, want)
		}
		delete(documented, name)
	}
	for name := range documented {
		t.Errorf("%s is documented, but not served", name)
	}
}

func TestDocumentHasEveryFieldOfEveryRequest(t *testing.T) {
	schemas := loadDocument(t).Components.Schemas
	for _, body := range []any{
		wire.TicketRequest{}, wire.KeyRequest{}, wire.TokenRequest{}, wire.Submission{}, wire.Inline{}, wire.Seal{},
		wire.Bundle{}, wire.BundleRequest{}, wire.Rotation{}, wire.Login{}, wire.Key{}, wire.Usage{}, wire.Provider{},
		wire.ExecRequest{}, wire.SignalRequest{}, wire.ProviderChange{}, wire.AttachControl{}, wire.AttachEvent{},
		copywork.Request{}, copywork.Shape{}, copywork.Selection{}, copywork.Placement{}, copywork.Sync{},
	} {
		kind := reflect.TypeOf(body)
		var fields []string
		for _, field := range reflect.VisibleFields(kind) {
			if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" && name != "-" {
				fields = append(fields, name)
			}
		}
		slices.Sort(fields)
		if documented := slices.Sorted(maps.Keys(schemas[kind.Name()].Value.Properties)); !slices.Equal(documented, fields) {
			t.Errorf("%s is documented with %q, but has %q", kind.Name(), documented, fields)
		}
	}
}

func documentedCodes(t *testing.T) (codes []copywork.Code) {
	t.Helper()
	values, _ := loadDocument(t).Components.Schemas["Code"].Value.Extensions["x-extensible-enum"].([]any)
	if len(values) == 0 {
		t.Fatal("the document lists no codes")
	}
	for _, value := range values {
		codes = append(codes, copywork.Code(value.(string)))
	}
	return codes
}

func TestDocumentAllowsAnUnknownCode(t *testing.T) {
	testkit.Must(t, loadDocument(t).Components.Schemas["Code"].Value.VisitJSON("added_later"))
}

func TestDocumentDescribesEachLineOfAnExec(t *testing.T) {
	schema := loadDocument(t).Components.Schemas["ExecLines"].Value
	validate := func(line any) error {
		data, err := json.Marshal([]any{line})
		testkit.Must(t, err)
		var lines any
		testkit.Must(t, json.Unmarshal(data, &lines))
		return schema.VisitJSON(lines)
	}
	for _, line := range []any{
		wire.Output{},
		wire.Output{Stdout: "text"},
		wire.Output{Stderr: "text"},
		wire.Output{StdoutB64: []byte{0xff}},
		wire.Output{StderrB64: []byte{0}},
		copywork.Receipt{ID: "w", Kind: copywork.KindExec, State: copywork.StateDone, Exit: &copywork.Exit{Code: 3}},
	} {
		if err := validate(line); err != nil {
			t.Errorf("%+v is not as documented: %v", line, err)
		}
	}
	for _, line := range []string{`"text"`, `{"stdout":1}`, `{"stdout":"a","stderr":"b"}`, `{"id":"w"}`} {
		if validate(json.RawMessage(line)) == nil {
			t.Errorf("the document allows the line %s", line)
		}
	}
}

func TestGuideGivesEachCodeItsStatus(t *testing.T) {
	guide := testkit.ReadFile(t, "../../../docs/reference/errors.md")
	for _, code := range documentedCodes(t) {
		row := fmt.Sprintf("(?m)^\\|[^|]*`%s`[^|]*\\| %d \\|", string(code), statusOf(code))
		if !regexp.MustCompile(row).MatchString(guide) {
			t.Errorf("docs/reference/errors.md has no row like %s", row)
		}
	}
}
