package change_test

import (
	"errors"
	"strings"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree"
	"example.com/sluice/internal/tree/change"
	"example.com/sluice/internal/tree/treetest"
)

func TestATreeDeeperThanAnyCopyCanBeRemoved(t *testing.T) {
	r := newReceiver(t, tree.Limits{})
	treetest.Plant(t, r.root, strings.Repeat("d/", 700)+"f=1")
	path, _ := copywork.ParsePath("d")
	job := tree.Job{ID: "work", Receipt: new(copywork.Receipt)}
	plan, err := change.PlanRemove(
		t.Context(),
		r.Volume,
		job,
		copywork.Request{Kind: copywork.KindRemove, Path: path, Recursive: true},
	)
	testkit.Must(t, err)
	testkit.Must(t, errors.Join(change.Publish(r.Volume, plan, job.Receipt, false), change.Finish(r.Volume, plan, true)))
	treetest.Holds(t, r.root)
}
