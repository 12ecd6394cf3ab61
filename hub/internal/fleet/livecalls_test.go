package fleet

import (
	"errors"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/live"
)

func TestInputDoesNotPileUpForAnAgentThatReadsNone(t *testing.T) {
	calls := &LiveCalls{provider: "liar"}
	stream := calls.begin(live.Call{})
	sendWindow := func() {
		for range live.MaxInputWindow / live.MaxData {
			stream.Send(live.Input{Data: make([]byte, live.MaxData)})
		}
	}
	for range 2 {
		sendWindow()
		if _, controls := calls.Take(); len(controls) != live.MaxInputWindow/live.MaxData {
			t.Fatalf("a window of input is sent in %d messages", len(controls))
		}
	}
	sendWindow()
	sendWindow()
	if _, controls := calls.Take(); len(controls) != 1 || !controls[0].Cancel {
		t.Fatalf("%d messages wait for the agent, and not only a cancel", len(controls))
	}
	reply, err := stream.Receive(t.Context())
	if err != nil || !errors.Is(reply.End.Err(), copywork.Internal) {
		t.Errorf("the call ends with %+v: %v", reply, err)
	}
}
