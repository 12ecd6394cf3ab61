// Package history answers questions about the past from the audit records in the store.
package history

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/audit"
	"example.com/sluice/hub/internal/auth"
	"example.com/sluice/hub/internal/batch"
	"example.com/sluice/hub/internal/cluster"
	"example.com/sluice/hub/internal/monitor"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/internal/backoff"
	"example.com/sluice/internal/wire"
)

// History is safe for concurrent use.
type History struct {
	Store   *store.Store
	Cluster cluster.Cluster
	Keys    *auth.Keys
	Monitor *monitor.Monitor
}

// Records returns a page of the audit records that key sees and filter chooses, newest first. cursor is "" for the first
// page. The next cursor is the id of a record on the page, since any other id would reveal a hidden record's time.
func (h *History) Records(
	ctx context.Context, key auth.Key, filter wire.AuditFilter, cursor string, limit int,
) (wire.Page[json.RawMessage], error) {
	page := wire.Page[json.RawMessage]{Items: []json.RawMessage{}}
	q, view, err := h.prepare(ctx, key, filter, cursor)
	if err != nil {
		return page, err
	}
	// A first batch of the page's size is enough, unless some records are hidden.
	const largeBatch = 1000
	for size, more := limit, true; more; size = largeBatch {
		var rows []store.AuditRow
		if rows, more, err = h.Store.AuditBefore(ctx, q, cursor, size); err != nil {
			return page, err
		}
		for i, row := range rows {
			cursor = row.ID
			if view.Sees(row.Key, row.Sandbox, row.Provider) {
				page.Items = append(page.Items, row.JSON)
			}
			if len(page.Items) == limit && (more || i < len(rows)-1) {
				page.Next = cursor
				return page, nil
			}
		}
	}
	return page, nil
}

// Usage adds up the works in the audit records that key sees and filter chooses. It returns up to limit sums in order of
// their names, after the given cursor.
func (h *History) Usage(
	ctx context.Context, key auth.Key, by wire.UsageGroup, filter wire.AuditFilter, cursor string, limit int,
) ([]wire.Usage, error) {
	if !slices.Contains([]wire.UsageGroup{wire.ByKey, wire.BySandbox, wire.ByProvider}, by) {
		return nil, copywork.Errorf(copywork.InvalidRequest, "usage is by key, sandbox or provider, not %.100q", by)
	}
	q, view, err := h.prepare(ctx, key, filter, cursor)
	if err != nil {
		return nil, err
	}
	sums := map[string]*wire.Usage{}
	err = h.Store.EachUsage(ctx, q, func(row store.UsageRow) {
		group := groupOf(row, by)
		if UsageCursor(group) <= cursor || !view.Sees(row.Key, row.Sandbox, row.Provider) {
			return
		}
		if sums[group.Name()] == nil {
			sums[group.Name()] = &group
		}
		add(sums[group.Name()], row.Usage)
	})
	if err != nil {
		return nil, err
	}
	var usage []wire.Usage
	names := slices.Sorted(maps.Keys(sums))
	for _, name := range names[:min(len(names), limit)] {
		sum := *sums[name]
		if by == wire.ByKey {
			if sum.KeyName, err = h.Keys.NameOf(ctx, sum.Key); err != nil {
				return nil, err
			}
		}
		usage = append(usage, sum)
	}
	return usage, nil
}

// UsageCursor returns the cursor of the sums after u. It is not empty even if u has no name.
func UsageCursor(u wire.Usage) string { return "." + u.Name() }

func groupOf(row store.UsageRow, by wire.UsageGroup) wire.Usage {
	switch {
	case by == wire.ByKey:
		return wire.Usage{Key: row.Key}
	case by == wire.BySandbox && row.Sandbox != "":
		return wire.Usage{Sandbox: row.Sandbox + "@" + row.Provider}
	}
	return wire.Usage{Provider: row.Provider}
}

func add(sum *wire.Usage, more audit.Usage) {
	sum.Calls += more.Calls
	sum.Failures += more.Failures
	sum.BytesIn += more.BytesIn
	sum.BytesOut += more.BytesOut
	sum.Bytes = sum.BytesIn + sum.BytesOut
}

func checkFilter(filter wire.AuditFilter) error {
	if !filter.Until.IsZero() && !filter.Since.Before(filter.Until) {
		return copywork.Errorf(copywork.InvalidRequest, "since must come before until")
	}
	if filter.Event == "" {
		return nil
	}
	return audit.CheckEventName(filter.Event)
}

// prepare translates a filter. Before a first page, it also lets the latest records reach the store.
func (h *History) prepare(
	ctx context.Context, key auth.Key, filter wire.AuditFilter, cursor string,
) (store.AuditQuery, auth.View, error) {
	if err := cmp.Or(checkFilter(filter), h.Keys.CheckFilter(ctx, filter.Key)); err != nil {
		return store.AuditQuery{}, auth.View{}, err
	}
	view, err := h.Keys.View(ctx, key, filter.Sandbox)
	q := store.AuditQuery{
		Owners: view.Owners,
		Key:    filter.Key,
		Event:  filter.Event,
		Since:  filter.Since,
		Until:  filter.Until,
	}
	q.SandboxGlob, _, _ = strings.Cut(filter.Sandbox, "@")
	if err == nil && filter.Path != "" {
		q.Path = new(copywork.Path)
		*q.Path, err = copywork.ParsePath(filter.Path)
	}
	if err != nil || cursor != "" {
		return q, view, err
	}
	_ = h.Monitor.StoreRecords(ctx) // A store that takes no writes can still list what it has.
	// Another replica stores its records after a delay, and needs some time for the commit.
	return q, view, backoff.Sleep(ctx, min(h.Cluster.ReceiptLag(), 3*batch.Delay))
}
