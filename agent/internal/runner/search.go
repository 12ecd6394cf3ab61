package runner

import (
	"context"

	"example.com/sluice/internal/tree/search"
)

func openSearch(_ context.Context, r *run) (opened, error) {
	return search.Open(r.volume, r.Work.Request, search.Limits{
		Timeout:   r.Live.SearchTimeout,
		Matches:   r.Live.MaxSearchMatches,
		LineBytes: r.Live.MaxSearchLineBytes,
		Bytes:     r.Live.MaxSearchBytes,
	})
}
