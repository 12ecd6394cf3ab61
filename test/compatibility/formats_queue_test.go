package compatibility

import (
	"fmt"
	"path/filepath"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/change"
	"example.com/sluice/queue"
	"example.com/sluice/test/internal/rig"
)

// queueOfVersion returns a sample that capture_queue.sh made.
func queueOfVersion(t *testing.T, version string) string {
	return rig.Run(t, rig.Command("gzip", nil, "-dc", "testdata/queue-"+version+".db.gz")).OK().Stdout
}

// queuedWork reads the one open work of the queue at path.
func queuedWork(t *testing.T, path string) queue.Record {
	q, err := queue.Open(path)
	testkit.Must(t, err)
	defer q.Close()
	open, err := q.Unretired()
	if err != nil || len(open) != 1 || q.SetAside() != "" {
		t.Fatalf("the queue has %+v: %v", open, err)
	}
	return open[0]
}

func TestAQueueOfVersion2OpensWhole(t *testing.T) {
	t.Parallel()
	path := filepath.Join(testkit.TempDir(t), "queue.db")
	testkit.WriteFile(t, path, queueOfVersion(t, "2"))
	record := queuedWork(t, path)
	if r := record.Work.Request; !r.FollowLinks || len(r.Condition.IfNoneMatch) != 1 || r.Path.String() != "/link/file" {
		t.Errorf("the request is %+v", r)
	}
	commitment := survives[struct {
		Plan    change.Plan      `json:"plan"`
		Receipt copywork.Receipt `json:"receipt"`
	}](t, record.Plan)
	if plan := commitment.Plan; plan.Target.String() != "/real/file" || len(plan.Condition.IfNoneMatch) != 1 {
		t.Errorf("the plan is %+v", plan)
	}
	// The resolution's type is internal to the agent. A test in agent/internal/runner reads this same text.
	const resolution = `{"path":"/real/file","user_links":[{"path":"/link","uid":1000}]}`
	rig.Equal(t, "the resolution", string(record.Resolution), resolution)
}

func TestAQueueOfVersion3OpensWhole(t *testing.T) {
	t.Parallel()
	path := filepath.Join(testkit.TempDir(t), "queue.db")
	testkit.WriteFile(t, path, queueOfVersion(t, "3"))
	record := queuedWork(t, path)
	if r := record.Work.Request; r.Kind != copywork.KindSyncIn || !r.Sync.Delta || record.Plan == nil {
		t.Errorf("the request is %+v, and the plan is %s", r, record.Plan)
	}
}

func TestAQueueOfVersion4OpensWhole(t *testing.T) {
	t.Parallel()
	path := filepath.Join(testkit.TempDir(t), "queue.db")
	testkit.WriteFile(t, path, queueOfVersion(t, "4"))
	record := queuedWork(t, path)
	rig.Equal(t, "the path limits", fmt.Sprint(record.Work.Request.Within), "[/real /out]")
	// A link outside the limits is stored without its path.
	const resolution = `{"path":"/real/file","user_links":[{"path":"/","uid":1000}]}`
	rig.Equal(t, "the resolution", string(record.Resolution), resolution)
}
