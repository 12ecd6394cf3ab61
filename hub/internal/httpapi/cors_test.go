package httpapi

import (
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"

	"example.com/sluice/internal/testkit"
)

func TestCORSCoversEveryHeaderOfTheAPI(t *testing.T) {
	recorder := httptest.NewRecorder()
	request := httptest.NewRequest(http.MethodOptions, "/v1/work", nil)
	request.Header.Set("Origin", "https://app.example.com")
	c := newCall(recorder, request, testkit.Patience)
	(&API{Settings: func() Settings { return Settings{CORSOrigins: []string{"*"}} }}).allowOrigin(c)
	testkit.Must(t, preflight(c, "GET"))
	has := func(list, name string) {
		t.Helper()
		if !slices.Contains(strings.Split(recorder.Header().Get("Access-Control-"+list+"-Headers"), ", "), name) {
			t.Errorf("Access-Control-%s-Headers lacks %s", list, name)
		}
	}

	source := testkit.ReadFile(t, "../../../internal/wire/wire.go")
	constants := regexp.MustCompile(`\bHeader\w+ += "(.+)"`).FindAllStringSubmatch(source, -1)
	if len(constants) == 0 {
		t.Fatal("found no names of headers in package wire")
	}
	for _, constant := range constants {
		has("Allow", constant[1])
		has("Expose", constant[1])
	}
	for _, item := range loadDocument(t).Paths.Map() {
		for _, op := range item.Operations() {
			for _, p := range slices.Concat(item.Parameters, op.Parameters) {
				if p.Value.In == openapi3.ParameterInHeader {
					has("Allow", p.Value.Name)
				}
			}
			for _, response := range op.Responses.Map() {
				for name := range response.Value.Headers {
					has("Expose", name)
				}
			}
		}
	}
}
