package client

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/wire"
)

// clientOf returns a client that gives its server up after one retry, where a real one would go on for 30 seconds.
func clientOf(t *testing.T, serve http.HandlerFunc) *Client {
	server := httptest.NewTLSServer(serve)
	t.Cleanup(server.Close)
	return &Client{url: server.URL, http: server.Client(), policy: blob.Policy{Stall: time.Minute}}
}

func TestOnlyAWholeChangeThatGetsNoAnswerHasAnUnknownOutcome(t *testing.T) {
	c := clientOf(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) })
	for _, test := range []struct {
		kind   copywork.Kind
		inline *wire.Inline
		want   copywork.Code
	}{
		{copywork.KindSyncIn, nil, copywork.HubUnreachable},
		{copywork.KindIn, nil, copywork.HubUnreachable},
		{copywork.KindStat, nil, copywork.HubUnreachable},
		{copywork.KindSyncIn, &wire.Inline{}, copywork.OutcomeUnknown},
		{copywork.KindIn, &wire.Inline{}, copywork.OutcomeUnknown},
		{copywork.KindRemove, nil, copywork.OutcomeUnknown},
	} {
		submission := wire.Submission{Request: copywork.Request{Kind: test.kind}, Inline: test.inline}
		if _, _, err := c.submit(t.Context(), submission, Options{}); !errors.Is(err, test.want) {
			t.Errorf("%s with the inline bytes %v: %v, not %s", test.kind, test.inline, err, test.want)
		}
	}
}

func TestACommandThatADeadlineEndsMatchesTheDeadline(t *testing.T) {
	killed := copywork.Receipt{ID: "work", Kind: copywork.KindExec, Exit: &copywork.Exit{Code: 137}}
	killed.End(copywork.Errorf(copywork.Canceled, "the command was ended"))
	c := clientOf(t, func(w http.ResponseWriter, _ *http.Request) { _ = json.NewEncoder(w).Encode(killed) })
	ctx, cancel := context.WithDeadlineCause(t.Context(), time.Now(), errors.New("the job's time is up"))
	defer cancel()

	// The code stays canceled, because a command that has started is not safe to retry.
	_, err := c.awaitReceipt(ctx, copywork.Receipt{ID: "work", State: copywork.StateRunning})
	if !errors.Is(err, context.DeadlineExceeded) || !errors.Is(err, copywork.Canceled) {
		t.Errorf("the error is %v [%s]", err, copywork.AsError(err).Code)
	}
}
