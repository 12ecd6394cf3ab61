package process

import (
	"context"
	"sync"

	"example.com/sluice/copywork"
)

// Process is a command in a table.
type Process struct {
	// Output holds the command back until [Buffer.AllowDropping] is called. An exec, whose output is spooled, leaves it
	// empty.
	Output *Buffer

	table *Table
	work  copywork.Work
	// connected is closed when command is set.
	connected chan struct{}
	command   Command
	stdin     stdin
	readers   readers
	// removed is closed by Remove.
	removed chan struct{}

	mu sync.Mutex
	// signaled has the clients whose signal has been sent.
	signaled recent[struct{}]
	// size is a terminal size that is yet to be applied, and resizing says that a goroutine will do so.
	size     *copywork.TerminalSize
	resizing bool
}

// Connect gives the process its command. It must be called at most once, and before the process takes input.
func (p *Process) Connect(command Command) {
	p.command = command
	close(p.connected)
}

// Remove ends the process's attachments, and frees its output.
func (p *Process) Remove() {
	p.table.mu.Lock()
	delete(p.table.byWork, p.work.ID)
	p.table.mu.Unlock()
	p.Output.close()
	close(p.removed)
}

func (p *Process) checkListed() error {
	_, err := p.table.find(p.work.ID)
	return err
}

// borrowChunk returns nil if the sandbox, or the host, has no memory to spare.
func (p *Process) borrowChunk() (release func()) {
	release, _ = p.table.memory.TryAcquire(p.work.Incarnation)
	return release
}

// resize applies the latest size in the background. An engine refuses a size only if the command has ended.
func (p *Process) resize(size copywork.TerminalSize) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.size = &size
	if p.resizing {
		return
	}
	p.resizing = true
	go func() {
		for size := p.takeSize(); size != nil; size = p.takeSize() {
			select {
			case <-p.connected:
				_ = p.command.Resize(context.Background(), *size)
			default:
			}
		}
	}()
}

func (p *Process) takeSize() *copywork.TerminalSize {
	p.mu.Lock()
	defer p.mu.Unlock()
	size := p.size
	p.size = nil
	p.resizing = size != nil
	return size
}
