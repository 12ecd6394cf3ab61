package lifecycle

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// The soak runs each of these for every scenario.
func TestCancelAtEveryStep(t *testing.T)    { atEveryStep(t, cancelWork, "merge", "mv") }
func TestInterruptAtEveryStep(t *testing.T) { atEveryStep(t, interruptClient, "replace", "out") }
func TestDestroyAtEveryStep(t *testing.T)   { atEveryStep(t, destroySandbox, "tree", "out") }
func TestRecreateAtEveryStep(t *testing.T)  { atEveryStep(t, recreateSandbox, "file", "rm") }

// listening reports whether offers and reports still pass while the step stands still.
func (tr *trial) listening() bool {
	return !slices.Contains([]string{"agent.offered", "agent.accepted", "hub.accepted"}, tr.step)
}

func cancelWork(tr *trial) {
	req, err := http.NewRequestWithContext(
		tr.t.Context(),
		http.MethodDelete,
		tr.URL+"/v1/work/"+tr.newest().ID+"?wait=0s",
		nil,
	)
	testkit.Must(tr.t, err)
	req.Header.Set("Authorization", "Bearer "+tr.Config.Key)
	resp, err := tr.HTTP().Do(req)
	testkit.Must(tr.t, err)
	testkit.Must(tr.t, resp.Body.Close())
	// At a step of the hub's, the agent runs on and may commit first.
	heard := tr.listening() && tr.step != "hub.sealed" && tr.step != "hub.submitted"
	if heard {
		tr.overtake()
	}
	tr.Release(tr.step)
	r := tr.command.Wait().Receipt()
	tr.requireHonest(r)
	switch canceled := r.State == copywork.StateCanceled; {
	case !canceled && r.State != copywork.StateDone, canceled && tr.committed():
		tr.t.Errorf("the work is %s: %v", r.State, r.Err())
	case !canceled && heard && !tr.committed() && !tr.out:
		tr.t.Error("the cancel came before the plan, and lost")
	}
}

// overtake returns once the agent has all that the hub had for it. The hub sends
// news after new work, so that takes two works, one after the other.
func (tr *trial) overtake() {
	other := tr.newBox()
	for range 2 {
		_, err := tr.client.Stat(tr.t.Context(), other.at("/"))
		testkit.Must(tr.t, err)
	}
}

func interruptClient(tr *trial) {
	tr.command.Signal(os.Interrupt)
	tr.Release(tr.step)
	result := tr.command.Wait()
	if result.Exit > 0 && result.Receipt().ID == "" { // it left before the hub had answered
		_, err := tr.client.Cancel(tr.t.Context(), tr.newest().ID)
		testkit.Must(tr.t, err)
		tr.requireHonest(tr.outcome())
		return
	}
	onHub := tr.outcome()
	if result.Exit == -1 { // it had finished, and no longer caught signals
		tr.requireHonest(onHub)
		return
	}
	r := result.Receipt()
	tr.requireHonest(r)
	if done := r.State == copywork.StateDone; done != (result.Exit == 0) ||
		!done && (tr.committed() || !errors.Is(r.Err(), copywork.Canceled)) {
		tr.t.Errorf("the command exited %d, and its work is %s: %v", result.Exit, r.State, r.Err())
	}
	if !tr.out && onHub.State != r.State {
		tr.t.Errorf("the command said %s, and the hub says %s", r.State, onHub.State)
	}
}

// removeSandbox is rm -rf, repeated since the agent may be writing there.
func (tr *trial) removeSandbox() {
	dir := tr.box.dir
	// At a step of the hub's the agent runs on. Until the sandbox has lost its name,
	// a half-removed one is just a sandbox whose guest deletes files.
	if strings.HasPrefix(tr.step, "hub.") {
		dir = filepath.Join(testkit.TempDir(tr.t), "doomed")
		testkit.Must(tr.t, os.Rename(tr.box.dir, dir))
	}
	testkit.Eventually(tr.t, "the sandbox is removed", func() bool { return os.RemoveAll(dir) == nil })
}

func destroySandbox(tr *trial) {
	tr.removeSandbox()
	tr.Release(tr.step)
	r := tr.command.Wait().Receipt()
	if tr.out {
		tr.requireHonest(r)
	}
	// Only a step that is in the agent's way tells how far the work had come.
	early := tr.step == "agent.begun" || tr.step == "agent.staged" || tr.step == "agent.fenced" || tr.step == "agent.read"
	halfway := tr.name == "merge" && errors.Is(r.Err(), copywork.Partial)
	if (r.State != copywork.StateDone || early) && !halfway && !errors.Is(r.Err(), copywork.SandboxNotFound) {
		tr.t.Errorf("the work is %s: %v", r.State, r.Err())
	}
	if rig.Exists(tr.box.dir) {
		tr.t.Error("the work brought the sandbox back")
	}
}

// recreateSandbox moves the old incarnation aside, where it can still be compared
// with the receipt, and gives its name to a twin.
func recreateSandbox(tr *trial) {
	aside := filepath.Join(testkit.TempDir(tr.t), "old")
	twin := tr.guest.with(files{"d/twin": "twin"}).write(tr.t, testkit.TempDir(tr.t))
	untouched := testkit.Snap(tr.t, twin)
	testkit.Must(tr.t, os.Rename(tr.box.dir, aside))
	if tr.step == "hub.submitted" { // not bound to an incarnation yet, so a twin would be its own
		tr.Release(tr.step)
		tr.command.Wait().Fails(1, copywork.SandboxNotFound)
		return
	}
	testkit.Must(tr.t, os.Rename(twin, tr.box.dir))
	tr.Release(tr.step)
	r := tr.command.Wait().Receipt()
	if !tr.out {
		tr.disk = aside
	}
	tr.requireHonest(r)
	if (r.State != copywork.StateDone || tr.step == "agent.fenced") && !errors.Is(r.Err(), copywork.SandboxNotFound) {
		tr.t.Errorf("the work is %s: %v", r.State, r.Err())
	}
	testkit.Same(tr.t, testkit.Snap(tr.t, tr.box.dir), untouched)
}

// The hub has stored the removal, but its answer never comes.
func TestUnansweredChangeIsNotCalledCanceled(t *testing.T) {
	t.Parallel()
	s := start(t, settings{})
	b := s.newBox()
	files{"f": "doomed"}.write(t, b.dir)
	s.Arm(t, "hub.submitted")
	rm := rig.Launch(t, s.command("rm", b.at("/f").String()))
	s.AwaitStep(t, "hub.submitted")
	rm.Signal(os.Interrupt)
	rm.Wait().Fails(1, copywork.OutcomeUnknown, "sluice work ls")
	s.Release("hub.submitted")
	s.awaitOpen(t, 0)
	requireFiles(t, b.dir, files{})
}
