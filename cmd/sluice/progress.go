package main

import (
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/term"
)

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

// progress is one line on stderr with a bar, bytes, rate and time left. It appears
// with the first bytes.
type progress struct {
	began, drawn time.Time
	done         int64
	width        int // of the line that is showing
}

func (p *progress) update(done, total int64) {
	const redrawAfter = 100 * time.Millisecond
	now := time.Now()
	if p.began.IsZero() || done < p.done { // the copy began, or began again
		p.began = now
	}
	p.done = done
	if now.Sub(p.drawn) < redrawAfter {
		return
	}
	columns, _, err := term.GetSize(int(os.Stderr.Fd()))
	if err != nil || columns == 0 {
		columns = 80
	}
	line := progressLine(done, total, max(now.Sub(p.began), redrawAfter), columns-1)
	fmt.Fprintf(os.Stderr, "\r%-*s", min(p.width, columns-1), line)
	p.drawn = now
	p.width = len(line)
}

// progressLine returns a line no longer than width, because a line that wraps cannot be redrawn. On a narrow terminal
// it leaves out the bar.
func progressLine(done, total int64, elapsed time.Duration, width int) string {
	const textWidth, minBar, maxBar = 60, 10, 40
	rate := max(float64(done)/elapsed.Seconds(), 1)
	line := fmt.Sprintf("%s  %s/s", size(done), size(int64(rate)))
	if total >= done && total > 0 {
		share := float64(done) / float64(total)
		left := time.Duration(min(float64(total-done)/rate, 1e6)) * time.Second
		line = fmt.Sprintf("%3.0f%%  %s of %s  %s/s  %s left", 100*share, size(done), size(total), size(int64(rate)), left)
		if bar := min(width-textWidth, maxBar); bar >= minBar {
			line = fmt.Sprintf("[%-*s] %s", bar, strings.Repeat("=", int(share*float64(bar))), line)
		}
	}
	return line[:min(len(line), width)]
}

func (p *progress) clear() {
	if p.width > 0 {
		fmt.Fprintf(os.Stderr, "\r%*s\r", p.width, "")
	}
}
