package docs

import (
	"bytes"
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

const (
	apiReference = "docs/reference/api.md"
	routesStart  = "<!-- The routes are generated from openapi.json by `go test ./test/docs -update`. -->\n"
	routesEnd    = "<!-- End of the generated routes. -->\n"
)

func TestTheTableOfRoutesIsTheOpenAPIDocument(t *testing.T) {
	before, rest, hasStart := strings.Cut(page(t, apiReference), routesStart)
	_, after, hasEnd := strings.Cut(rest, routesEnd)
	if !hasStart || !hasEnd {
		t.Fatalf("%s lacks the comments that surround its table of routes", apiReference)
	}
	want := before + routesStart + "\n" + routeTable(t) + "\n" + routesEnd + after
	if *update {
		testkit.WriteFile(t, filepath.Join(rig.ModuleDir(), apiReference), want)
	}
	if page(t, apiReference) != want {
		t.Errorf("%s is out of date; run go test ./test/docs -update", apiReference)
	}
}

// routeTable returns a Markdown table of the API's operations, in the order of the OpenAPI document.
func routeTable(t *testing.T) string {
	var document struct{ Paths json.RawMessage }
	testkit.Must(t, json.Unmarshal([]byte(page(t, "hub/internal/httpapi/openapi.json")), &document))

	var table strings.Builder
	table.WriteString("| Method | Path | Needs | Summary |\n|---|---|---|---|\n")
	for _, path := range membersInOrder(t, document.Paths) {
		for _, method := range membersInOrder(t, path.value) {
			if method.name == "parameters" {
				continue
			}
			var op apiOperation
			testkit.Must(t, json.Unmarshal(method.value, &op))
			fmt.Fprintf(&table, "| %s | `%s` | %s | %s |\n", strings.ToUpper(method.name), path.name, op.needs(t), op.Summary)
		}
	}
	return table.String()
}

// apiOperation is one method on one path of the OpenAPI document.
type apiOperation struct {
	Summary  string
	Allow    string `json:"x-sluice-allow"`
	Security []map[string][]string
}

// needs describes the credential that a caller must have.
func (op apiOperation) needs(t *testing.T) string {
	switch op.Allow {
	case "read", "write", "exec", "observe", "admin":
		return "`" + op.Allow + "`"
	case "read-or-exec":
		return "`read` or `exec`"
	case "fleet-admin":
		return "Unrestricted `admin`"
	case "any-key":
		return "Any key"
	case "":
		if len(op.Security) == 0 {
			return "No key"
		}
		if _, byTicket := op.Security[0]["ticket"]; byTicket {
			return "The ticket's token"
		}
	}
	t.Fatalf("the table of routes has no words for the credential of %+v", op)
	return ""
}

type jsonMember struct {
	name  string
	value json.RawMessage
}

// membersInOrder returns the members of a JSON object as they were written. A map would lose their order.
func membersInOrder(t *testing.T, object json.RawMessage) (members []jsonMember) {
	decoder := json.NewDecoder(bytes.NewReader(object))
	_, err := decoder.Token() // This is the opening brace.
	testkit.Must(t, err)
	for decoder.More() {
		name, err := decoder.Token()
		testkit.Must(t, err)
		member := jsonMember{name: fmt.Sprint(name)}
		testkit.Must(t, decoder.Decode(&member.value))
		members = append(members, member)
	}
	return members
}
