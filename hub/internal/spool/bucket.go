package spool

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/hub/internal/wake"
	"example.com/sluice/hub/internal/work"
	"example.com/sluice/internal/blob"
)

// Bucket is the spool that replicas share. A generation of a blob is a folder of objects, which are called its
// segments. An object becomes part of the blob only when the store records it, and the store records it only for the
// writer that has the hold. All decisions are therefore made in the store, and none in the bucket.
type Bucket struct {
	db      *store.Store
	objects *objects
	limits  Limits
	changes wake.Signals
	tidy    func() // asks for dropped blobs to be deleted
	// holdChecks has a value for each writer that is asking the store about its hold. Every writer does so at each
	// poll, and a thousand stalled ones would otherwise take all of the store's connections.
	holdChecks chan struct{}
	// handOver is how long a writer's new connection waits for its previous connection to save its bytes.
	handOver time.Duration

	pingMu   sync.Mutex
	lastPing time.Time
	pingErr  error
}

const maxHoldChecks = 2

// OpenBucket returns the spool in a hub's own folder of a bucket, after checking that the folder can be written. If db
// belongs to a replica, OpenBucket also registers the periodic tasks that delete unused objects.
func OpenBucket(ctx context.Context, db *store.Store, at Location, folder string, limits Limits) (*Bucket, error) {
	o, err := connect(at, folder)
	if err != nil {
		return nil, err
	}
	probe := rand.Text()
	if err = o.put(ctx, probe+"/probe", []byte("sluice")); err == nil {
		err = o.removeFolder(ctx, probe)
	}
	if err != nil {
		return nil, copywork.Errorf(copywork.HubUnreachable, "cannot use %s: %v", at.URL, err).
			WithRemedy("Check spool and s3_endpoint in hub.toml. " +
				"The bucket must exist, and the credentials must allow to put, get, list and delete in it.")
	}
	b := &Bucket{
		db:         db,
		objects:    o,
		limits:     limits,
		tidy:       func() {},
		holdChecks: make(chan struct{}, maxHoldChecks),
		handOver:   defaultHandOver,
	}
	if peers := db.Peers(); peers != nil {
		peers.Subscribe(store.BlobChanged, b.changes.Signal)
		peers.Every("wake the spool's readers", store.Poll, func(context.Context) error {
			b.changes.SignalAll()
			return nil
		})
		peers.Every("use the bucket", store.Beat, o.takeFailure)
		b.tidy = peers.Every("delete dropped blobs", store.Lease, b.deleteDropped)
		peers.Every("sweep the spool", sweepEvery, b.Sweep)
	}
	return b, nil
}

// Recover has nothing to do, because the store has all of a bucket's state.
func (*Bucket) Recover(context.Context, *store.Store) error { return nil }

// Add has nothing to do, because a blob's record is made by its first writer.
func (*Bucket) Add(work.Work) {}

// Ping asks the server at most once a second, because the hub's health check needs no credentials.
func (b *Bucket) Ping(ctx context.Context) error {
	b.pingMu.Lock()
	defer b.pingMu.Unlock()
	if time.Since(b.lastPing) > time.Second {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 3*time.Second)
		defer cancel()
		for _, err := range b.objects.list(ctx, "ping/") {
			b.pingErr = err
		}
		b.lastPing = time.Now()
	}
	return b.pingErr
}

// Reconcile implements [Spool].
func (b *Bucket) Reconcile(w work.Work) error {
	b.changed(w.ID)
	if !w.Spooled() {
		b.tidy()
	}
	return nil
}

func (b *Bucket) changed(id string) {
	b.changes.Signal(id)
	b.db.Peers().Publish(store.BlobChanged, id)
}

func (b *Bucket) load(ctx context.Context, id string) (store.Blob, error) {
	record, err := b.db.Blob(ctx, id)
	return record, b.explain(err)
}

func (b *Bucket) change(ctx context.Context, id string, edit func(*store.Blob) error) (store.Blob, error) {
	record, err := b.db.ChangeBlob(ctx, id, b.limits.Quota, edit)
	if err == nil {
		b.changed(id)
	}
	return record, b.explain(err)
}

func (b *Bucket) explain(err error) error {
	if over, ok := errors.AsType[store.OverQuota](err); ok {
		return b.limits.overQuota(over.Owner, over.OwnQuota)
	}
	if errors.Is(err, store.ErrNotFound) {
		return ErrGone
	}
	return err
}

func statusOf(record store.Blob) Status {
	if record.Folder == "" {
		return Status{}
	}
	return Status{record.Head, record.Head.Hold.Generation(), record.Size}
}

// Status implements [Spool].
func (b *Bucket) Status(ctx context.Context, id string) (Status, error) {
	record, err := b.load(ctx, id)
	return statusOf(record), err
}

// Flowing implements [Spool].
func (b *Bucket) Flowing(ctx context.Context, id string) bool {
	record, _ := b.load(ctx, id) // After a failure, the next poll asks again.
	return record.Flowed
}

// Freeze implements [Spool]. Every segment is durable from the start.
func (b *Bucket) Freeze(ctx context.Context, id string, seal blob.Seal, _ bool) (Head, error) {
	record, err := b.change(ctx, id, func(record *store.Blob) error {
		record.Frozen = true
		record.Holder = ""
		record.Charged = min(record.Charged, record.Size)
		return statusOf(*record).matches(seal)
	})
	return record.Head, err
}

const (
	sweepEvery = time.Minute
	// sweepTimeout ends a sweep that hangs. The next sweep deletes what is left.
	sweepTimeout = 5 * time.Minute
)

// deleteDropped deletes the objects of blobs that their works no longer have.
func (b *Bucket) deleteDropped(ctx context.Context) error {
	const batch = 16
	ctx, cancel := context.WithTimeout(ctx, sweepTimeout)
	defer cancel()
	for {
		folders, err := b.db.DropBlobs(ctx, batch)
		if err != nil {
			return err
		}
		if err := b.removeFolders(ctx, folders); err != nil || len(folders) < batch {
			return err
		}
	}
}

// Sweep deletes the folders that belong to no blob: replaced generations, and what a crash or an outage left behind.
// It needs no grace period, because a folder is in the store before its first object is in the bucket, and a folder
// that has left the store never comes back.
func (b *Bucket) Sweep(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, sweepTimeout)
	defer cancel()
	for page, err := range b.objects.list(ctx, "") {
		var folders []string
		for _, name := range page {
			if folder, isFolder := strings.CutSuffix(name, "/"); isFolder && folder != "" {
				folders = append(folders, folder)
			}
		}
		if err == nil {
			folders, err = b.db.UnusedFolders(ctx, folders)
		}
		if err == nil {
			err = b.removeFolders(ctx, folders)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (b *Bucket) removeFolders(ctx context.Context, folders []string) error {
	const atOnce = 16
	var group errgroup.Group
	group.SetLimit(atOnce)
	for _, folder := range folders {
		group.Go(func() error { return b.objects.removeFolder(ctx, folder) })
	}
	return group.Wait()
}
