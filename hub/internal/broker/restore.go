package broker

import (
	"context"

	"example.com/sluice/hub/internal/store"
	"example.com/sluice/hub/internal/work"
)

// Losses counts what a restore could not bring back.
type Losses struct{ Works, Bundles int }

// AfterRestore makes a store from a backup safe to serve. Anything may have happened since the backup, so it fails all
// open work, which is never offered again, and invalidates all tickets. A bundle stays if its bytes are in its record,
// or if hasBlob says that the backup had them.
func AfterRestore(ctx context.Context, s *store.Store, hasBlob func(id string) bool) (lost Losses, err error) {
	now := s.Now()
	for before := ""; ; {
		page, err := s.WorkBefore(ctx, store.WorkQuery{}, before, pageSize)
		if err != nil || len(page) == 0 {
			return lost, err
		}
		for _, w := range page {
			before = w.ID
			switch {
			case w.Open():
				lost.Works++
			case w.Blob == nil && !w.Ticket.Issued:
				continue
			case w.HasBundle() && (w.Blob.IsInline() || hasBlob(w.ID)):
				continue
			case w.HasBundle():
				lost.Bundles++
			}
			if _, err := s.ChangeWork(ctx, w.ID, func(w *work.Work) error {
				work.Void(w, now)
				return nil
			}); err != nil {
				return lost, err
			}
		}
	}
}
