package lifecycle

import (
	"context"
	"maps"
	"slices"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// scenario is one command, the steps that it passes, and what it does to a disk.
type scenario struct {
	name  string
	steps []string
	// guest and local are the two disks beforehand.
	guest, local files
	// args returns the command, for the sandbox of this name.
	args func(box string) []string
	// after is the guest's disk afterwards, or with out the local one.
	after files
	out   bool
	// counts is how many files the receipt has.
	counts int64
	// mark is a path that a repeat would overwrite or remove.
	mark string
}

var (
	acceptSteps = []string{"hub.submitted", "agent.offered", "agent.accepted", "hub.accepted", "agent.begun"}
	uploadSteps = []string{"hub.uploaded", "hub.frozen", "hub.sealed", "tree.received", "agent.staged"}
	changeSteps = []string{"agent.fenced", "agent.planned", "tree.renamed", "agent.published", "agent.recorded"}
	reportSteps = []string{"agent.finished", "hub.reported", "hub.ended", "agent.reported"}
)

func scenarios() []scenario {
	big := testkit.NoiseString(1, 100<<10) // too large to ride with its work
	old := files{"a": "old a", "only-old": "old", "sub/b": "old b"}
	tree := files{"a": "new a", "big": big, "sub/b": "new b", "sub/c": "new c"}
	edit := func(more ...string) []string { return slices.Concat(acceptSteps, changeSteps, more, reportSteps) }
	in := func(more ...string) []string {
		return slices.Concat(acceptSteps, uploadSteps, changeSteps, more, reportSteps)
	}
	return []scenario{
		{
			name: "file", steps: in(), guest: files{"f": "old"}, local: files{"f": big},
			args:  func(box string) []string { return []string{"cp", "f", box + ":/f"} },
			after: files{"f": big}, counts: 1, mark: "f",
		},
		{
			name: "tree", steps: in("tree.parent"), guest: files{}, local: tree,
			args:  func(box string) []string { return []string{"cp", "./.", box + ":/made/d"} },
			after: tree.under("made/d"), counts: 4, mark: "made/d/a",
		},
		{
			name: "merge", steps: in("tree.merging"), guest: old.under("d"), local: tree.under("d"),
			args:  func(box string) []string { return []string{"cp", "d", box + ":/"} },
			after: old.with(tree).under("d"), counts: 4, mark: "d/a",
		},
		{
			name: "replace", steps: in(), guest: old.under("d"), local: tree,
			args:  func(box string) []string { return []string{"cp", "--replace", "./.", box + ":/d"} },
			after: tree.under("d"), counts: 4, mark: "d/a",
		},
		{
			name:   "out",
			steps:  slices.Concat(acceptSteps, []string{"agent.read", "agent.sent"}, reportSteps),
			guest:  tree.under("d"),
			local:  old,
			args:   func(box string) []string { return []string{"cp", box + ":/d/.", "."} },
			after:  old.with(tree),
			out:    true,
			counts: 4,
		},
		{
			name: "rm", steps: edit(), guest: old.under("d").with(files{"kept": "kept"}),
			args:  func(box string) []string { return []string{"rm", "-r", box + ":/d"} },
			after: files{"kept": "kept"}, counts: 3, mark: "d/a",
		},
		{
			name: "mv", steps: edit("tree.parent"), guest: old.under("d"),
			args:  func(box string) []string { return []string{"mv", box + ":/d", box + ":/made/e"} },
			after: old.under("made/e"), mark: "d/a",
		},
	}
}

// trial is a scenario whose work stands still at a step.
type trial struct {
	*fixture
	scenario
	t          *testing.T
	step       string
	box        box
	command    *rig.Process
	commandDir string
	// disk is the directory that the work changes, and before what it had.
	disk   string
	before files
}

// atEveryStep runs try for each step of the named scenarios, or with none of all.
func atEveryStep(t *testing.T, try func(*trial), names ...string) {
	t.Parallel()
	for _, sc := range scenarios() {
		if names != nil && !slices.Contains(names, sc.name) {
			continue
		}
		t.Run(sc.name, func(t *testing.T) {
			t.Parallel()
			s := start(t, settings{})
			// Last step first, so that no work that is still finishing can stop at a
			// step that is meant for the next.
			for _, step := range slices.Backward(sc.steps) {
				if !t.Run(step, func(t *testing.T) { try(s.pauseAt(t, sc, step)) }) {
					return // the fixture may be left without a daemon
				}
			}
		})
	}
}

func (s *fixture) pauseAt(t *testing.T, sc scenario, step string) *trial {
	tr := &trial{fixture: s, scenario: sc, t: t, step: step, box: s.newBox(), before: sc.guest}
	cmd := s.command(append(sc.args(tr.box.name), "--json")...)
	tr.disk, cmd.Dir = sc.guest.write(t, tr.box.dir), sc.local.write(t, testkit.TempDir(t))
	tr.commandDir = cmd.Dir
	if sc.out {
		tr.disk, tr.before = cmd.Dir, sc.local
	}
	if step == "hub.accepted" { // a quick report could overtake the acceptance
		s.Arm(t, "hub.reported")
		defer s.Release("hub.reported")
	}
	s.Arm(t, step)
	tr.command = rig.Launch(t, cmd)
	s.AwaitStep(t, step)
	if step == "hub.ended" { // the one step that a work passes after its client has heard
		testkit.Eventually(t, "this trial's work has ended", func() bool {
			r := tr.newest()
			return r.Sandbox == tr.box.name+"@host" && r.State.Ended()
		})
	}
	return tr
}

// newest returns the receipt of the trial's work, until the trial submits another.
func (tr *trial) newest() copywork.Receipt {
	for r, err := range tr.client.Works(tr.t.Context()) {
		testkit.Must(tr.t, err)
		return r
	}
	tr.t.Fatal("the hub has no work")
	return copywork.Receipt{}
}

// outcome returns the hub's receipt, once the work has ended.
func (tr *trial) outcome() copywork.Receipt {
	ctx, cancel := context.WithTimeout(tr.t.Context(), testkit.Patience)
	defer cancel()
	r, err := tr.client.Wait(ctx, tr.newest().ID)
	if !r.State.Ended() {
		tr.t.Fatalf("the work is %s: %v", r.State, err)
	}
	return r
}

// committed reports whether the step comes after the plan is journaled.
func (tr *trial) committed() bool {
	return !tr.out && slices.Index(tr.steps, tr.step) >= slices.Index(tr.steps, "agent.planned")
}

// requireHonest checks that the disk has all of the change or none of it, as the
// receipt says, and no litter.
func (tr *trial) requireHonest(r copywork.Receipt) {
	tr.t.Helper()
	want, counts := tr.before, int64(0)
	if r.State == copywork.StateDone {
		want, counts = tr.after, tr.counts
	}
	if got := readFiles(tr.t, tr.disk); !maps.Equal(got, want) || r.Files != counts {
		tr.t.Fatalf("the receipt is %s with %d files (%v), and the disk has%v\nwant%v", r.State, r.Files, r.Err(), got, want)
	}
}
