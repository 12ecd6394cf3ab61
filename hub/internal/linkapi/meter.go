package linkapi

import (
	"context"
	"errors"
	"time"

	"example.com/sluice/internal/link/grpcx"
	"example.com/sluice/internal/link/linkpb"
)

// The cost of each thing that a peer does, in time. [account.charge] slows a peer whose costs add up faster than time
// passes. A busy agent stays well below that rate.
const (
	frameCost   = 20 * time.Microsecond
	messageCost = 100 * time.Microsecond
	callCost    = 200 * time.Microsecond
	failureCost = 5 * time.Millisecond
	// controlStreamCost is high because the start and the end of a control stream are written to the store.
	controlStreamCost = 50 * time.Millisecond

	// bulkSize is the size from which a message or a frame of data is free.
	bulkSize = 8 << 10
)

// What an unauthenticated connection may send in its whole life.
const (
	maxUnauthenticatedCalls = 16
	maxUnauthenticatedBytes = 64 << 10
)

var errUnauthenticatedLimit = errors.New("an unauthenticated peer has sent more than it takes to enroll")

// connMeter charges the traffic of one connection to an account. It implements [grpcx.Meter].
type connMeter struct {
	account *account
	onClose func()
	onLimit func(error) // called after onClose, if a limit of the account closed the connection
	closed  chan struct{}

	// Only the connection's reading goroutine uses these.
	totalCalls int
	totalBytes int
	readCost   time.Duration // of the frames in the current read
}

func newConnMeter(account *account, onClose func(), onLimit func(error)) *connMeter {
	return &connMeter{account: account, onClose: onClose, onLimit: onLimit, closed: make(chan struct{})}
}

// accountOf returns the account that a call is charged to.
func accountOf(ctx context.Context) *account { return grpcx.MeterOf(ctx).(*connMeter).account }

func (m *connMeter) FrameRead(frame grpcx.Frame) {
	switch {
	case frame.OpensCall:
		m.totalCalls++
		m.readCost += callCost
	case frame.DataSize < bulkSize:
		m.readCost += frameCost
	}
}

func (m *connMeter) BytesRead(n int) error {
	if n > 0 {
		m.account.lastContact.SetNow()
	}
	cost := m.readCost
	m.readCost = 0
	m.totalBytes += n
	sentTooMuch := m.totalBytes > maxUnauthenticatedBytes || m.totalCalls > maxUnauthenticatedCalls
	if m.account.unauthenticated && sentTooMuch {
		return errUnauthenticatedLimit
	}
	if cost > 0 {
		m.throttle(cost)
	}
	return nil
}

func (m *connMeter) AddUsage(calls, bytes int) {
	if calls != 0 {
		m.account.openCalls.Add(int64(calls))
	}
	m.account.bufferedBytes.Add(int64(bytes))
}

func (m *connMeter) CheckUsage() error { return m.account.checkUsage() }

func (m *connMeter) MessageReceived(size int) {
	if size < bulkSize {
		m.throttle(messageCost)
	}
}

// FirstReplySent counts an output as being written, because the hub's first reply to a Write grants the hold.
func (m *connMeter) FirstReplySent(method string) {
	if method == linkpb.LinkService_Write_FullMethodName {
		m.account.openWrites.Add(1)
	}
}

func (m *connMeter) CallEnded(method string, replied bool, err error) {
	if replied && method == linkpb.LinkService_Write_FullMethodName {
		m.account.openWrites.Add(-1)
	}
	if err != nil {
		m.throttle(failureCost)
	}
}

func (m *connMeter) Closed(overLimit error) {
	close(m.closed)
	m.account.release()
	m.onClose()
	if overLimit != nil {
		m.onLimit(overLimit)
	}
}

// throttle charges cost to the account, and waits as long as the account says or until the connection closes.
func (m *connMeter) throttle(cost time.Duration) {
	delay := m.account.charge(cost)
	if delay <= 0 {
		return
	}
	timer := time.NewTimer(delay)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-m.closed:
	}
}
