package broker

import (
	"context"
	"time"

	"example.com/sluice/hub/internal/store"
	"example.com/sluice/hub/internal/work"
)

// AfterRestore makes a store from a backup safe to serve, and returns how many works it failed. Anything may have
// happened since the backup, so it fails all open work, which is never offered again, and invalidates all tickets.
func AfterRestore(ctx context.Context, s *store.Store, now time.Time) (failed int, err error) {
	for before := ""; ; {
		page, err := s.WorkBefore(ctx, "", before, pageSize)
		if err != nil || len(page) == 0 {
			return failed, err
		}
		for _, w := range page {
			before = w.ID
			if w.Open() {
				failed++
			} else if w.Blob == nil && !w.Ticket.Issued {
				continue
			}
			if _, err := s.ChangeWork(ctx, w.ID, func(w *work.Work) error {
				work.Void(w, now)
				return nil
			}); err != nil {
				return failed, err
			}
		}
	}
}
