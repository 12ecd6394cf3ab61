package compatibility

import (
	"encoding/json"
	"path/filepath"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/enroll"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/change"
	"example.com/sluice/queue"
)

// A sample's work is bound to the inode of a sandbox that is gone, so no agent could
// run it. Its state is read as the agent reads it instead.

func TestAnIdentityOpens(t *testing.T) {
	eachSample(t, func(t *testing.T, s sample) {
		identity, err := enroll.Load(filepath.Join(s.dir, "agent"))
		testkit.Must(t, err)
		if identity.Provider != "host" || identity.Address != "127.0.0.1:17444" || len(identity.Certificate().URIs) != 1 {
			t.Errorf("the identity is that of %s at %s", identity.Provider, identity.Address)
		}
	})
}

func TestAQueueOpensWhole(t *testing.T) {
	eachSample(t, func(t *testing.T, s sample) {
		q, err := queue.Open(filepath.Join(s.dir, "agent", "queue.db"))
		testkit.Must(t, err)
		defer q.Close()
		open, err := q.Unretired()
		if len(open) == 3 && s.has("conditional.work") {
			s.isConditional(open[2].Work)
			open = open[:2]
		} else if s.has("conditional.work") {
			t.Errorf("the queue has %d works, and not three", len(open))
		}
		if err != nil || len(open) != 2 || q.SetAside() != "" {
			t.Fatalf("the queue has %+v: %v", open, err)
		}
		planned, waiting := open[0], open[1].Work
		if r := waiting.Request; waiting.ID != s.read("waiting.work") || waiting.Queue != q.ID() ||
			waiting.Incarnation == "" ||
			r.Kind != copywork.KindIn ||
			r.Path.String() != "/waiting" ||
			r.Shape.Size != int64(len(largeContent())) ||
			r.Shape.Mode == nil {
			t.Errorf("the work that waits is %+v", waiting)
		}
		commitment := survives[struct {
			Plan    change.Plan      `json:"plan"`
			Receipt copywork.Receipt `json:"receipt"`
		}](t, planned.Plan)
		if plan := commitment.Plan; planned.Runs != 1 || plan.Work != s.read("planned.work") || plan.Action != "put" ||
			plan.Target.String() != "/tree" {
			t.Errorf("the plan is %+v", plan)
		}
		retired, err := q.Get(s.read("small.work"))
		testkit.Must(t, err)
		if report := survives[link.Report](t, retired.Report); !report.Receipt.State.Ended() {
			t.Errorf("the report is %+v", report)
		}
	})
}

// survives decodes stored JSON, and checks that no field of it was lost on the way.
func survives[T any](t *testing.T, stored []byte) (value T) {
	t.Helper()
	testkit.Must(t, json.Unmarshal(stored, &value))
	again, err := json.Marshal(value)
	testkit.Must(t, err)
	if !within(stored, again) {
		t.Errorf("%s was read as %s", stored, again)
	}
	return value
}

func within(old, current json.RawMessage) bool {
	var oldFields, currentFields map[string]json.RawMessage
	if json.Unmarshal(old, &oldFields) != nil || json.Unmarshal(current, &currentFields) != nil {
		return string(old) == string(current)
	}
	for name, value := range oldFields {
		if !within(value, currentFields[name]) {
			return false
		}
	}
	return true
}
