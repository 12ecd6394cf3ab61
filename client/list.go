package client

import (
	"cmp"
	"context"
	"net/http"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/wire"
)

var errBadListing = copywork.Errorf(copywork.Internal, "the provider sent a malformed listing")

// List calls visit for each entry of a directory, in order of name, and with Recursive or a MaxDepth for those below.
// It enters no directory that Exclude or GitIgnore leaves out. An error from visit ends the listing, and is returned as
// it is. The receipt lists the directories that could not be read; with Strict, the first of them is the error.
func (c *Client) List(
	ctx context.Context,
	dir Remote,
	opts Options,
	visit func(copywork.Entry) error,
) (copywork.Receipt, error) {
	filter := Filter{Include: opts.Include, Exclude: opts.Exclude, MaxDepth: opts.MaxDepth, GitIgnore: opts.GitIgnore}
	selection, err := filter.selection()
	if err = cmp.Or(opts.check("List"), err); err != nil {
		return copywork.Receipt{}, err
	}
	req := copywork.Request{Kind: copywork.KindList, Selection: selection, FollowLinks: opts.FollowLinks}
	l, err := c.liveCallAt(dir, "/list", req)
	if err != nil {
		return copywork.Receipt{}, err
	}
	setFlag(l.request.query, "recursive", opts.Recursive)
	r, err := l.visitPages(ctx, visit)
	if skip := firstSkip(r); skip != nil && err == nil && opts.Strict {
		r.End(skip.WithRemedy("The listing is incomplete. List without Strict to accept that."))
		err = r.Err()
	}
	return r, err
}

func (l *liveCall) visitPages(ctx context.Context, visit func(copywork.Entry) error) (copywork.Receipt, error) {
	const largestPage = 10_000
	query := l.request.query
	setCount(query, "limit", largestPage)
	l.request.header = http.Header{"Prefer": {wire.PreferReceipt}}
	for first := true; ; first = false {
		page, err := getJSON[wire.Listing](ctx, l)
		if err == nil && page.Next != "" && page.Next == query.Get("cursor") {
			err = l.repeatedPage()
		}
		if err != nil {
			return l.end(ctx, err)
		}
		if first && page.Next != "" {
			defer l.release(ctx, l.receipt.ID)
		}
		for _, entry := range page.Items {
			if err := visit(entry); err != nil {
				r, _ := l.end(ctx, err)
				return r, err
			}
		}
		switch {
		case page.Next != "":
			query.Set("cursor", page.Next)
			l.request.midway = true
		case page.Receipt != nil:
			return *page.Receipt, nil
		default: // An older hub puts no receipt into the last page.
			return l.Wait(ctx, l.receipt.ID)
		}
	}
}

// Filter chooses the entries that a search or a watch covers. The zero Filter chooses all.
type Filter struct {
	// Include and Exclude are .dockerignore patterns, relative to the directory. Excludes win.
	Include, Exclude []string
	// MaxDepth, if set, is how many levels to descend. The directory's own entries are level 1.
	MaxDepth int
	// GitIgnore leaves out what git would ignore, and .git itself.
	GitIgnore bool
}

func (f Filter) selection() (copywork.Selection, error) {
	_, err := Options{Include: f.Include, Exclude: f.Exclude}.selection()
	return copywork.Selection{Include: f.Include, Exclude: f.Exclude, MaxDepth: f.MaxDepth, GitIgnore: f.GitIgnore}, err
}
