package monitor

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"example.com/sluice/hub/internal/audit"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/internal/backoff"
)

// This file stores audit records in batches, and deletes the old ones.

const (
	// BatchDelay is how long a record waits for others to share its commit.
	BatchDelay = 100 * time.Millisecond
	// maxBatch bounds a commit, and so how long durable work waits behind it.
	maxBatch = 250
	// maxPendingBytes bounds the records that wait while the store is down. Refusals, which anyone can cause, may take
	// half of that.
	maxPendingBytes = 32 << 20
	// recordOverhead is about what a record takes in memory besides its line.
	recordOverhead = 2 << 10
)

var errBacklog = errors.New("too many are waiting for the store")

// batch has the records that are in the audit log, but not yet in the store.
type batch struct {
	// due has a value when records are waiting.
	due chan struct{}
	// storing is held while records are on their way into the store.
	storing sync.Mutex
	logLoss rate.Sometimes

	mu      sync.Mutex
	pending []*audit.Record
	bytes   int
}

func newBatch() *batch {
	return &batch{due: make(chan struct{}, 1), logLoss: rate.Sometimes{Interval: time.Minute}}
}

// add reports false if there is no room for the record.
func (b *batch) add(r *audit.Record) (queued bool) {
	limit := maxPendingBytes
	if r.Class == audit.Refusal {
		limit /= 2
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.bytes >= limit {
		return false
	}
	b.pending = append(b.pending, r)
	b.bytes += len(r.Line()) + recordOverhead
	select {
	case b.due <- struct{}{}:
	default:
	}
	return true
}

// waiting returns the records that are not stored yet, oldest first.
func (b *batch) waiting() []*audit.Record {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clip(b.pending)
}

// drop removes the oldest waiting records.
func (b *batch) drop(count int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, r := range b.pending[:count] {
		b.bytes -= len(r.Line()) + recordOverhead
	}
	b.pending = b.pending[count:]
	if len(b.pending) == 0 {
		b.pending = nil
	}
}

// StoreRecords stores the records that [Monitor.Record] has been given so far.
func (m *Monitor) StoreRecords(ctx context.Context) error {
	m.batch.storing.Lock()
	defer m.batch.storing.Unlock()
	for records := range slices.Chunk(m.batch.waiting(), maxBatch) {
		err := m.store.AddAuditBatch(ctx, records)
		if errors.Is(err, store.ErrUnavailable) {
			return err
		}
		if err != nil {
			m.recordsLost(len(records), err)
		}
		m.batch.drop(len(records))
	}
	return nil
}

func (m *Monitor) recordsLost(count int, why error) {
	m.unstored.Add(float64(count))
	m.batch.logLoss.Do(func() {
		m.log.Warn("some audit records are not stored; the audit log still has them", zap.Error(why))
	})
}

// KeepStoring stores the waiting records in batches, until ctx ends.
func (m *Monitor) KeepStoring(ctx context.Context) {
	for {
		select {
		case <-m.batch.due:
		case <-ctx.Done():
			return
		}
		delays := backoff.Backoff{Min: BatchDelay, Max: time.Second}
		for delays.Wait(ctx) == nil && m.StoreRecords(ctx) != nil {
			continue
		}
	}
}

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
