package runner

import (
	"context"

	"example.com/sluice/internal/tree/readfile"
)

func openFollow(_ context.Context, r *run) (opened, error) {
	return readfile.OpenFollow(r.volume, r.Work.Request, r.Live.MaxScanBytes)
}
