package monitor

import (
	"context"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"example.com/sluice/hub/internal/audit"
	"example.com/sluice/hub/internal/batch"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/internal/backoff"
)

// This file stores audit records in batches, and deletes the old ones.

const (
	// maxPendingBytes bounds the records that wait while the store is down. Refusals, which anyone can cause, may take
	// half of that.
	maxPendingBytes = 32 << 20
	// recordOverhead is about what a record takes in memory besides its line.
	recordOverhead = 2 << 10
)

func (m *Monitor) newQueue() *batch.Queue[*audit.Record] {
	unstored := m.Counter("audit_unstored_total", "Audit records that the store could not take.").WithLabelValues()
	return batch.NewQueue(batch.Options[*audit.Record]{
		SizeOf:  func(r *audit.Record) int { return len(r.Line()) + recordOverhead },
		Store:   m.store.AddAuditBatch,
		RetryOn: store.ErrUnavailable,
		LogLoss: func(why error) {
			m.log.Warn("some audit records are not stored; the audit log still has them", zap.Error(why))
		},
		CountLoss: func(records int) { unstored.Add(float64(records)) },
	})
}

// storeLater queues a record that is already in the audit log.
func (m *Monitor) storeLater(r *audit.Record) {
	limit := maxPendingBytes
	if r.Class == audit.Refusal {
		limit /= 2
	}
	m.pending.Add(r, limit)
}

// StoreRecords stores the records that [Monitor.Record] has been given so far.
func (m *Monitor) StoreRecords(ctx context.Context) error { return m.pending.Flush(ctx) }

// KeepStoring stores the waiting records in batches, until ctx ends.
func (m *Monitor) KeepStoring(ctx context.Context) { m.pending.KeepFlushing(ctx) }

// KeepTrimming deletes the stored records that the current retention no longer keeps, until ctx ends.
func (m *Monitor) KeepTrimming(ctx context.Context, retention func() store.AuditRetention) {
	const interval, countAllEvery = time.Second, time.Hour
	logFailure := rate.Sometimes{Interval: time.Minute}
	countedAll := time.Now()
	for backoff.Sleep(ctx, interval) == nil {
		all := time.Since(countedAll) > countAllEvery
		if all {
			countedAll = time.Now()
		}
		if err := m.store.TrimAudit(ctx, retention(), all); err != nil && ctx.Err() == nil {
			logFailure.Do(func() { m.log.Warn("cannot delete old audit records", zap.Error(err)) })
		}
	}
}
