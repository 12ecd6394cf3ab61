package codec

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math"
	"syscall"

	"github.com/dustin/go-humanize"
	"github.com/klauspost/compress/zstd"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/tree"
)

// ownWindow is the zstd window that every stream may have. Sluice's own streams need half of it.
const ownWindow = 1 << 20

// windowBudget pays for the larger windows that tars from other programs have. It is separate from tree.MemoryBudget
// because a stream cannot do without its window, and must not compete for it with mere optimisations.
var windowBudget = tree.NewBudget(windowMemory)

const windowMemory = 6 * maxZstdWindow

// windowMeter passes a zstd stream on, and borrows memory for each frame's window before the decoder allocates it.
// It follows the framing of RFC 8878, section 3.1. What it cannot parse is left for the decoder to refuse.
type windowMeter struct {
	r      *bufio.Reader
	memory tree.Loan
	// left is the number of bytes before the next header. inFrame says that this is a block's, and not a frame's.
	left        int64
	inFrame     bool
	hasChecksum bool
}

func (m *windowMeter) Read(p []byte) (int, error) {
	if m.left == 0 {
		if err := m.peekHeader(); err != nil {
			return 0, err
		}
	}
	n, err := m.r.Read(p[:min(int64(len(p)), m.left)])
	m.left -= int64(n)
	return n, err
}

func (m *windowMeter) peekHeader() error {
	m.left = math.MaxInt64
	head, err := m.r.Peek(zstd.HeaderMaxSize)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if m.inFrame {
		m.measureBlock(head)
		return nil
	}
	var frame zstd.Header
	if frame.Decode(head) != nil {
		return nil //nolint:nilerr // the decoder says what is wrong
	}
	m.left = int64(frame.HeaderSize) + int64(frame.SkippableSize)
	m.inFrame = !frame.Skippable
	m.hasChecksum = frame.HasCheckSum
	if frame.SingleSegment {
		return m.borrow(frame.FrameContentSize)
	}
	return m.borrow(frame.WindowSize)
}

func (m *windowMeter) measureBlock(head []byte) {
	const headerSize, checksumSize, typeRLE = 3, 4, 1
	if len(head) < headerSize {
		return
	}
	header := int64(head[0]) | int64(head[1])<<8 | int64(head[2])<<16
	isLast := header&1 == 1
	blockType := header >> 1 & 3
	size := header >> 3
	if blockType == typeRLE {
		size = 1
	}
	m.left = headerSize + size
	m.inFrame = !isLast
	if isLast && m.hasChecksum {
		m.left += checksumSize
	}
}

func (m *windowMeter) borrow(window uint64) error {
	if window <= ownWindow || window > maxZstdWindow { // the decoder refuses the latter
		return nil
	}
	more := int(window) - m.memory.Amount()
	if more <= 0 || m.memory.Grow(more) {
		return nil
	}
	shortage := copywork.AsError(syscall.ENOMEM) // so the copy is tried again
	shortage.Message = fmt.Sprintf(
		"the zstd stream needs a window of %s, and other copies hold the %s that windows may take",
		humanize.IBytes(window),
		humanize.IBytes(windowMemory),
	)
	return shortage.WithRemedy("Try again, or compress it at a lower level.")
}

// meteredZstd is a decoder that gives its window's memory back when it is closed.
type meteredZstd struct {
	io.ReadCloser
	meter *windowMeter
}

func (z meteredZstd) Close() error {
	defer z.meter.memory.Close()
	return z.ReadCloser.Close()
}
