package runner

import "sync/atomic"

const (
	// replayChunks covers the bytes that the link's flow control allows to be in flight.
	replayChunks = 8
	// Only so many reads, and so many commands, may keep replayChunks at once. To bound the agent's memory, any further
	// ones keep shortReplayChunks, and so are more likely to lose their place when a connection is cut.
	maxFullReadReplays    = 16
	maxFullCommandReplays = 32
	shortReplayChunks     = 3
)

// replayQuota counts the outputs that have a full window.
type replayQuota struct{ full atomic.Int32 }

// window returns how many chunks an output may keep for sending again, until it calls release.
func (q *replayQuota) window(maxFull int32) (chunks int, release func()) {
	if q.full.Add(1) > maxFull {
		q.full.Add(-1)
		return shortReplayChunks, func() {}
	}
	return replayChunks, func() { q.full.Add(-1) }
}
