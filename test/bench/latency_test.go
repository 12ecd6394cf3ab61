package bench

import (
	"fmt"
	"testing"
	"time"

	"example.com/sluice/test/internal/proxy"
)

// farLine is each of the two hops in these benchmarks.
var farLine = proxy.Line{RoundTrip: 50 * time.Millisecond, BytesPerSecond: 200e6 / 8}

func BenchmarkFarLargeFile(b *testing.B) {
	bothWays(b, func(b *testing.B, w way) {
		s := newSlowFixture(b, farLine)
		r := course{fixture: s, way: w, source: s.randomFile(b, w.from(), largeSize), runs: 1}.race(b,
			once(s.sluice("cp", w)))[0]
		figure(
			b,
			fmt.Sprintf("Far: 512 MiB %s", w),
			100*largeSize/r.median()/float64(farLine.BytesPerSecond),
			"% of the line",
			r.cpu(),
			atLeast(90),
		)
	})
}

const farTreeWork = "Far: Go's source tree"

func BenchmarkFarTree(b *testing.B) {
	bothWays(b, func(b *testing.B, w way) {
		s, p := newSlowFixture(b, farLine), startPeers(b, w, &farLine)
		course{
			fixture: s,
			way:     w,
			source:  s.goTree(b, w.from()),
			runs:    3,
		}.against(
			b,
			farTreeWork,
			s.sluice("cp", w),
			rival{p.rsync(relayed, "-z"), 1},
		)
	})
}

func BenchmarkFarSmallCall(b *testing.B) {
	bothWays(b, func(b *testing.B, w way) {
		s := newSlowFixture(b, farLine)
		c := course{fixture: s, way: w, source: s.randomFile(b, w.from(), smallSize), runs: 7}
		for _, r := range c.race(b, s.goCall(w), s.httpCall(w)) {
			figure(
				b,
				fmt.Sprintf("Far: 4 KiB %s, %s", w, r.name),
				r.median()/farLine.RoundTrip.Seconds(),
				"round trips",
				cpu{},
				atMost(3),
			)
		}
	})
}
