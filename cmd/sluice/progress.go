package main

import (
	"cmp"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"example.com/sluice/copywork"
)

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

// bar is the progress bar on stderr.
var bar progress

// progress is one line with a bar, bytes, rate and time left. It appears with the first bytes. It is safe for concurrent
// use.
type progress struct {
	mu      sync.Mutex
	enabled bool
	// done and total count the bytes of file content that this process has sent or received.
	done, total int64
	// onHost, unless it is nil, is how much of that content has reached the host. It is shown in place of done.
	onHost       *int64
	began, drawn time.Time
	width        int // of the line that is showing
}

// start lets the bar show a copy whose bytes do not pass through this process.
func (p *progress) start() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.enabled = true
}

// isShowing also holds before the bar's first bytes.
func (p *progress) isShowing() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.enabled
}

func (p *progress) update(done, total int64) {
	const redrawAfter = 100 * time.Millisecond
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.began.IsZero() || done < p.done { // the copy began, or began again
		p.began = time.Now()
		p.onHost = nil
	}
	p.enabled = true
	p.done = done
	p.total = total
	if time.Since(p.drawn) >= redrawAfter {
		p.draw(*cmp.Or(p.onHost, &done), total)
	}
}

// updateHost takes the receipt of the open work. The hub takes an upload as fast as it comes, so only the hub can say how
// far a slower host has come.
func (p *progress) updateHost(r copywork.Receipt) {
	hops := r.Progress
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.enabled || hops.HostBytes == nil {
		return
	}
	host := *hops.HostBytes
	if hops.ClientBytes == nil && p.done == 0 { // The bytes do not pass through this process.
		p.began = cmp.Or(p.began, time.Now().Add(-shortInterval))
		p.draw(host, hops.TotalBytes)
		return
	}
	if !r.Kind.Uploads() || hops.ClientBytes == nil || *hops.ClientBytes == 0 || p.done == 0 {
		return
	}
	// The hub counts bytes as they travel, which may be compressed.
	share := min(float64(host)/float64(*hops.ClientBytes), 1)
	p.onHost = new(int64(share * float64(p.done)))
	p.draw(*p.onHost, p.total)
}

func (p *progress) draw(done, total int64) {
	const leastElapsed = 100 * time.Millisecond
	columns, _, err := term.GetSize(int(os.Stderr.Fd()))
	if err != nil || columns == 0 {
		columns = 80
	}
	line := progressLine(done, total, max(time.Since(p.began), leastElapsed), columns-1)
	fmt.Fprintf(os.Stderr, "\r%-*s", min(p.width, columns-1), line)
	p.drawn = time.Now()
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
		if cells := min(width-textWidth, maxBar); cells >= minBar {
			line = fmt.Sprintf("[%-*s] %s", cells, strings.Repeat("=", int(share*float64(cells))), line)
		}
	}
	return line[:min(len(line), width)]
}

// printAbove prints a line of its own on stderr. The bar comes back with its next update.
func (p *progress) printAbove(line string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.erase()
	end := "\n"
	if isTerminal(os.Stderr) {
		end = "\r\n" // The terminal may be in raw mode.
	}
	fmt.Fprint(os.Stderr, copywork.Printable(line)+end)
}

// clear removes the bar at the end of a copy.
func (p *progress) clear() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.erase()
	p.enabled = false
	p.done = 0
	p.onHost = nil
	p.began = time.Time{}
	p.drawn = time.Time{}
}

func (p *progress) erase() {
	if p.width > 0 {
		fmt.Fprintf(os.Stderr, "\r%*s\r", p.width, "")
	}
	p.width = 0
}
