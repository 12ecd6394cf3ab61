package httpapi

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/broker"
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
func sendMatches(c *call, read *broker.LiveRead) error {
	c.w.Header().Set("Content-Type", "application/json")
	c.w.Header().Set("X-Accel-Buffering", "no")
	c.start(http.StatusOK)
	defer c.sending.interruptOn(c.ctx)()
	matches := newLineReader[copywork.Match](read, maxLine)
	out := bytes.NewBufferString(`{"items":[`)
	for separator := ""; ; separator = "," {
		match, _, err := matches.next(c.ctx)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return err
		}
		out.WriteString(separator)
		if err := json.NewEncoder(out).Encode(match); err != nil {
			return err
		}
		if matches.hasLine() {
			continue
		}
		if err := c.writeAndFlush(out.Bytes()); err != nil {
			return err
		}
		out.Reset()
	}
	receipt := read.Work.CurrentReceipt()
	summary, err := json.Marshal(wire.SearchSummary{Truncated: len(receipt.Limits) > 0, Receipt: receipt})
	if err != nil {
		return err
	}
	out.WriteString("],")
	out.Write(summary[len("{"):])
	out.WriteString("\n")
	return c.write(out.Bytes())
}
