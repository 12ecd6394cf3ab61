// Package signals converts between the names and the numbers of Linux's signals.
package signals

import (
	"cmp"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"example.com/sluice/copywork"
)

// highest is the number of the last real-time signal.
const highest = 64

// Parse reads a signal as kill(1) does: "TERM" or "SIGTERM" in any case, or a number. Real-time signals must be given
// as numbers, because their names depend on the guest's C library.
func Parse(text string) (syscall.Signal, error) {
	name := "SIG" + strings.TrimPrefix(strings.ToUpper(strings.TrimSpace(text)), "SIG")
	if signal := unix.SignalNum(name); signal != 0 {
		return signal, nil
	}
	if number, err := strconv.Atoi(strings.TrimSpace(text)); err == nil && number >= 1 && number <= highest {
		return syscall.Signal(number), nil
	}
	return 0, copywork.Errorf(copywork.InvalidRequest, "%.40q is not a signal", text).
		WithRemedy("Give a name such as TERM or SIGHUP, or a number from 1 to " + strconv.Itoa(highest) + ".")
}

// Name returns a name such as "SIGTERM", or "signal 40" for a signal that has none.
func Name(signal syscall.Signal) string {
	return cmp.Or(unix.SignalName(signal), "signal "+strconv.Itoa(int(signal)))
}
