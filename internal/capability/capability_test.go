package capability

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/op"
)

func TestAnAgentIsSentOnlyWhatItSupports(t *testing.T) {
	filtered := copywork.Request{Kind: copywork.KindOut, Selection: copywork.Selection{Include: []string{"*.go"}}}
	for name, c := range map[string]struct {
		hello   Set
		refusal string
	}{
		"this version":          {Current(), ""},
		"the first release":     {Set{}, ""},
		"without the operation": {Set{Operations: []string{"in"}, Options: Current().Options}, `kind "out"`},
		"without the option":    {Set{Operations: []string{"out"}}, "request.selection.include"},
		"only unknown names":    {Set{Operations: []string{"teleport"}}, `kind "out"`},
	} {
		err := c.hello.Known().Check("host", filtered)
		switch {
		case c.refusal == "" && err != nil:
			t.Errorf("%s: %v", name, err)
		case c.refusal != "" && (!errors.Is(err, copywork.Unsupported) || !strings.Contains(err.Error(), c.refusal)):
			t.Errorf("%s: got %v, want a refusal that names %s", name, err, c.refusal)
		}
	}
}

func TestAnAgentThatAppliesGitsRulesOnlyInListingsGetsNoSuchCopy(t *testing.T) {
	older := Set{Operations: []string{"list", "out"}, Options: []string{"selection.gitignore"}, Live: true}
	for kind, refused := range map[copywork.Kind]bool{copywork.KindList: false, copywork.KindOut: true} {
		err := older.Check("host", copywork.Request{Kind: kind, Selection: copywork.Selection{GitIgnore: true}})
		if errors.Is(err, copywork.Unsupported) != refused {
			t.Errorf("%s: %v", kind, err)
		}
	}
}

func TestTheHubKeepsOnlyTheNamesThatItKnows(t *testing.T) {
	got := Set{Operations: []string{"teleport", "in", "in"}, Options: []string{"to", "warp"}}.Known()
	if !slices.Equal(got.Operations, []string{"in"}) || !slices.Equal(got.Options, []string{"to"}) {
		t.Errorf("kept %v", got)
	}
}

func TestEveryOptionInTheTableCanBeDetected(t *testing.T) {
	for _, operation := range op.OfAgents() {
		for _, option := range operation.Options {
			if !slices.Contains(Current().Options, string(option)) {
				t.Errorf("%s takes %s, which options.go does not list", operation.Name, option)
			}
		}
	}
}
