package httpapi

import (
	"slices"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/broker"
)

func (a *API) watch(c *call, _ watchRoute) error {
	req := copywork.Request{Kind: copywork.KindWatch, Selection: c.filters()}
	req.Path, _ = c.path(paramPath)
	request := broker.LiveRequest{Request: req, Format: copywork.FormatLines, Endless: true}
	return a.live(c, request, func(read *broker.LiveRead) error { return relayLines(c, read, isValidEvent) })
}

func isValidEvent(event copywork.Event) bool {
	return slices.Contains([]copywork.EventType{
		copywork.EventReady, copywork.EventCreated, copywork.EventModified, copywork.EventRemoved, copywork.EventOverflow,
	}, event.Type)
}
