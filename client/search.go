package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"math"
	"net/http"

	"example.com/sluice/copywork"
)

// SearchOptions adjusts Search.
type SearchOptions struct {
	Filter
	// Fixed takes the pattern as literal text.
	Fixed      bool
	IgnoreCase bool
	// Context is how many lines before and after each match are passed on too.
	Context int
	// MaxCount, if set, bounds the matching lines of each file, and Limit those of the whole search.
	MaxCount, Limit int
	FollowLinks     bool
}

// Search calls visit for each line that matches pattern, in the file at path or in the files below that directory.
// The pattern has RE2's syntax. Files come in the order of a listing, and binary files are skipped. If the search hit
// a limit, the receipt's Limits names it. An error from visit ends the search, and is returned as it is.
func (c *Client) Search(
	ctx context.Context, path Remote, pattern string, opts SearchOptions, visit func(copywork.Match) error,
) (copywork.Receipt, error) {
	selection, err := opts.selection()
	if err != nil {
		return copywork.Receipt{}, err
	}
	l, err := c.liveCallAt(path, "/search", copywork.Request{
		Kind:        copywork.KindSearch,
		Selection:   selection,
		FollowLinks: opts.FollowLinks,
		Search: copywork.Search{
			Pattern:    pattern,
			Fixed:      opts.Fixed,
			IgnoreCase: opts.IgnoreCase,
			Context:    opts.Context,
			MaxCount:   opts.MaxCount,
			Limit:      opts.Limit,
		},
	})
	if err != nil {
		return copywork.Receipt{}, err
	}
	query := l.request.query
	query.Set("pattern", pattern)
	setFlag(query, "fixed", opts.Fixed)
	setFlag(query, "ignore_case", opts.IgnoreCase)
	setCount(query, "context", opts.Context)
	setCount(query, "max_count", opts.MaxCount)
	setCount(query, "limit", cmp.Or(opts.Limit, math.MaxInt32))

	s := &search{liveCall: l, visit: visit}
	var final error
	err = l.repeat(ctx, l.request, func(ctx context.Context) error {
		err := l.attempt(ctx, http.Header{}, l.timeout, s.receive)
		if s.visited { // A repeat would pass on the same lines again.
			final = err
			return nil
		}
		return err
	})
	if err = cmp.Or(final, err); err != nil {
		r, err := l.end(ctx, err)
		return r, cmp.Or(s.stopped, err)
	}
	return l.receipt, nil
}

// search decodes the answer to a search as it arrives.
type search struct {
	*liveCall
	visit func(copywork.Match) error
	// visited says that visit has been called, and stopped is the error that it returned.
	visited bool
	stopped error
}

func (s *search) receive(resp *http.Response) error {
	err := s.decode(json.NewDecoder(resp.Body))
	if e := s.receipt.Error; e != nil { // The search failed after its answer had begun.
		return errFromHub(e.Code, e.Message, e.Remedy)
	}
	if s.stopped != nil || errors.Is(err, copywork.HubUnreachable) {
		return err
	}
	if err != nil || s.receipt.State != copywork.StateDone {
		return s.notAHub(resp)
	}
	return nil
}

func (s *search) decode(in *json.Decoder) error {
	if _, err := in.Token(); err != nil {
		return err
	}
	for in.More() {
		field, err := in.Token()
		switch {
		case err != nil:
		case field == "items":
			err = s.decodeItems(in)
		case field == "receipt":
			err = in.Decode(&s.receipt)
		default:
			err = in.Decode(new(json.RawMessage))
		}
		if err != nil {
			return err
		}
	}
	_, err := in.Token()
	return err
}

func (s *search) decodeItems(in *json.Decoder) error {
	if _, err := in.Token(); err != nil {
		return err
	}
	for in.More() {
		var match copywork.Match
		if err := in.Decode(&match); err != nil {
			return err
		}
		s.visited = true
		s.stopped = s.visit(match)
		if s.stopped != nil {
			return s.stopped
		}
	}
	_, err := in.Token()
	return err
}
