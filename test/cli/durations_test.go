package cli

import (
	"strings"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

func TestDurationsArePrintedAsPeopleWriteThem(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{})
	testkit.WriteFile(t, r.Path("f"), "x")
	r.Sluice("bundle", "create", r.Path("f"), "--ttl", "91d").Fails(1, copywork.LimitExceeded, "limited to 90d")
	r.Sluice(strings.Fields("ticket put box@host:/f --ttl 8d")...).Fails(1, copywork.InvalidRequest, "limit of 7d")
	rig.Contains(t, r.Sluice("key", "rotate", "--help").OK().Stdout, "(default 1h)")
}
