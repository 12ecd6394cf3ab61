package sync

import (
	"fmt"
	"os"
	"slices"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/testkit/hostile"
	"example.com/sluice/test/internal/rig"
)

const (
	newLayout = "a=1 d/b=1 d/file=1 d/dir/c=1"
	oldLayout = "a=0 d/b=0 d/file/x=0 d/dir=0 d/x=0 old/deep/x=0 z=0"
	deletions = 6
)

// until starts a sync, and returns when the agent stands at step.
func (t transfer) until(step string, flags ...string) *rig.Process {
	t.Rig.Arm(t, step)
	p := rig.Launch(t, t.command(append(flags, "--delete", "--json")...))
	t.Rig.AwaitStep(t, step)
	return p
}

// past goes on from one step to a later one.
func (t transfer) past(step, next string) {
	t.Rig.Arm(t, next)
	t.Rig.Release(step)
	t.Rig.AwaitStep(t, next)
}

func TestAKilledAgentFinishes(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{Crashpoints: true})
	undeleted := []string{
		"tree.received",
		"agent.staged",
		"agent.planned",
		"tree.displaced",
		"tree.merging",
		"tree.renamed",
	}
	for _, step := range append(undeleted, "tree.pruning", "tree.pruned", "agent.published", "agent.recorded") {
		t.Run(step, func(t *testing.T) {
			p := newTransfer(r.NewWorkspace(t), true)
			p.plant(newLayout, oldLayout)
			client := p.until(step)
			if _, err := os.Stat(p.dst + "/old/deep/x"); err != nil && slices.Contains(undeleted, step) {
				t.Errorf("deleting did not come last: %v", err)
			}
			r.Agent.Kill()
			r.Release(step)
			r.Agent.Start()
			p.counted(client.Wait().OK().Receipt(), 4, deletions)
			p.holds(newLayout)
		})
	}
}

// A merge of so many files moves several at once.
func TestALargeMerge(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{Crashpoints: true})
	const files = 150
	layout := func(content string) (text string) {
		for i := range files {
			text += fmt.Sprintf("%d/%d/%d=%s ", i%5, i%7, i, content)
		}
		return text
	}
	bothWays(r, "whole", func(t transfer) {
		t.plant(layout("new"), layout("old")+"0/0/x=0")
		t.counted(t.sync("--delete"), files, 1)
		t.matches()
	})
	t.Run("killed", func(t *testing.T) {
		p := newTransfer(r.NewWorkspace(t), true)
		p.plant(layout("new"), layout("old")+"0/0/x=0")
		client := p.until("tree.merging")
		r.Agent.Kill()
		r.Release("tree.merging")
		r.Agent.Start()
		p.counted(client.Wait().OK().Receipt(), files, 1)
		p.holds(layout("new"))
	})
	t.Run("stopped", func(t *testing.T) {
		p := newTransfer(r.NewWorkspace(t), true)
		p.plant(layout("new")+"3/3/d=new", layout("old")+"3/3/d/")
		client := p.until("agent.planned")
		testkit.WriteFile(t, p.dst+"/3/3/d/in-the-way", "")
		r.Release("agent.planned")
		r, arrived := client.Wait().Fails(1, copywork.Partial).Receipt(), int64(0)
		want := testkit.Snap(t, p.src)
		for path, description := range testkit.Snap(t, p.dst) {
			if description[0] == '-' && description == want[path] {
				arrived++
			}
		}
		p.counted(r, arrived, 0)
	})
}

func TestChangesDuringASync(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{Crashpoints: true})
	// The first of these comes after the guest's index, and the second before anything is published.
	const indexed, staged = "agent.sent", "agent.staged"

	bothWays(r, "what the index did not see is not deleted", func(t transfer) {
		t.plant("a=1", "old/x=0 y=0 z=0")
		client := t.until(indexed)
		if !t.in { // the client's own index is made alongside, and is whole once it asks for more
			t.past(indexed, "agent.read")
		}
		testkit.WriteFile(t, t.dst+"/old/new", "new")
		testkit.WriteFile(t, t.dst+"/tmp", "new")
		t.Must(os.Rename(t.dst+"/tmp", t.dst+"/y"))
		r.Release(indexed)
		r.Release("agent.read")
		t.counted(client.Wait().OK().Receipt(), 1, 2, "old:conflict", "y:conflict")
		t.holds("a=1 old/new=new y=new")
	})
	bothWays(r, "the guest's directory is swapped", func(t transfer) {
		t.plant("a=1", "x=0")
		client, top := t.until(indexed), t.dst
		if !t.in {
			top = t.src
		}
		t.Must(os.Rename(top, top+".old"))
		testkit.WriteFile(t, top+"/x", "0")
		r.Release(indexed)
		client.Wait().Fails(75, copywork.SourceChanged, "removed or replaced")
		t.holds("x=0")
	})
	t.Run("a change vanishes from the source", func(t *testing.T) {
		p := newTransfer(r.NewWorkspace(t), false)
		p.plant("a=1 d=1", "d/x=0")
		client := p.until(indexed)
		p.Must(os.Remove(p.src + "/d"))
		r.Release(indexed)
		p.counted(client.Wait().OK().Receipt(), 1, 0, "d:not_found")
		p.holds("a=1 d/x=0")
	})
	t.Run("a doomed directory becomes a link", func(t *testing.T) {
		p, host := newTransfer(r.NewWorkspace(t), true), hostile.NewHost(t)
		p.plant("a=1", "old/file=0 old/dir/file=0")
		client := p.until(staged)
		p.Must(os.RemoveAll(p.dst + "/old"))
		hostile.LinkToDir.Plant(t, host, p.dst+"/old")
		r.Release(staged)
		p.counted(client.Wait().OK().Receipt(), 1, 0, "old:conflict")
		host.Untouched(t)
	})
	t.Run("a merge that stops deletes nothing", func(t *testing.T) {
		p := newTransfer(r.NewWorkspace(t), true)
		p.plant("d=1", "d/ x=0")
		client := p.until(staged)
		testkit.WriteFile(t, p.dst+"/d/new", "new")
		r.Release(staged)
		p.counted(client.Wait().Fails(1, copywork.Partial).Receipt(), 0, 0)
		p.holds("d/new=new x=0")
	})
	t.Run("a canceled sync leaves nothing", func(t *testing.T) {
		p := newTransfer(r.NewWorkspace(t), true)
		p.plant(newLayout, oldLayout)
		id := p.until(staged, "--detach").Wait().OK().Receipt().ID
		r.Agent.Kill()
		r.Release(staged)
		r.Sluice("work", "cancel", id)
		r.Agent.Start()
		r.Sluice("work", "wait", id).Fails(1, copywork.Canceled)
		p.holds(oldLayout)
	})
}
