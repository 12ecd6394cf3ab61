package httpapi

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/broker"
	"example.com/sluice/hub/internal/work"
	"example.com/sluice/internal/wire"
)

// A listing that fits one page is served live. A longer one is durable work, whose output stays in the spool. A cursor
// is that work's id and an offset into the output. All pages therefore come from one walk of the directory, and a page
// costs only as much as its own size.
const (
	listingKeep  = 30 * time.Minute
	maxEntryLine = 128 << 10
	maxPageBytes = 4 << 20
)

func (a *API) stat(c *call, _ statRoute) error {
	req := copywork.Request{Kind: copywork.KindStat}
	req.Path, req.Selection.Directory = c.path(paramPath)
	withDigest := c.flag(paramDigest)
	if withDigest {
		req.Read.Digest = copywork.DigestAlways
	}
	request := broker.LiveRequest{Request: req, Format: copywork.FormatEntries, HasFallback: !withDigest}
	err := a.live(c, request, func(read *broker.LiveRead) error {
		entry, err := onlyLine[copywork.Entry](c, read)
		if err != nil {
			return err
		}
		return reply(c, http.StatusOK, entry)
	})
	if !errors.Is(err, broker.ErrUseDurablePath) {
		return err
	}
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
	req := c.listRequest()
	request := broker.LiveRequest{
		Request:     req,
		Format:      copywork.FormatEntries,
		MaxEntries:  int64(limit),
		HasFallback: true,
	}
	err := a.live(c, request, func(read *broker.LiveRead) error { return sendOnlyPage(c, read, limit) })
	if !errors.Is(err, broker.ErrUseDurablePath) {
		return err
	}
	s := broker.Submission{Request: req, Keep: min(listingKeep, a.Broker.Limits().WorkTimeout)}
	return a.run(c, s, func(w work.Work) error { return answer(w, 0) })
}

func (c *call) listRequest() copywork.Request {
	req := copywork.Request{Kind: copywork.KindList, Selection: c.filters()}
	req.Recursive = c.flag(paramRecursive) || req.Selection.MaxDepth > 1
	if req.Recursive && c.query.Has(paramRecursive) && !c.flag(paramRecursive) {
		c.reject(invalid("a max_depth over 1 contradicts recursive=false"))
	}
	req.Path, req.Selection.Directory = c.path(paramPath)
	return req
}

// sendOnlyPage answers with a live listing. It takes the whole listing first, so the agent never waits for the caller.
func sendOnlyPage(c *call, read *broker.LiveRead, limit int) error {
	page := wire.Listing{Page: wire.Page[copywork.Entry]{Items: []copywork.Entry{}}}
	lines := newLineReader[copywork.Entry](read, maxEntryLine)
	for pageBytes := 0; ; {
		entry, size, err := lines.next(c.ctx)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return err
		}
		if len(page.Items) == limit || pageBytes >= maxPageBytes {
			return broker.ErrUseDurablePath
		}
		page.Items = append(page.Items, entry)
		pageBytes += size
	}
	page.Receipt = c.receiptIfWanted(read.Work)
	return reply(c, http.StatusOK, page)
}

// receiptIfWanted saves a request for a caller who wants to know what a listing has skipped.
func (c *call) receiptIfWanted(w work.Work) *copywork.Receipt {
	if !slices.Contains(listHeader(c.r.Header, "Prefer"), wire.PreferReceipt) {
		return nil
	}
	return new(w.CurrentReceipt())
}

var errBadCursor = invalid("the cursor is not one that this route gave")

// namesSandboxOf reports whether the sandbox in the request's URL can be that of a work.
func (a *API) namesSandboxOf(c *call, w work.Work) (bool, error) {
	name, suffix, qualified := strings.Cut(c.r.PathValue(paramSandbox), "@")
	if !qualified || suffix == w.Provider {
		return name == w.Sandbox, nil
	}
	pool, err := a.Fleet.PoolOf(c.ctx, w.Provider)
	return name == w.Sandbox && pool != "" && suffix == pool, err
}

func (a *API) continueList(c *call, cursor string, answer func(work.Work, int64) error) error {
	id, text, _ := strings.Cut(cursor, ".")
	offset, offsetErr := parseCount(text)
	w, err := a.Broker.Work(c.ctx, c.key, id)
	sameListing := c.asksFor(w.Request)
	var sameSandbox bool
	if err == nil {
		sameSandbox, err = a.namesSandboxOf(c, w)
	}
	switch {
	case c.invalid != nil || err != nil && !errors.Is(err, copywork.NotFound):
		return cmp.Or(c.invalid, err)
	case offsetErr != nil || w.Request.Kind != copywork.KindList || !sameSandbox:
		return errBadCursor
	case !sameListing:
		return invalid("the cursor belongs to a listing with another path or other options")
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
	asked := c.filters()
	for name, same := range map[string]bool{
		paramRecursive:   (c.flag(paramRecursive) || listing.Selection.MaxDepth > 1) == listing.Recursive,
		paramFollowLinks: c.flag(paramFollowLinks) == listing.FollowLinks,
		paramInclude:     slices.Equal(asked.Include, listing.Selection.Include),
		paramExclude:     slices.Equal(asked.Exclude, listing.Selection.Exclude),
		paramMaxDepth:    asked.MaxDepth == listing.Selection.MaxDepth,
		paramGitignore:   asked.GitIgnore == listing.Selection.GitIgnore,
	} {
		if c.query.Has(name) && !same {
			return false
		}
	}
	if !c.query.Has(paramPath) {
		return true
	}
	path, _ := c.path(paramPath)
	return path == listing.Path
}

// entries reads a page of a listing. It decodes each line, so that a provider cannot put JSON of its own choosing into
// the hub's answer.
func (a *API) entries(c *call, w work.Work, offset int64, limit int) (page wire.Listing, err error) {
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
	} else {
		page.Receipt = c.receiptIfWanted(w)
	}
	return page, nil
}

func badListing(w work.Work) error {
	return copywork.Errorf(copywork.Internal, "the provider %s sent a malformed listing", w.Provider)
}
