package agent

import (
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestLookupsAreBoundedAndThoseThatHangStopCounting(t *testing.T) {
	for sandboxes, want := range map[int]int32{1: maxSandboxLookups, 100: maxLookups} {
		synctest.Test(t, func(t *testing.T) {
			l := newLookups()
			var begun atomic.Int32
			for i := range 100 {
				go func() {
					_ = l.do(t.Context(), fmt.Sprint(i%sandboxes), func() error {
						begun.Add(1)
						<-t.Context().Done()
						return nil
					})
				}()
			}
			synctest.Wait()
			atOnce := begun.Load()
			time.Sleep(slowLookup)
			synctest.Wait()
			if atOnce != want || begun.Load() != 2*want {
				t.Errorf("in %d sandboxes, %d began at once, and then %d", sandboxes, atOnce, begun.Load())
			}
		})
	}
}
