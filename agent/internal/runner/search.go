package runner

import "context"

func openSearch(_ context.Context, r *run) (opened, error) {
	return nil, errNoHandler(r.Work.Request.Kind)
}
