package broker

import (
	"cmp"
	"context"
	"errors"
	"time"

	"go.uber.org/zap"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/auth"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/hub/internal/work"
	"example.com/sluice/internal/config"
	"example.com/sluice/internal/op"
	"example.com/sluice/internal/wire"
)

// This file makes, finds, places and removes bundles. Package work explains what a bundle is.

// dropRetry is how often the sweeper looks at a removed bundle that open works still place. The end of the last such
// work drops the bundle at once, so the sweeper is needed only after a crash.
const dropRetry = time.Minute

// draftBundle checks what a submission says about bundles, and marks w if it makes one.
func draftBundle(w *work.Work, s Submission, limits Limits) error {
	refuse := func(format string, args ...any) error {
		return copywork.Errorf(copywork.InvalidRequest, format, args...)
	}
	hubOnly := w.Op().Paths == op.HubOnly
	if s.Bundle == nil && !hubOnly {
		return nil
	}
	asked := cmp.Or(s.Bundle, &wire.BundleRequest{})
	ttl := time.Duration(asked.TTL)
	switch {
	case !w.Op().MakesBundle:
		return refuse("work of the kind %q cannot make a bundle", w.Request.Kind)
	case hubOnly && (s.Sandbox != "" || !s.Request.Path.IsRoot()):
		return refuse("work of the kind %q takes neither a sandbox nor a path", w.Request.Kind)
	case s.Request.Shape.Format == copywork.FormatTar && !s.Request.Placement.Name.IsZero():
		return refuse("a bundle of a tar holds a directory's contents, and takes no request.placement.name")
	case s.Keep != 0:
		return refuse("a bundle takes a ttl, not keep")
	case ttl > limits.MaxBundleTTL:
		const message = "a bundle's ttl is limited to %s (max_bundle_ttl)"
		return copywork.Errorf(copywork.LimitExceeded, message, config.FormatDuration(limits.MaxBundleTTL)).
			WithRemedy("Ask for less, or raise max_bundle_ttl under [limits] in hub.toml.")
	}
	if asked.Name != "" {
		if err := copywork.CheckLabel("bundle name", asked.Name); err != nil {
			return err
		}
	}
	w.Bundle = &work.Bundle{Name: asked.Name, Temporary: asked.Temporary}
	w.Keep = cmp.Or(ttl, limits.BundleTTL)
	if asked.Temporary {
		w.Keep = cmp.Or(ttl, min(limits.Keep, limits.BundleTTL))
	}
	return nil
}

// addOnHub stores the upload of a bundle. If its bytes came with the request, the work is stored as done.
func (b *Broker) addOnHub(ctx context.Context, w work.Work, key store.IdempotencyKey) (string, error) {
	work.AssignHub(&w, w.Created.Add(b.Limits().WorkTimeout))
	if w.Blob != nil {
		work.FinishOnHub(&w, w.Created)
	}
	stored, err := b.add(ctx, w, key, func(store.Load) error { return nil })
	if err != nil {
		return "", err
	}
	if stored.ID == w.ID && !w.Open() {
		b.Monitor.WorkEnded(stored)
	}
	return stored.ID, nil
}

// errNoBundle is also the error for another key's bundle, so that it tells a caller nothing about other keys.
func errNoBundle(reference string) error {
	return copywork.Errorf(copywork.NotFound, "this key has no bundle %s", reference).
		WithRemedy("`sluice bundle ls` lists its bundles. This one may have expired or been removed.")
}

// findBundle returns the work that made a bundle, which may have expired or been removed since. The reference is an id,
// or the name of one of the key's own bundles. An admin of the whole fleet can use any id.
func (b *Broker) findBundle(ctx context.Context, key auth.Key, reference string) (work.Work, error) {
	if err := copywork.CheckLabel("bundle id or name", reference); err != nil {
		return work.Work{}, err
	}
	w, err := b.Store.Work(ctx, reference)
	hidden := err == nil && (w.Bundle == nil || w.Key != key.ID && !key.IsFleetAdmin())
	if hidden || errors.Is(err, store.ErrNotFound) {
		w, err = b.Store.BundleNamed(ctx, key.ID, reference)
	}
	switch {
	case errors.Is(err, store.ErrNotFound):
		return work.Work{}, errNoBundle(reference)
	case err != nil:
		return work.Work{}, err
	case w.Open():
		return work.Work{}, copywork.Errorf(copywork.Conflict, "the bundle %s is still being made", reference).
			WithRemedy("Wait for it with `sluice work wait " + w.ID + "`, or end it with `sluice work cancel`.")
	case !w.MadeBundle():
		return work.Work{}, errNoBundle(reference)
	}
	return w, nil
}

// checkAvailable refuses a bundle that has expired or been removed.
func (b *Broker) checkAvailable(w work.Work) error {
	switch expires := w.BundleExpires(); {
	case !b.Now().Before(expires):
		return copywork.Errorf(copywork.Expired, "the bundle %s expired at %s", w.ID, expires.UTC().Format(time.RFC3339)).
			WithRemedy("Create it again. --ttl sets how long a bundle is kept.")
	case !w.HasBundle():
		return errRemoved(w.ID)
	}
	return nil
}

