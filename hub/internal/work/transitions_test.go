package work

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/op"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/wire"
)

var (
	now      = time.Unix(1e9, 0)
	canceled = copywork.Errorf(copywork.Canceled, "canceled")
	someBlob = blob.Inline(copywork.Shape{Format: copywork.FormatFile}, []byte("content"))
)

func report(err error) link.Report {
	r := link.Report{Output: someBlob, Receipt: copywork.Receipt{Exit: &copywork.Exit{}}}
	r.Receipt.End(err)
	return r
}

// events has everything that can happen to a work. The broker lets an agent, or the sender of an upload,
// reach only work that has been enqueued.
var events = map[string]func(w *Work) error{
	"claim": func(w *Work) error {
		if w.Phase() != Unclaimed {
			return ErrUnchanged
		}
		AssignQueue(w, "queue", now)
		return Claim(w, "", now)
	},
	"accept": enqueued(func(w *Work) error { return Accept(w, "1") }),
	"seal": func(w *Work) error {
		if !w.Op().HasInput() || w.Seq == 0 {
			return ErrUnchanged
		}
		return Seal(w, someBlob, wire.Skips{}, now)
	},
	"report success": enqueued(func(w *Work) error { return Finish(w, report(nil), now) }),
	"report failure": enqueued(func(w *Work) error { return Finish(w, report(canceled), now) }),
	"cancel online":  func(w *Work) error { return Cancel(w, canceled, true, now) },
	"cancel offline": func(w *Work) error { return Cancel(w, canceled, false, now) },
	"abandon":        func(w *Work) error { return Abandon(w, canceled, true, now) },
	"revoke":         func(w *Work) error { return Revoke(w, true, now) },
	"give up":        func(w *Work) error { return GiveUp(w, canceled, now) },
	"release":        Release,
	"drop":           DropBundle,
}

func enqueued(event func(*Work) error) func(*Work) error {
	return func(w *Work) error {
		if w.Seq == 0 || w.Seq == NoAgent {
			return ErrUnchanged
		}
		return event(w)
	}
}

// newWorks returns every way in which a work of any operation can start.
func newWorks() (works []Work) {
	for _, operation := range op.All() {
		base := Work{Work: copywork.Work{Request: copywork.Request{Kind: copywork.Kind(operation.Name)}}}
		if operation.MakesBundle {
			w := base
			w.Bundle = &Bundle{}
			if operation.Paths == op.HubOnly {
				AssignHub(&w, now)
				works = append(works, w)
				continue
			}
			AssignQueue(&w, "queue", now)
			works = append(works, w)
		}
		if operation.HasInput() {
			ticket := base
			ticket.Ticket.Issued = true
			works = append(works, ticket)
		}
		for _, base.Detached = range []bool{false, true} {
			w := base
			AssignQueue(&w, "queue", now)
			works = append(works, w)
			if operation.HasInput() {
				w.Blob = someBlob
				works = append(works, w)
			}
		}
	}
	return works
}

// explore calls visit for every change that any sequence of events can make to any work.
func explore(t *testing.T, visit func(before Work, event string, after Work)) {
	seen := map[string]bool{}
	for pending := newWorks(); len(pending) > 0; pending = pending[1:] {
		for name, event := range events {
			after := pending[0]
			if event(&after) != nil {
				continue
			}
			visit(pending[0], name, after)
			record, err := json.Marshal(after)
			testkit.Must(t, err)
			if !seen[string(record)] {
				seen[string(record)] = true
				pending = append(pending, after)
			}
		}
	}
}

func TestTheManualDrawsEveryTransition(t *testing.T) {
	node := func(w Work) string { return strings.ReplaceAll(string(w.Phase()), " ", "_") }
	possible := map[string]bool{}
	for _, w := range newWorks() {
		possible["[*] --> "+node(w)] = true
	}
	explore(t, func(before Work, _ string, after Work) {
		if before.Phase() != after.Phase() {
			possible[fmt.Sprintf("%s --> %s", node(before), node(after))] = true
		}
	})

	page, err := os.ReadFile("../../../docs/architecture.md")
	testkit.Must(t, err)
	drawn := regexp.MustCompile(`(\[\*\]|\w+) --> \w+`).FindAllString(string(page), -1)
	slices.Sort(drawn)
	if want := slices.Sorted(maps.Keys(possible)); !slices.Equal(drawn, want) {
		t.Errorf("the manual draws\n%s\nbut the code allows\n%s", strings.Join(drawn, "\n"), strings.Join(want, "\n"))
	}
}

func TestNoSequenceOfEventsBreaksAPromise(t *testing.T) {
	explore(t, func(before Work, event string, after Work) {
		fail := func(what string) { t.Errorf("%s, %s, %s: %s", before.Request.Kind, before.Phase(), event, what) }
		endedByHub := before.Open() && !after.Open() && !strings.HasPrefix(event, "report")
		offeredInFull := slices.Contains([]Phase{Offered, Staged, Running}, before.Phase())
		unknown := after.Receipt.Error != nil && after.Receipt.Error.Code == copywork.OutcomeUnknown
		if endedByHub && unknown != (offeredInFull && before.Request.Kind.Writes()) {
			fail("the receipt is wrong about whether the outcome is known")
		}
		if !before.Open() && (after.Receipt.State != before.Receipt.State || after.Receipt.Error != before.Receipt.Error) {
			fail("a final receipt was changed")
		}
		if before.AwaitsInput() && after.Receipt.State == copywork.StateDone && after.Blob == nil {
			fail("an upload is done without its bytes")
		}
		if before.HasBundle() && after.Blob == nil {
			fail("a bundle lost its blob before it was marked as removed")
		}
		if before.Phase() == Staged && event == "revoke" && before.Request.Kind != copywork.KindExec {
			fail("a change that was acknowledged as staged was canceled with its key")
		}
	})
}
