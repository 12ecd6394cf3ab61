package broker

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/config"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/wire"
)

// lowerLimitsOnce gives the broker low limits at its next read of them, as if a reload raised them just after that.
func (h *ticketHub) lowerLimitsOnce() {
	var wasRead atomic.Bool
	h.editLimits.Store(new(func(limits *Limits) {
		if wasRead.Swap(true) {
			return
		}
		limits.MaxTicketTTL = time.Second
		limits.MaxBundleTTL = time.Second
		limits.WorkTimeout = time.Second
		limits.BlobBytes = 1
		limits.Bearers = 1
	}))
}

func TestARefusalQuotesTheLimitThatWasChecked(t *testing.T) {
	const minute = config.Duration(time.Minute)
	h := newTicketHub(t)
	file := copywork.Shape{Format: copywork.FormatFile}
	wantQuoted := func(limit string, err error) {
		t.Helper()
		if !strings.Contains(fmt.Sprint(err), limit) {
			t.Errorf("the error is %v, want one with %q", err, limit)
		}
	}
	for limit, submission := range map[string]Submission{
		"1s (work_timeout)": {Request: copywork.Request{Kind: copywork.KindOut}, Keep: time.Minute},
		"1s (max_bundle_ttl)": {
			Request: copywork.Request{Kind: copywork.KindBundle, Shape: file},
			Bundle:  &wire.BundleRequest{TTL: minute},
		},
		"of 1 bytes (max_blob_bytes)": {
			Request: copywork.Request{Kind: copywork.KindIn, Shape: file},
			Inline:  blob.Inline(file, []byte("bytes")),
		},
	} {
		h.lowerLimitsOnce()
		_, _, err := h.Submit(t.Context(), h.key, submission)
		wantQuoted(limit, err)
	}

	h.lowerLimitsOnce()
	request := wire.TicketRequest{Sandbox: "box", Path: "/f", Direction: copywork.KindIn, TTL: minute}
	_, _, err := h.IssueTicket(t.Context(), h.key, request, 0, "")
	wantQuoted("1s (max_ticket_ttl)", err)

	bearer := h.issue(copywork.KindOut, true)
	defer h.use(bearer).End()
	second, err := h.Inspect(t.Context(), bearer)
	testkit.Must(t, err)
	defer second.End()
	h.lowerLimitsOnce()
	wantQuoted("has 1 transfers", h.Claim(second))
}
