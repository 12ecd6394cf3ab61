package agent

import (
	"cmp"
	"time"

	"example.com/sluice/agent/internal/runner"
	"example.com/sluice/internal/config"
)

// LiveLimits is the [live] table of agent.toml. The comment on each field gives its default.
type LiveLimits struct {
	// MaxStreams bounds the follows, watches, searches and long reads: 256. One sandbox gets a quarter.
	MaxStreams int `toml:"max_streams"`
	// MaxScanBytes bounds the bytes that one read searches for line ends: 1 GiB.
	MaxScanBytes Size `toml:"max_scan_bytes"`
	// MaxWatches bounds the directories that are watched in one sandbox: 8,192.
	MaxWatches int `toml:"max_watches"`

	SearchTimeout      Duration `toml:"search_timeout"`        // 30 seconds
	MaxSearchMatches   int      `toml:"max_search_matches"`    // 100,000
	MaxSearchLineBytes Size     `toml:"max_search_line_bytes"` // 1 MiB, and at most that
	MaxSearchBytes     Size     `toml:"max_search_bytes"`      // 4 GiB
}

// maxSearchLineBytes keeps a line of a search's result within what the hub takes.
const maxSearchLineBytes = 1 << 20

func (l LiveLimits) withDefaults() (LiveLimits, error) {
	if min(l.MaxStreams, l.MaxWatches, l.MaxSearchMatches) < 0 || l.SearchTimeout < 0 ||
		min(l.MaxScanBytes, l.MaxSearchLineBytes, l.MaxSearchBytes) < 0 {
		return l, config.Invalid("live", "a limit cannot be negative")
	}
	if l.MaxSearchLineBytes > maxSearchLineBytes {
		return l, config.Invalid("live.max_search_line_bytes", "it cannot be more than 1MiB")
	}
	l.MaxStreams = cmp.Or(l.MaxStreams, 256)
	l.MaxScanBytes = cmp.Or(l.MaxScanBytes, 1<<30)
	l.MaxWatches = cmp.Or(l.MaxWatches, 8192)
	l.SearchTimeout = cmp.Or(l.SearchTimeout, Duration(30*time.Second))
	l.MaxSearchMatches = cmp.Or(l.MaxSearchMatches, 100_000)
	l.MaxSearchLineBytes = cmp.Or(l.MaxSearchLineBytes, maxSearchLineBytes)
	l.MaxSearchBytes = cmp.Or(l.MaxSearchBytes, 4<<30)
	return l, nil
}

func (l LiveLimits) forRunner() runner.LiveLimits {
	return runner.LiveLimits{
		MaxScanBytes:       int64(l.MaxScanBytes),
		MaxWatches:         l.MaxWatches,
		SearchTimeout:      time.Duration(l.SearchTimeout),
		MaxSearchMatches:   l.MaxSearchMatches,
		MaxSearchLineBytes: int(l.MaxSearchLineBytes),
		MaxSearchBytes:     int64(l.MaxSearchBytes),
	}
}
