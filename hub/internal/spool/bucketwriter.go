package spool

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"example.com/sluice/hub/internal/budget"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/internal/blob"
)

const (
	// The bytes in a writer's memory are lost if its replica dies, and the sender must still have them in its resend
	// window. A writer therefore holds at most maxUnsaved segments, including the segment that is filling.
	segmentSize = 4 << 20
	maxUnsaved  = 3
	// saveAfter bounds how long bytes wait for their segment to fill.
	saveAfter = 250 * time.Millisecond
	// defaultHandOver is the handOver of every bucket outside tests.
	defaultHandOver = 3 * time.Second
)

// bucketWriter is the [Writer] of a bucket. It uploads segments concurrently, and records them in order.
type bucketWriter struct {
	bucket *Bucket
	id     string
	owner  string // the owner whose share of the memory budget the segments take
	begin  Begin
	taken  store.Blob // the blob's record when the hold was taken
	// held ends when the hold is lost. ctx also ends when the caller leaves, but the caller's bytes are still saved.
	held, ctx    context.Context
	lose, cancel context.CancelCauseFunc
	slots        chan struct{} // has a value for each unsaved segment

	mu      sync.Mutex
	size    int64
	filling []byte       // its capacity is taken from the budget, and it is nil between segments
	zeros   map[int]bool // the lengths of the objects of zeros that this writer has put
	timer   *time.Timer
	saved   chan struct{} // closed when the latest segment is recorded, or lost
}

// Begin implements [Spool].
func (b *Bucket) Begin(ctx context.Context, id string, begin Begin) (Writer, error) {
	b.awaitHandOver(ctx, id, begin)
	record, err := b.change(ctx, id, func(record *store.Blob) error {
		now := b.db.Now()
		resume, err := holdStateOf(*record, now).grant(&begin)
		if resume {
			record.Head = resumed(record.Head, begin.Head)
		} else {
			*record = store.Blob{Head: begin.Head, Folder: rand.Text(), Flowed: record.Flowed}
			if !begin.Output {
				record.Charged = begin.Length
			}
		}
		record.Holder = rand.Text()
		record.HeldUntil = now.Add(store.Lease)
		return err
	})
	if err != nil {
		return nil, err
	}
	w := &bucketWriter{
		bucket: b,
		id:     id,
		begin:  begin,
		taken:  record,
		size:   record.Size,
		slots:  make(chan struct{}, maxUnsaved),
		saved:  make(chan struct{}),
	}
	w.owner = budget.Owner(ctx)
	w.zeros = map[int]bool{}
	close(w.saved)
	w.held, w.lose = context.WithCancelCause(context.WithoutCancel(ctx))
	w.ctx, w.cancel = context.WithCancelCause(ctx)
	go w.keepHold()
	return w, nil
}

func holdStateOf(record store.Blob, now time.Time) holdState {
	return holdState{
		statusOf(record),
		record.Frozen,
		record.Holder != "" && now.Before(record.HeldUntil),
		now.Sub(record.HeldUntil),
	}
}

// awaitHandOver gives a writer that begin would evict a moment to end by itself.
func (b *Bucket) awaitHandOver(ctx context.Context, id string, begin Begin) {
	ctx, cancel := context.WithTimeout(ctx, b.handOver)
	defer cancel()
	_ = b.changes.Until(ctx, id, func() (bool, error) { // taking the hold will meet any error again
		record, err := b.load(ctx, id)
		now := holdStateOf(record, b.db.Now())
		asked := begin
		resume, _ := now.compare(&asked)
		return !now.writing || !resume, err
	})
}

// keepHold renews the hold's lease, and ends the writer when it has been evicted. The lease only keeps other writers
// waiting. Whether a segment is recorded depends on the holder's name alone.
func (w *bucketWriter) keepHold() {
	// The spool's poll wakes this check several times during each lease.
	err := w.bucket.changes.Until(w.held, w.id, func() (bool, error) {
		err := w.checkHold()
		if errors.Is(err, store.ErrUnavailable) {
			err = nil
		}
		return false, err
	})
	w.abort(err)
}

// checkHold returns an error if the writer has lost its hold, and renews a lease that is half over.
func (w *bucketWriter) checkHold() error {
	b := w.bucket
	b.holdChecks <- struct{}{}
	defer func() { <-b.holdChecks }()
	record, err := b.load(w.held, w.id)
	if err != nil {
		return err
	}
	if record.Holder == w.taken.Holder && record.HeldUntil.Sub(b.db.Now()) > store.Lease/2 {
		return nil
	}
	_, err = b.db.ChangeBlob(w.held, w.id, b.limits.Quota, w.renew) // A renewal need not wake any reader.
	return b.explain(err)
}

// renew renews the lease, if this writer still has the hold.
func (w *bucketWriter) renew(record *store.Blob) error {
	if record.Holder != w.taken.Holder {
		return blob.ErrStale
	}
	record.HeldUntil = w.bucket.db.Now().Add(store.Lease)
	return nil
}

// change edits the blob and renews the lease, if this writer still has the hold.
func (w *bucketWriter) change(edit func(*store.Blob)) error {
	_, err := w.bucket.change(w.held, w.id, func(record *store.Blob) error {
		if err := w.renew(record); err != nil {
			return err
		}
		edit(record)
		return nil
	})
	return err
}

func (w *bucketWriter) abort(cause error) {
	w.lose(cause)
	w.cancel(cause)
}

func (w *bucketWriter) Context() context.Context { return w.ctx }
func (w *bucketWriter) fail(cause error)         { w.cancel(cause) }

