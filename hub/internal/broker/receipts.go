package broker

import (
	"context"
	"slices"
	"sync"

	"go.uber.org/zap"

	"example.com/sluice/hub/internal/batch"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/hub/internal/work"
)

// The receipt of a live read is stored after the reply, together with those of other reads. If a caller asks for a work
// that the store lacks, the hub stores the waiting receipts and looks again.

// maxPendingBytes bounds the receipts that wait while the store is down. Further receipts are dropped.
const maxPendingBytes = 32 << 20

// liveRecords has the live reads that are not in the store: those that are open, and those whose receipts are waiting.
type liveRecords struct {
	pending *batch.Queue[work.Work]

	mu   sync.Mutex
	open map[string]openRead // by id
}

type openRead struct {
	work   work.Work
	cancel context.CancelCauseFunc
	counts *liveCounts
}

func newLiveRecords(db *store.Store, log *zap.Logger) *liveRecords {
	pending := batch.NewQueue(batch.Options[work.Work]{
		SizeOf:  memoryOf,
		Store:   db.AddLiveReceipts,
		RetryOn: store.ErrUnavailable,
		LogLoss: func(why error) {
			log.Warn("the receipts of some live reads are not stored; the audit log still has them", zap.Error(why))
		},
	})
	return &liveRecords{pending: pending, open: map[string]openRead{}}
}

// show makes an open read visible, or replaces its record.
func (l *liveRecords) show(w work.Work, r *LiveRead) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.open[w.ID] = openRead{w, r.cancel, &r.counts}
}

func (l *liveRecords) findOpen(id string) (read openRead, found bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	read, found = l.open[id]
	return read, found
}

func (l *liveRecords) openReads() (reads []work.Work) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, read := range l.open {
		reads = append(reads, read.work)
	}
	return reads
}

// forget drops an open read that is to have no receipt.
func (l *liveRecords) forget(id string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.open, id)
}

// end queues the receipt of an open read.
func (l *liveRecords) end(w work.Work) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.open, w.ID)
	l.pending.Add(w, maxPendingBytes)
}

// memoryOf estimates the memory that a live read's record takes.
func memoryOf(w work.Work) int {
	const fixedSize, entrySize = 2 << 10, 64
	req := w.Request
	size := fixedSize + len(req.Path.String()) + len(req.Search.Pattern)
	lists := slices.Concat(req.Selection.Include, req.Selection.Exclude, req.Condition.IfMatch, req.Condition.IfNoneMatch)
	for _, text := range lists {
		size += entrySize + len(text)
	}
	for _, skip := range w.Receipt.Skipped {
		size += entrySize + len(skip.Path) + len(skip.Detail)
	}
	if w.Receipt.Error != nil {
		size += len(w.Receipt.Error.Message)
	}
	return size
}

// StoreReceipts stores the receipts of the live reads that have ended so far. The hub calls it as it stops.
func (b *Broker) StoreReceipts(ctx context.Context) error { return b.live.pending.Flush(ctx) }

// loadLive looks among this hub's live reads for a work that the store did not have.
func (b *Broker) loadLive(ctx context.Context, id string) (work.Work, error) {
	if read, found := b.live.findOpen(id); found {
		return read.work, nil
	}
	if err := b.StoreReceipts(ctx); err != nil {
		return work.Work{}, err
	}
	return b.Store.Work(ctx, id)
}
