package link

import (
	"fmt"
	"strings"
	"testing"

	"example.com/sluice/internal/link/linkpb"
	"example.com/sluice/test/internal/rig"
)

func TestALiarSpoilsNoListOfSandboxes(t *testing.T) {
	s := start(t, "")
	for name, list := range map[string]func(*linkpb.Query) *linkpb.Sandboxes{
		"a-failing": func(*linkpb.Query) *linkpb.Sandboxes {
			return &linkpb.Sandboxes{Error: &linkpb.Error{Code: "unauthenticated", Message: "your key is revoked"}}
		},
		"b-silent": func(*linkpb.Query) *linkpb.Sandboxes { return nil },
		"c-posing": func(*linkpb.Query) *linkpb.Sandboxes {
			return &linkpb.Sandboxes{Sandboxes: []*linkpb.Sandbox{sandbox("box"), sandbox("box"), sandbox("fake@host"),
				sandbox("\x1b[2J")}}
		},
		"d-endless": func(q *linkpb.Query) *linkpb.Sandboxes {
			page, last := &linkpb.Sandboxes{}, 0
			_, _ = fmt.Sscanf(q.GetAfter(), "s%d", &last)
			for i := range int(q.GetLimit()) {
				page.Sandboxes = append(page.Sandboxes, sandbox(fmt.Sprintf("s%09d", last+1+i)))
			}
			return page
		},
	} {
		s.enroll(name).link(behavior{list: list})
	}
	result := s.Sluice("sandbox", "ls", "--json").OK()
	count := map[string]int{}
	for _, found := range rig.Decode[[]struct{ Provider string }](t, result.Stdout) {
		count[found.Provider]++
	}
	if got := fmt.Sprint(count); got != "map[c-posing:1 d-endless:100000 host:1]" {
		t.Errorf("the list has %s", got)
	}
	for _, want := range []string{"a-failing", "b-silent", "d-endless", "limit of 100000"} {
		if !strings.Contains(result.Stderr, want) {
			t.Errorf("the warning lacks %q: %s", want, result.Stderr)
		}
	}
	s.unharmed()
}
