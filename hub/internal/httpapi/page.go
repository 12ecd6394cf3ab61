package httpapi

import (
	"net/http"

	"example.com/sluice/internal/wire"
)

// The number of items on a page, unless the caller or the route sets another.
const defaultPageSize, maxPageSize = 100, 1000

// servePage is servePageOf with the usual bound on a page.
func servePage[T any](c *call, cursorOf func(T) string, fetch func(cursor string, limit int) ([]T, error)) error {
	return servePageOf(c, maxPageSize, cursorOf, fetch)
}

// servePageOf answers with one page of up to most items. It fetches one extra item, to find out whether there is a next
// page.
func servePageOf[T any](
	c *call, most int, cursorOf func(T) string, fetch func(cursor string, limit int) ([]T, error),
) error {
	limit := c.limit(defaultPageSize, most)
	if c.invalid != nil {
		return c.invalid
	}
	items, err := fetch(c.query.Get(paramCursor), limit+1)
	if err != nil {
		return err
	}
	page := wire.Page[T]{Items: append([]T{}, items[:min(len(items), limit)]...)}
	if len(items) > limit {
		page.Next = cursorOf(items[limit-1])
	}
	return reply(c, http.StatusOK, page)
}
