package client

import (
	"context"
	"iter"
	"maps"
	"net/http"
	"net/url"
	"strings"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/wire"
)

// pages yields every item of a list.
func pages[T any](ctx context.Context, c *Client, path string) iter.Seq2[T, error] {
	return pagesWith[T](ctx, c, path, nil)
}

// pagesWith is pages for a list that takes further parameters.
func pagesWith[T any](ctx context.Context, c *Client, path string, query url.Values) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		r := request{method: http.MethodGet, path: path, query: url.Values{"limit": {"500"}}}
		maps.Copy(r.query, query)
		var warnings []string
		for {
			page, err := call[wire.Page[T]](ctx, c, r)
			if err == nil && page.Next != "" && page.Next == r.query.Get("cursor") {
				err = c.repeatedPage()
			}
			if err != nil {
				yield(*new(T), err)
				return
			}
			for _, item := range page.Items {
				if !yield(item, nil) {
					return
				}
			}
			warnings = append(warnings, page.Warnings...)
			if page.Next == "" {
				break
			}
			r.query.Set("cursor", page.Next)
		}
		if len(warnings) > 0 {
			yield(*new(T), copywork.Errorf(copywork.Partial, "%s", strings.Join(warnings, "; ")))
		}
	}
}

func (c *Client) repeatedPage() error {
	return copywork.Errorf(copywork.InvalidRequest, "%s gave the same page of a list twice", c.url).
		WithRemedy("Check that any proxy in front of the hub passes the query on, and caches nothing.")
}

// filterQuery returns the parameters that are not "".
func filterQuery(values map[string]string) url.Values {
	query := url.Values{}
	for name, value := range values {
		if value != "" {
			query.Set(name, value)
		}
	}
	return query
}

// filteredPages is pagesWith for a list whose parameter key must be an id.
func filteredPages[T any](ctx context.Context, c *Client, path string, query url.Values) iter.Seq2[T, error] {
	if err := checkID(query.Get("key")); query.Has("key") && err != nil {
		return failedList[T](err)
	}
	return pagesWith[T](ctx, c, path, query)
}

// failedList returns a list that yields only err.
func failedList[T any](err error) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) { yield(*new(T), err) }
}
