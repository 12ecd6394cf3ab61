package runner

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"example.com/sluice/copywork"
)

type countingJournal struct{ writes *int }

func (j countingJournal) Resolve(Resolution) error { *j.writes++; return nil }
func (j countingJournal) Commit(Commitment) error  { *j.writes++; return nil }
func (j countingJournal) Record(Result)            { *j.writes++ }
func (j countingJournal) Amend(Commitment)         { *j.writes++ }
func (j countingJournal) DropPlan()                { *j.writes++ }

func TestARunThatHangsIsLeftBehindAndCannotPublish(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r Runner
		canceled, cancel := context.WithCancel(t.Context())
		cancel()
		wake, writes := make(chan struct{}), 0
		task := Task{Work: copywork.Work{Incarnation: "hung"}, Journal: countingJournal{&writes}, Agent: t.Context()}
		for range maxStuck {
			run := r.start(task)
			if r.stuck.checkLimit(task.Work) != nil ||
				run.doOrAbandon(canceled, func() { <-wake; _ = run.Journal.Commit(Commitment{}); run.record(nil) }) {
				t.Fatal("the run was refused, or waited for")
			}
		}
		if !errors.Is(r.stuck.checkLimit(task.Work), copywork.Busy) ||
			r.stuck.checkLimit(copywork.Work{Incarnation: "other"}) != nil {
			t.Error("the limit is not that sandbox's alone")
		}
		close(wake)
		synctest.Wait()
		if err := r.stuck.checkLimit(task.Work); writes != 0 || err != nil {
			t.Errorf("once they woke: %d writes to the journal, and %v", writes, err)
		}
	})
}

func TestARunThatHasCommittedIsLeftOnlyAtAStop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		canceled, cancel := context.WithCancel(t.Context())
		cancel()
		agent, stop := context.WithTimeout(t.Context(), time.Hour)
		defer stop()
		wake := make(chan struct{})
		defer close(wake)
		run := new(Runner).start(Task{Journal: countingJournal{new(0)}, Agent: agent})
		if run.doOrAbandon(canceled, func() { _ = run.Journal.Commit(Commitment{}); <-wake }) || agent.Err() == nil {
			t.Error("it was not waited for until the stop")
		}
	})
}