func errRemoved(bundle string) error {
	return copywork.Errorf(copywork.NotFound, "the bundle %s has been removed", bundle).WithRemedy("Create it again.")
}

// Bundle returns the work of a bundle that the key may use.
func (b *Broker) Bundle(ctx context.Context, key auth.Key, reference string) (work.Work, error) {
	w, err := b.findBundle(ctx, key, reference)
	if err != nil {
		return w, err
	}
	return w, b.checkAvailable(w)
}

// Bundles returns up to limit of the bundles that the key sees, newest first.
func (b *Broker) Bundles(ctx context.Context, key auth.Key, before string, limit int) ([]wire.Bundle, error) {
	owner := key.ID
	if key.IsFleetAdmin() {
		owner = ""
	}
	var bundles []wire.Bundle
	for len(bundles) < limit {
		page, err := b.Store.BundlesBefore(ctx, owner, before, min(pageSize, limit-len(bundles)))
		if err != nil || len(page) == 0 {
			return bundles, err
		}
		for _, w := range page {
			if b.checkAvailable(w) == nil {
				bundles = append(bundles, w.DescribeBundle())
			}
			before = w.ID
		}
	}
	return bundles, nil
}

// UseBundle makes a bundle the input of a submission, and completes the request with the bundle's shape and name.
// It accepts a bundle that is gone, because the submission may repeat one that has already placed it.
func (b *Broker) UseBundle(ctx context.Context, key auth.Key, s *Submission, reference string) error {
	switch {
	case !op.Of(s.Request.Kind).PlacesBundle:
		return copywork.Errorf(copywork.InvalidRequest, "work of the kind %q cannot place a bundle", s.Request.Kind)
	case s.Inline != nil || s.Request.Shape != copywork.Shape{}:
		return copywork.Errorf(copywork.InvalidRequest, "a copy of a bundle takes neither bytes nor a shape")
	}
	source, err := b.findBundle(ctx, key, reference)
	if errors.Is(err, copywork.NotFound) {
		source, err = b.bundleOfFirstTry(ctx, key, s.Idempotency, reference)
	}
	if err != nil {
		return err
	}
	s.source = &source
	s.Request.Shape = source.Bundle.Shape
	if s.Request.Placement.Name.IsZero() {
		s.Request.Placement.Name = source.BundleFilename()
	}
	return nil
}

// bundleOfFirstTry returns the bundle that was placed under an idempotency key, if it had this name at the time.
func (b *Broker) bundleOfFirstTry(ctx context.Context, key auth.Key, idempotency, name string) (work.Work, error) {
	first, err := b.firstTry(ctx, key, idempotency)
	if err != nil || first.Input == nil {
		return work.Work{}, cmp.Or(err, errNoBundle(name))
	}
	source, err := b.findBundle(ctx, key, first.Input.Bundle)
	if err == nil && source.Bundle.Name != name {
		return work.Work{}, errNoBundle(name)
	}
	return source, err
}

// enqueuePlacement is enqueue for a work that places the bundle of source.
func (b *Broker) enqueuePlacement(ctx context.Context, w, source work.Work, key store.IdempotencyKey) (string, error) {
	if err := b.checkAvailable(source); err != nil {
		return "", err
	}
	work.Place(&w, source)
	id, err := b.enqueue(ctx, w, key)
	if errors.Is(err, store.ErrBundleGone) {
		return "", errRemoved(source.ID)
	}
	return id, err
}

// tidyBundle frees what a change of a work has made unnecessary: the blob of a removed bundle that nothing places any
// more, and a temporary bundle that has served its purpose. If that fails, the sweeper does it later.
func (b *Broker) tidyBundle(ctx context.Context, before, after work.Work) {
	ctx = context.WithoutCancel(ctx)
	var err error
	switch {
	case after.AwaitsDrop():
		err = b.dropIfUnused(ctx, after.ID)
	case after.Input != nil && before.Open() && !after.Open():
		err = b.placementEnded(ctx, after)
	}
	if err != nil {
		b.Log.Warn("cannot free a bundle yet", zap.String("bundle", after.BlobID()), zap.Error(err))
	}
}

func (b *Broker) placementEnded(ctx context.Context, placement work.Work) error {
	source, err := b.Store.Work(ctx, placement.Input.Bundle)
	switch {
	case err != nil:
		return err
	case source.AwaitsDrop():
		return b.dropIfUnused(ctx, source.ID)
	case source.Bundle.Temporary && !placement.WorthRetrying():
		return b.Release(ctx, source.ID)
	}
	return nil
}

// dropIfUnused frees the blob of a removed bundle, unless an open work places it. No new work can place a removed
// bundle, so the answer cannot become false again.
func (b *Broker) dropIfUnused(ctx context.Context, id string) error {
	inUse, err := b.Store.BundleInUse(ctx, id)
	if err != nil || inUse {
		return err
	}
	_, err = b.change(ctx, id, func(w *work.Work, _ time.Time) error { return work.DropBundle(w) })
	return err
}
