package store

import (
	"context"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// Topic is a kind of notification between replicas. A notification can be lost, so it only shortens a wait: the same
// fact is also in a table, which the subscribers poll.
type Topic string

// The comment beside each topic says what the subject of its notifications is.
const (
	WorkChanged     Topic = "work"     // the work's id
	BlobChanged     Topic = "blob"     // the id of the blob's work
	Poked           Topic = "poke"     // a provider's name, and the ids of its works that have changed
	LinkChanged     Topic = "link"     // a Link, in JSON
	Asked           Topic = "asked"    // the replica that has a question to take
	Answered        Topic = "answered" // the question's id
	Revoked         Topic = "revoked"  // empty; some key or provider has been revoked, or a key rotated
	ProviderRemoved Topic = "removed"  // the provider's name
	PoolChanged     Topic = "pool"     // empty; some provider has joined or left a pool
)

const (
	channel = "sluice"
	// maxPayload is PostgreSQL's limit: a payload must be shorter.
	maxPayload = 8000
)

// Publish queues a notification for the other replicas. Call it after the commit that it is about. It never blocks:
// it drops the notification if the queue is full. p may be nil.
func (p *Peers) Publish(topic Topic, subject string) {
	if p == nil {
		return
	}
	select {
	case p.outbox <- string(topic) + " " + subject:
	default:
	}
}

// Subscribe makes Run call handle for each notification that another replica publishes. handle must not block.
func (p *Peers) Subscribe(topic Topic, handle func(subject string)) {
	p.subscribers[topic] = append(p.subscribers[topic], handle)
}

// send delivers the queued notifications, outside the transactions that caused them. In PostgreSQL, a commit that
// notifies takes one lock for the whole server, and would hold that lock through its fsync.
func (p *Peers) send(ctx context.Context) {
	for {
		select {
		case line := <-p.outbox:
			lines := []string{line}
			for range len(p.outbox) {
				lines = append(lines, <-p.outbox)
			}
			// If this fails, the subscribers find the changes when they next poll.
			_ = p.store.query(ctx, into(new(int)), `SELECT count(pg_notify(?, payload)) FROM unnest(?::text[]) payload`, channel,
				pack(p.ID, lines))
		case <-ctx.Done():
			if len(p.outbox) == 0 {
				return
			}
		}
	}
}

// pack puts lines into as few payloads as possible. The first line of each payload is the sender's id.
func pack(sender string, lines []string) (payloads []string) {
	var payload strings.Builder
	for _, line := range lines {
		if len(sender)+1+len(line) >= maxPayload {
			continue
		}
		if payload.Len()+1+len(line) >= maxPayload {
			payloads = append(payloads, payload.String())
			payload.Reset()
		}
		if payload.Len() == 0 {
			payload.WriteString(sender)
		}
		payload.WriteString("\n" + line)
	}
	return append(payloads, payload.String())
}

// listen receives notifications on a connection of its own, until the connection fails or is retired.
func (p *Peers) listen(ctx context.Context) error {
	conn, err := p.engine.connect(ctx)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	current, stop := context.WithCancel(ctx)
	defer stop()
	defer context.AfterFunc(serverEpochOf(conn), stop)()
	for err == nil {
		// Repeating LISTEN changes nothing, but shows whether a silent connection is still alive.
		step, cancel := context.WithTimeout(current, queryTimeout)
		_, err = conn.Exec(step, `LISTEN `+channel)
		cancel()
		if err == nil {
			err = p.receiveForOneLease(current, conn)
		}
	}
	if retired(conn) {
		return nil // the next call connects to the new primary
	}
	return p.engine.explain(err)
}

// receiveForOneLease passes notifications to their subscribers, and returns nil after the length of a lease.
func (p *Peers) receiveForOneLease(ctx context.Context, conn *pgx.Conn) error {
	period, cancel := context.WithTimeout(ctx, Lease)
	defer cancel()
	for {
		notification, err := conn.WaitForNotification(period)
		if pgconn.Timeout(err) {
			return ctx.Err()
		}
		if err != nil {
			return err
		}
		sender, lines, _ := strings.Cut(notification.Payload, "\n")
		if sender == p.ID {
			continue
		}
		for line := range strings.SplitSeq(lines, "\n") {
			topic, subject, _ := strings.Cut(line, " ")
			for _, handle := range p.subscribers[Topic(topic)] {
				handle(subject)
			}
		}
	}
}
