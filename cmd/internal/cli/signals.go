package cli

import (
	"context"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"

	"example.com/sluice/copywork"
)

var interruptHandler atomic.Pointer[func()]

// DivertInterrupt makes the next SIGINT call handle, in a goroutine, instead of ending the command's context.
func DivertInterrupt(handle func()) { interruptHandler.Store(&handle) }

var survivesHangup atomic.Bool

// SurviveHangup keeps SIGHUP from ending the command's context.
func SurviveHangup() { survivesHangup.Store(true) }

func untilSignal() context.Context {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	go func() {
		for received := range signals {
			if received == syscall.SIGHUP && survivesHangup.Load() {
				continue
			}
			handle := interruptHandler.Swap(nil)
			if received != os.Interrupt || handle == nil {
				break
			}
			go (*handle)()
		}
		signal.Ignore(syscall.SIGHUP) // a terminal that closes sends it twice
		signal.Stop(signals)
		cancel(copywork.Errorf(copywork.Canceled, "interrupted"))
	}()
	return ctx
}