func (w *bucketWriter) Status() Status {
	w.mu.Lock()
	defer w.mu.Unlock()
	status := statusOf(w.taken)
	status.Size = w.size
	return status
}

func (w *bucketWriter) Append(p []byte) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(p) > 0 && w.taken.Frozen {
		return blob.ErrStale
	}
	if err := context.Cause(w.held); err != nil {
		return err
	}
	if err := w.begin.allows(w.taken.Head, w.size+int64(len(p))); err != nil {
		return err
	}
	for len(p) > 0 {
		n := min(len(p), segmentSize-len(w.filling))
		if err := w.makeRoom(n); err != nil {
			return err
		}
		w.filling = append(w.filling, p[:n]...)
		w.size += int64(n)
		p = p[n:]
		if len(w.filling) == segmentSize {
			w.save()
		}
	}
	return nil
}

// makeRoom makes sure that the segment that is filling has room for n more bytes.
func (w *bucketWriter) makeRoom(n int) error {
	need := len(w.filling) + n
	if need <= cap(w.filling) {
		return nil
	}
	// The buffer grows in large steps, so that a slow upload takes little memory and a fast upload few copies.
	size := segmentSize / 64
	for size < need {
		size *= 8
	}
	if w.filling != nil && budget.Incoming.TryTake(w.owner, int64(size)) {
		budget.Incoming.Release(w.owner, int64(cap(w.filling)))
		w.filling = append(make([]byte, 0, size), w.filling...)
		return nil
	}
	// Save first. Writers that waited for memory while holding some could deadlock.
	w.save()
	w.slots <- struct{}{}
	if err := budget.Incoming.Take(w.held, w.owner, int64(size)); err != nil {
		<-w.slots
		return err
	}
	w.filling = make([]byte, 0, size)
	w.timer = time.AfterFunc(saveAfter, w.saveNow)
	return nil
}

func (w *bucketWriter) saveNow() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.save()
}

// save starts to save the segment that is filling.
func (w *bucketWriter) save() {
	if len(w.filling) == 0 {
		return
	}
	w.timer.Stop()
	data := w.filling
	offset := w.size - int64(len(w.filling))
	earlier := w.saved
	saved := make(chan struct{})
	w.filling, w.saved = nil, saved
	parts := w.split(data, offset)
	held := int64(cap(data))
	go func() {
		err := w.putAll(parts)
		budget.Incoming.Release(w.owner, held)
		<-earlier
		err = cmp.Or(context.Cause(w.held), err)
		for i := 0; i < len(parts) && err == nil; i++ {
			err = w.record(parts[i].Segment, parts[i].stored)
		}
		if err != nil {
			w.abort(err)
		}
		close(saved)
		<-w.slots
	}()
}

// unsaved is a segment that is about to be put and recorded.
type unsaved struct {
	store.Segment
	data []byte
	// stored is how many bytes it adds to the bucket. It is 0 if an earlier segment has put the same object.
	stored int64
}

// split returns the segments for data, which is usually one. If data is all zeros, it is cut into a few standard
// lengths, and all segments of zeros with one length name the same object. A reader needs to know nothing of that.
func (w *bucketWriter) split(data []byte, offset int64) (parts []unsaved) {
	// An evicted writer may still put an object, so each holder has names of its own.
	add := func(name string, length int, isNew bool) {
		part := unsaved{data: data[:length]}
		part.Name = name + "-" + w.taken.Holder
		part.Offset = offset
		part.Length = int64(length)
		if isNew {
			part.stored = part.Length
		}
		parts = append(parts, part)
		data = data[length:]
		offset += part.Length
	}
	if allZeros(data) {
		for length := segmentSize; length >= segmentSize/64; length /= 2 {
			if len(data) >= length {
				add(fmt.Sprint("zeros-", length), length, !w.zeros[length])
				w.zeros[length] = true
			}
		}
	}
	if len(data) > 0 {
		add(fmt.Sprintf("%013d", offset), len(data), true)
	}
	return parts
}

func allZeros(data []byte) bool {
	for block := range slices.Chunk(data, blockSize) {
		if !bytes.Equal(block, zeroBlock[:len(block)]) {
			return false
		}
	}
	return true
}

// putAll sums the segments and puts their objects. It then lets go of their bytes.
func (w *bucketWriter) putAll(parts []unsaved) error {
	for i := range parts {
		part := &parts[i]
		part.CRC32C = checksum(part.Offset, part.data)
		if part.stored > 0 {
			if err := w.bucket.objects.put(w.held, w.taken.Folder+"/"+part.Name, part.data); err != nil {
				return err
			}
		}
		part.data = nil
	}
	return nil
}

func (w *bucketWriter) record(segment store.Segment, stored int64) error {
	flowed := false
	err := w.change(func(record *store.Blob) {
		flowed = record.Flowed
		charged := max(record.Charged, segment.End())
		if w.begin.Output {
			charged = min(charged, record.Charged+stored)
		}
		record.Appended = &segment
		record.Size = segment.End()
		record.Charged = charged
		record.Flowed = true
	})
	if err == nil && !flowed && w.begin.OnFlow != nil {
		w.begin.OnFlow()
	}
	return err
}

func (w *bucketWriter) Flush() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.save()
	<-w.saved
	return context.Cause(w.held)
}

func (w *bucketWriter) End() {
	_ = w.Flush() // A caller that needs the result has called Flush itself.
	w.lose(blob.ErrStale)
	// If this change fails, the lease runs out by itself.
	_ = w.change(func(record *store.Blob) {
		record.Holder = ""
		record.HeldUntil = w.bucket.db.Now()
	})
	w.cancel(nil)
}
