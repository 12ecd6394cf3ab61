package runner

import (
	"errors"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/op"
)

func TestEveryOperationHasAHandlerAndTheReverse(t *testing.T) {
	for _, operation := range op.OfAgents() {
		h := handlers[copywork.Kind(operation.Name)]
		if durable := h.run != nil; durable != (operation.Paths != op.Live) {
			t.Errorf("%s: having a handler for the durable path is %v", operation.Name, durable)
		}
		if live := h.live != nil; live != (operation.Paths != op.Durable) {
			t.Errorf("%s: having a handler for the live path is %v", operation.Name, live)
		}
		if resumes := h.resume != nil; resumes != operation.Writes() {
			t.Errorf("%s: writes is %v, but having resume is %v", operation.Name, operation.Writes(), resumes)
		}
	}
	for kind := range handlers {
		if !op.Of(kind).Known() {
			t.Errorf("%s has a handler, but is not an operation", kind)
		}
	}
}

func TestAKindWithNoHandlerFailsAsUnsupported(t *testing.T) {
	var r Runner // it has no sources, so the test panics if a sandbox is opened
	task := Task{
		Work:    copywork.Work{Request: copywork.Request{Kind: "nosuch"}},
		Journal: countingJournal{new(0)},
		Agent:   t.Context(),
		Backoff: new(Backoff),
	}
	result, rerun := r.Run(t.Context(), task)
	if rerun != nil || !errors.Is(result.Receipt.Error, copywork.Unsupported) {
		t.Errorf("Run: %+v, %v", result.Receipt, rerun)
	}
	result, rerun = r.Resume(task, Commitment{}, nil)
	if rerun != nil || !errors.Is(result.Receipt.Error, copywork.Unsupported) {
		t.Errorf("Resume: %+v, %v", result.Receipt, rerun)
	}
}
