package runner

import (
	"encoding/json"
	"reflect"
	"testing"

	"example.com/sluice/internal/testkit"
)

// The first text is that of the queue's sample in test/compatibility.
func TestAJournaledResolutionKeepsItsMeaning(t *testing.T) {
	for stored, want := range map[string]Resolution{
		`{"path":"/real/file","user_links":[{"path":"/link","uid":1000}]}`: {
			Path:      racedPath("/real/file"),
			UserLinks: []userLink{{Path: racedPath("/link"), UID: 1000}},
		},
		`{"path":"/a","to":"/b","user_links":[{"path":"/link","uid":65534,"ambiguous":true}]}`: {
			Path:      racedPath("/a"),
			To:        racedPath("/b"),
			UserLinks: []userLink{{Path: racedPath("/link"), UID: overflowUID, Ambiguous: true}},
		},
	} {
		var got Resolution
		testkit.Must(t, json.Unmarshal([]byte(stored), &got))
		if !reflect.DeepEqual(got, want) {
			t.Errorf("%s was read as %+v", stored, got)
		}
	}
}
