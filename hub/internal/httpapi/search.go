package httpapi

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/broker"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/live"
	"example.com/sluice/internal/wire"
)

// defaultSearchLimit is how many matching lines a search gives if its caller names no limit.
const defaultSearchLimit = 1000

func (a *API) search(c *call, _ searchRoute) error {
	req := copywork.Request{Kind: copywork.KindSearch, Selection: c.filters()}
	req.Path, req.Selection.Directory = c.path(paramPath)
	req.Search = copywork.Search{
		Pattern:    c.query.Get(paramPattern),
		Fixed:      c.flag(paramFixed),
		IgnoreCase: c.flag(paramIgnoreCase),
		Context:    int(min(c.count(paramContext, 0), maxCount)),
		MaxCount:   c.positive(paramMaxCount),
		Limit:      c.limit(defaultSearchLimit, maxCount),
	}
	if !c.query.Has(paramPattern) {
		return invalid("the parameter pattern is missing")
	}
	request := broker.LiveRequest{Request: req, Format: copywork.FormatLines}
	return a.live(c, request, func(read *broker.LiveRead) error { return sendMatches(c, read) })
}

// sendMatches answers with one JSON object, which it writes as the matches come, so that the hub holds few at a time.
// The answer begins with the first match, so a search that fails before then gets an error's status. While no match
// comes, sendMatches sends a space now and then, which a JSON parser skips.
func sendMatches(c *call, read *broker.LiveRead) error {
	stopInterrupting := c.sending.interruptOn(c.ctx)
	defer stopInterrupting()
	answer := &searchAnswer{c: c}
	answer.unsent.WriteString(`{"items":[`)
	err := answer.relay(newMatchReader(c, read))
	if errors.Is(err, io.EOF) {
		return answer.end(read.Work.CurrentReceipt())
	}
	if c.status == 0 {
		return err
	}
	stopInterrupting()
	read.Close(c.whyStopped(err))
	c.ctx = context.WithoutCancel(c.ctx)
	_ = answer.end(read.Work.CurrentReceipt())
	return err
}

// maxUnsent is how much of an answer is collected for one write.
const maxUnsent = 32 << 10

// searchAnswer holds the part of an answer that has not been sent yet.
type searchAnswer struct {
	c      *call
	unsent bytes.Buffer
}

func (a *searchAnswer) Write(p []byte) (int, error) {
	a.unsent.Write(p)
	if a.unsent.Len() < maxUnsent {
		return len(p), nil
	}
	return len(p), a.flush()
}

// relay passes on the matches. After the last, it returns io.EOF.
func (a *searchAnswer) relay(matches *matchReader) error {
	defer matches.release()
	heartbeat := func() error {
		a.unsent.WriteString(" ")
		return a.flush()
	}
	for separator := ""; ; separator = "," {
		var match copywork.Match
		var err error
		if matches.hasShortLine() {
			match, err = matches.nextMatch(a.c.ctx)
		} else {
			match, err = blob.WithHeartbeat(a.c.ctx, live.Heartbeat, heartbeat, matches.nextMatch)
		}
		if err != nil {
			return err
		}
		a.unsent.WriteString(separator)
		if err := encodeMatch(a, match); err != nil {
			return err
		}
		matches.release()
		if matches.hasShortLine() {
			continue
		}
		if err := a.flush(); err != nil {
			return err
		}
	}
}

func (a *searchAnswer) flush() error {
	if a.c.status == 0 {
		a.c.startStream("application/json")
	}
	defer a.unsent.Reset()
	return a.c.writeAndFlush(a.unsent.Bytes())
}

// end sends the fields that follow the matches. If the search has failed, the receipt says why, and the object is
// left open, so that no parser takes the answer for a success.
func (a *searchAnswer) end(receipt copywork.Receipt) error {
	done := receipt.State == copywork.StateDone
	summary, err := json.Marshal(wire.SearchSummary{Truncated: !done || len(receipt.Limits) > 0, Receipt: receipt})
	if err != nil {
		return err
	}
	a.unsent.WriteString("],")
	a.unsent.Write(summary[len("{") : len(summary)-len("}")])
	if done {
		a.unsent.WriteString("}")
	}
	a.unsent.WriteString("\n")
	return a.flush()
}
