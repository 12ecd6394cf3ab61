//go:build containers

package containers

import (
	"strings"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

func TestRevokingAKeyEndsItsDetachedCommands(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s, b := serve(t, e.source(true)), e.run(t, "")
		key := s.NewKey("exec,write")
		withKey := func(args ...string) string {
			return s.SluiceAs(key, args...).OK().Line()
		}
		running := withKey(script(b, "exec sleep 913", "--detach")...)
		queued := withKey(script(b, "exec sleep 914", "--detach")...)
		staged := withKey("cp", "--detach", "file", b.at("/staged"))
		testkit.Eventually(t, "the command runs", func() bool { return strings.Contains(b.sleepers(), "sleep 913") })

		s.Sluice("key", "revoke", strings.Split(key, "_")[2]).OK()
		for _, id := range []string{running, queued} {
			testkit.Eventually(t, "the command is canceled", func() bool {
				return s.Sluice("work", "show", "--json", id).Receipt().State == copywork.StateCanceled
			})
		}
		rig.Equal(t, "what is left", b.sleepers(), "")
		s.Sluice("work", "wait", staged).OK()
		s.holds(b.at("/staged"), "local")
	}, docker)
}
