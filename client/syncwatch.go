package client

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/backoff"
	"example.com/sluice/internal/localwatch"
	"example.com/sluice/internal/tree/dirsync"
)

// WatchSyncIn is [Client.SyncIn], repeated whenever something changes below src. Each round compares only the paths
// that have changed. After an overflow of events or a failure, it compares everything.
//
// It calls report after the first round, and after each later one that has changed or skipped something, has failed, or
// is the first to succeed after a failure. A failure that report is given, such as an outage, is one that will be
// retried. WatchSyncIn returns when ctx ends, a round fails for good, or report returns an error, which is returned as
// it is. It takes neither DryRun, an ID nor Detach.
func (c *Client) WatchSyncIn(
	ctx context.Context,
	src string,
	dst Remote,
	opts Options,
	report func(copywork.Receipt, error) error,
) error {
	s, err := c.newSyncer("WatchSyncIn", copywork.KindSyncIn, src, dst, opts)
	if err != nil {
		return err
	}
	if s.localDir, err = realPath(src); err != nil {
		return localError("watch", src, err)
	}
	w := &syncWatch{syncer: s, changes: newChangeSet()}
	if w.local, err = localwatch.New(s.localDir, w.noteChange); err != nil {
		return err
	}
	defer w.local.Close()
	s.observer = w.local
	w.changes.add(wholeTree)
	return w.repeatRounds(ctx, report)
}

// WatchSyncOut is [Client.WatchSyncIn] from a guest's directory to a local one.
func (c *Client) WatchSyncOut(
	ctx context.Context,
	src Remote,
	dst string,
	opts Options,
	report func(copywork.Receipt, error) error,
) error {
	s, err := c.newSyncer("WatchSyncOut", copywork.KindSyncOut, dst, src, opts)
	if err != nil {
		return err
	}
	s.rules.Matched = dirsync.Matched{}
	w := &syncWatch{syncer: s, changes: newChangeSet()}
	watching, stop := context.WithCancelCause(ctx)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer stop(nil)
	watcher.Go(func() { stop(w.watchGuest(watching)) })
	err = w.repeatRounds(watching, report)
	if watching.Err() != nil && ctx.Err() == nil {
		return context.Cause(watching)
	}
	return err
}

// syncWatch is a sync that goes on.
type syncWatch struct {
	*syncer
	changes *changeSet
	// local watches the source of a sync in.
	local *localwatch.Watcher

	// basis identifies the destination that was last compared whole. It is empty if that had yet to be made.
	basis string
	// indexWork is the id of the latest index. A round that has no other work has changed nothing.
	indexWork string
	// cannotFocus says that the hub or the agent is too old to list only some paths.
	cannotFocus bool
}

// newRetryDelays spaces out the attempts of a watched sync that keeps failing.
func newRetryDelays() backoff.Backoff {
	return backoff.Backoff{Min: 100 * time.Millisecond, Max: 5 * time.Second}
}

// mayPass reports whether a watched sync goes on after err. Until it has begun, a hub or a provider that cannot be
// reached is more likely a mistake than an outage.
func mayPass(err error, begun bool) bool {
	switch code := copywork.AsError(err).Code; code {
	case copywork.HubUnreachable, copywork.ProviderOffline, copywork.NotRunning:
		return begun
	case copywork.Conflict, copywork.Partial, copywork.OutcomeUnknown:
		return true
	default:
		return code.Retryable()
	}
}

// noteChange takes an event. replaced says that the entry has come or gone, and was not only written to or touched.
func (w *syncWatch) noteChange(rel string, replaced bool) {
	switch dir, name := path.Split(rel); {
	case name == ".gitignore" && w.opts.GitIgnore:
		rel = dir // New rules can bring anything in their directory into the sync.
	case replaced && rel != wholeTree:
		rel += "/"
	}
	w.changes.add(rel)
}

