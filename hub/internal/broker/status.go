package broker

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/work"
	"example.com/sluice/internal/link"
)

// This file finds out how far open works have come, and what they wait for. Nothing of that is stored: the hub asks the
// spool and the agents when somebody wants to know.

// statusTimeout is how long an agent has to say how its works stand.
const statusTimeout = 2 * time.Second

// Describe returns the receipts of works, with their keys, and with the status of those that are open.
func (b *Broker) Describe(ctx context.Context, works ...work.Work) []copywork.Receipt {
	receipts := make([]copywork.Receipt, len(works))
	hosts := b.askHosts(ctx, works)
	for i, w := range works {
		receipts[i] = w.CurrentReceipt()
		w.Attribute(&receipts[i])
		if !w.Open() {
			continue
		}
		host := hosts[w.Provider]
		receipts[i].Progress = b.progressOf(ctx, w, host)
		receipts[i].WaitingFor = waitOf(w, host, receipts[i].Progress)
	}
	return receipts
}

// hostView is what one provider has said about its works.
type hostView struct {
	// unreachable says that the provider is offline, or has not answered in time.
	unreachable bool
	// statuses is nil unless the agent has answered. An older agent is not asked.
	statuses map[string]link.WorkStatus
}

// askHosts asks all providers that have some of the open works, at once.
func (b *Broker) askHosts(ctx context.Context, works []work.Work) map[string]hostView {
	ids := map[string][]string{}
	for _, w := range works {
		if w.Open() && w.Seq != work.NoAgent && len(ids[w.Provider]) < link.MaxWorkStatuses {
			ids[w.Provider] = append(ids[w.Provider], w.ID)
		}
	}
	if len(ids) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	hosts := make(map[string]hostView, len(ids))
	var mu sync.Mutex
	var asking sync.WaitGroup
	for provider, ids := range ids {
		asking.Go(func() {
			view := b.askHost(ctx, provider, ids)
			mu.Lock()
			defer mu.Unlock()
			hosts[provider] = view
		})
	}
	asking.Wait()
	return hosts
}

func (b *Broker) askHost(ctx context.Context, provider string, ids []string) hostView {
	online := b.Fleet.Presence(provider).Link
	if online == nil || !online.DescribesWork {
		return hostView{unreachable: online == nil}
	}
	statuses, err := online.Statuses(ctx, ids)
	if err != nil {
		return hostView{unreachable: true}
	}
	return hostView{statuses: statuses}
}

func (b *Broker) progressOf(ctx context.Context, w work.Work, host hostView) *copywork.Progress {
	if read, isLive := b.live.findOpen(w.ID); isLive {
		return read.counts.progress()
	}
	progress := &copywork.Progress{}
	if !w.Op().HasInput() && !w.Op().HasOutput() || w.Op().Attachable {
		return progress
	}
	var onHub *int64
	if w.Blob != nil {
		onHub = new(w.Blob.Size)
		progress.TotalBytes = w.Blob.Size
	} else if status, err := b.Spool.Status(ctx, w.ID); err == nil {
		onHub = new(status.Size)
		progress.TotalBytes = cmp.Or(status.Length, rawLength(w.Request.Shape))
	}
	if w.Op().HasOutput() {
		progress.HostBytes = onHub
		progress.ClientBytes = b.callers.sent(w.ID)
		return progress
	}
	if w.Input == nil { // The bytes of a bundle do not come from the caller.
		progress.ClientBytes = onHub
	}
	if status, known := host.statuses[w.ID]; known {
		progress.HostBytes = new(status.Received)
	}
	return progress
}

// waitOf returns nil if a work is going on, or if nobody has observed why it is not.
func waitOf(w work.Work, host hostView, progress *copywork.Progress) *copywork.Wait {
	status, hostHasIt := host.statuses[w.ID]
	hostHasAll := progress.HostBytes == nil || progress.ClientBytes == nil || *progress.HostBytes >= *progress.ClientBytes
	switch {
	case w.Ticket.Issued && w.Phase() == work.Unclaimed:
		return &copywork.Wait{Reason: copywork.WaitCaller}
	case host.unreachable:
		return &copywork.Wait{Reason: copywork.WaitLink}
	case hostHasIt && status.WaitingFor.Reason != "":
		return &status.WaitingFor
	case w.AwaitsInput() && hostHasAll:
		return &copywork.Wait{Reason: copywork.WaitCaller}
	}
	return nil
}

// NoteSent records that a caller has been sent a work's output up to offset.
func (b *Broker) NoteSent(id string, offset int64) { b.callers.noteSent(id, offset) }

// liveCounts has the bytes of a live read, for other goroutines to see.
type liveCounts struct{ received, passedOn, total atomic.Int64 }

func (c *liveCounts) progress() *copywork.Progress {
	return &copywork.Progress{
		ClientBytes: new(c.passedOn.Load()),
		HostBytes:   new(c.received.Load()),
		TotalBytes:  c.total.Load(),
	}
}
