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

// EachName implements [search.TypedDir]. A junction does not have this method, so a search looks up each name there,
// and sees the mounts.
func (d guestDir) EachName(visit func(name string, regular bool) bool) error {
	return d.dir.EachName(visit)
}

var _ search.TypedDir = guestDir{}