// watchGuest notes the changes in the source of a sync out, until ctx ends or the watch fails for good.
func (w *syncWatch) watchGuest(ctx context.Context) error {
	// The agent does not report a directory that the patterns leave out, although it may hold something that they
	// select. So the watch gets only the patterns that leave out whole trees: the excludes after the last exception.
	exclude := w.opts.Exclude
	for i, pattern := range w.opts.Exclude {
		if strings.HasPrefix(strings.TrimSpace(pattern), "!") {
			exclude = w.opts.Exclude[i+1:]
		}
	}
	opts := WatchOptions{Filter: Filter{Exclude: exclude, GitIgnore: w.opts.GitIgnore}, FollowLinks: w.opts.FollowLinks}
	begun := false
	delays := newRetryDelays()
	for {
		err := w.Watch(ctx, w.remote, opts, func(event copywork.Event) error {
			begun = true
			delays = newRetryDelays()
			// The events "ready" and "overflow" have the path of the whole tree.
			w.noteChange(event.Path, event.Type != copywork.EventModified)
			return nil
		})
		if !begun || !mayPass(err, begun) {
			return err
		}
		w.changes.add(wholeTree) // That round meets the outage too, and reports it.
		if err := delays.Wait(ctx); err != nil {
			return err
		}
	}
}

func (w *syncWatch) repeatRounds(ctx context.Context, report func(copywork.Receipt, error) error) error {
	begun := false
	inSync := false
	delays := newRetryDelays()
	for {
		paths, err := w.changes.next(ctx)
		if err != nil {
			return typed(ctx, err)
		}
		r, err := w.round(ctx, paths)
		if ctx.Err() != nil {
			return typed(ctx, context.Cause(ctx))
		}
		if err != nil && !mayPass(err, begun) {
			return err
		}
		if err != nil || !inSync || r.ID != w.indexWork || r.SkippedTotal > 0 {
			if err := report(r, err); err != nil {
				return err
			}
		}
		inSync = err == nil
		if inSync {
			begun = true
			delays = newRetryDelays()
			// The patterns were no mistake, though they need not match among the paths of a later round.
			w.rules.Selection.AllowEmpty = true
		} else if err := delays.Wait(ctx); err != nil {
			return typed(ctx, err)
		}
		if !inSync || w.basis == "" {
			w.changes.add(wholeTree)
		}
	}
}

// round syncs the paths that a changeSet has given.
func (w *syncWatch) round(ctx context.Context, paths []string) (copywork.Receipt, error) {
	if w.local != nil {
		w.local.Forget(wholeSubtrees(paths))
	}
	return w.run(ctx, func(ctx context.Context, local localTarget) (indexes, error) {
		x, enough, err := w.indexChanges(ctx, local, paths)
		if err == nil && !enough {
			if x, err = w.indexAll(ctx, local); err == nil {
				w.basis = x.dst.Basis()
			}
		}
		w.indexWork = x.receipt.ID
		return x, err
	})
}

// wholeSubtrees returns those of a changeSet's paths that stand for everything below them, without their slashes.
func wholeSubtrees(paths []string) (tops []string) {
	for _, rel := range paths {
		if top, found := strings.CutSuffix(rel, "/"); found || rel == wholeTree {
			tops = append(tops, top)
		}
	}
	return tops
}

// indexChanges lists only paths, and reports whether comparing those is enough.
func (w *syncWatch) indexChanges(
	ctx context.Context,
	local localTarget,
	paths []string,
) (x indexes, enough bool, err error) {
	const maxTries = 2
	if w.cannotFocus || slices.Contains(paths, wholeTree) {
		return x, false, nil
	}
	for range maxTries {
		focus := dirsync.Focus(paths)
		x, err = w.indexOnly(ctx, local, focus)
		if errors.Is(err, copywork.Unsupported) {
			w.cannotFocus = true
			return x, false, nil
		}
		// Another destination, as in a sandbox that was made anew, lacks what earlier rounds have sent.
		if err != nil || x.dst.Basis() != w.basis {
			return x, false, err
		}
		unmatched := dirsync.Unmatched(focus, x.src, x.dst)
		if len(unmatched) == 0 {
			return x, true, nil
		}
		paths = append(paths, unmatched...)
	}
	return x, false, nil
}
