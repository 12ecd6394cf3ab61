package process

import (
	"testing"
	"testing/synctest"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/streams"
)

func TestACommandWaitsForItsLeadUntilAnotherTakesOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := NewTable(Limits{}).Add(copywork.Work{}, false)
		_, _ = p.Output.Writer(streams.Stdout).Write(make([]byte, 100))
		after := func(wait time.Duration, want int64) {
			t.Helper()
			time.Sleep(wait)
			synctest.Wait()
			if p.Output.acked != want {
				t.Fatalf("the output is acknowledged up to %d, want %d", p.Output.acked, want)
			}
		}
		patience := p.readers.takeoverAfter
		_, leadLeaves := p.readers.join("lead", 10)
		_, viewerLeaves := p.readers.join("viewer", 20)
		after(2*patience, 10)

		// After a long outage, the viewer is the first to come back.
		leadLeaves()
		viewerLeaves()
		after(2*patience, 10)
		viewerAcks, _ := p.readers.join("viewer", 30)
		after(patience/2, 10)
		_, leadLeaves = p.readers.join("lead", 15)
		after(2*patience, 15)

		leadLeaves()
		after(2*patience, 30)
		viewerAcks(40)
		after(0, 40)
	})
}
