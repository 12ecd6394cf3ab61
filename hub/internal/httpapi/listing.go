package httpapi

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/broker"
	"example.com/sluice/hub/internal/work"
	"example.com/sluice/internal/wire"
)

// A listing is one work, whose output stays in the spool. A cursor is that work's id and an offset into the output.
// All pages therefore come from one walk of the directory, and a page costs only as much as its own size.
const (
	listingKeep  = 30 * time.Minute
	maxEntryLine = 128 << 10
	maxPageBytes = 4 << 20
)

func (a *API) stat(c *call, _ statRoute) error {
	req := copywork.Request{Kind: copywork.KindStat}
	req.Path, req.Selection.Directory = c.path(paramPath)
	return a.run(c, broker.Submission{Request: req}, func(w work.Work) error {
		page, err := a.entries(c, w, 0, 1)
		if err != nil {
			return err
		}
		if len(page.Items) == 0 {
			return badListing(w)
		}
		return reply(c, http.StatusOK, page.Items[0])
	})
}

func (a *API) list(c *call, _ listRoute) error {
	limit := c.limit(1000, 10000)
	answer := func(w work.Work, offset int64) error {
		page, err := a.entries(c, w, offset, limit)
		if err != nil {
			return err
		}
		if offset == 0 && page.Next == "" {
			a.discard(c, w.ID, nil)
		}
		return reply(c, http.StatusOK, page)
	}
	if cursor := c.query.Get(paramCursor); cursor != "" {
		return a.continueList(c, cursor, answer)
	}
	req := copywork.Request{Kind: copywork.KindList, Recursive: c.flag(paramRecursive)}
	req.Path, req.Selection.Directory = c.path(paramPath)
	s := broker.Submission{Request: req, Keep: min(listingKeep, a.Broker.Limits.WorkTimeout)}
	return a.run(c, s, func(w work.Work) error { return answer(w, 0) })
}

var errBadCursor = invalid("the cursor is not one that this route gave")

func (a *API) continueList(c *call, cursor string, answer func(work.Work, int64) error) error {
	id, text, _ := strings.Cut(cursor, ".")
	offset, offsetErr := parseCount(text)
	w, err := a.Broker.Work(c.ctx, c.key, id)
	sameListing := c.asksFor(w.Request)
	switch sandbox := c.r.PathValue(paramSandbox); {
	case c.invalid != nil || err != nil && !errors.Is(err, copywork.NotFound):
		return cmp.Or(c.invalid, err)
	case offsetErr != nil || w.Request.Kind != copywork.KindList || sandbox != w.Sandbox && sandbox != w.Sandbox+"@"+w.Provider:
		return errBadCursor
	case !sameListing:
		return invalid("the cursor belongs to a listing with another path or recursive")
	case w.Blob != nil && offset > w.Blob.Size:
		return errBadCursor
	case w.Blob == nil && !w.Open():
		return copywork.Errorf(copywork.Expired, "the hub no longer has this listing").
			WithRemedy("Start again without a cursor.")
	}
	c.w.Header().Set(wire.HeaderWork, w.ID)
	defer a.Broker.Attend(w.ID)()
	return answer(w, offset)
}

// asksFor reports whether the parameters beside a cursor, which may be left out, are those of its listing.
func (c *call) asksFor(listing copywork.Request) bool {
	if c.query.Has(paramRecursive) && c.flag(paramRecursive) != listing.Recursive {
		return false
	}
	if !c.query.Has(paramPath) {
		return true
	}
	path, _ := c.path(paramPath)
	return path == listing.Path
}

// entries reads a page of a listing. It decodes each line, so that a provider cannot put JSON of its own choosing into
// the hub's answer.
func (a *API) entries(c *call, w work.Work, offset int64, limit int) (page wire.Page[copywork.Entry], err error) {
	if w, err = a.awaitOutput(c, w, true); err != nil {
		return page, err
	}
	r, err := a.Broker.ReadOutput(c.ctx, w, "", offset)
	if err != nil {
		return page, err
	}
	defer r.Close()
	page.Items = []copywork.Entry{}
	var pending []byte
	for start := offset; offset < w.Blob.Size && len(page.Items) < limit && offset-start < maxPageBytes; {
		line, rest, whole := bytes.Cut(pending, []byte("\n"))
		if !whole {
			more, err := r.Next(c.ctx)
			if errors.Is(err, io.EOF) || len(pending) > maxEntryLine {
				return page, badListing(w)
			} else if err != nil {
				return page, a.Broker.Explain(c.ctx, w.ID, err)
			}
			pending = append(pending, more...)
			continue
		}
		var entry copywork.Entry
		if err := json.Unmarshal(line, &entry); err != nil && offset == start && start > 0 {
			return page, errBadCursor
		} else if err != nil {
			return page, badListing(w)
		}
		page.Items = append(page.Items, entry)
		pending = rest
		offset += int64(len(line)) + 1
	}
	if offset < w.Blob.Size {
		page.Next = w.ID + "." + strconv.FormatInt(offset, 10)
	}
	return page, nil
}

func badListing(w work.Work) error {
	return copywork.Errorf(copywork.Internal, "the provider %s sent a malformed listing", w.Provider)
}
