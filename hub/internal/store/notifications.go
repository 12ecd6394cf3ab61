package store

import (
	"context"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// Topic is a kind of news. News only makes things prompt: it can be lost, so whatever it
// says is also in a table, which its hearers poll.
type Topic string

// The topics, each with its subject.
const (
	WorkChanged     Topic = "work"     // its id
	BlobChanged     Topic = "blob"     // its work's id
	Poked           Topic = "poke"     // a provider, and the ids of works of which it has news
	LinkChanged     Topic = "link"     // a Link, in JSON
	Asked           Topic = "asked"    // the replica that has a question to take
	Answered        Topic = "answered" // the question's id
	Revoked         Topic = "revoked"  // none: a key or a provider has been
	ProviderRemoved Topic = "removed"  // its name
)

const (
	channel = "sluice"
	// maxPayload is PostgreSQL's limit: a payload must be shorter.
	maxPayload = 8000
)

// Publish passes news to the other replicas, soon, unless it is lost. Call it after the
// commit that it is about. It never waits, and p may be nil.
func (p *Peers) Publish(topic Topic, subject string) {
	if p == nil {
		return
	}
	select {
	case p.outbox <- string(topic) + " " + subject:
	default:
	}
}

// Subscribe has news of the other replicas passed to hear, which must not wait.
func (p *Peers) Subscribe(topic Topic, hear func(subject string)) {
	p.hearers[topic] = append(p.hearers[topic], hear)
}

// send notifies outside of the transactions that made the news. A commit that notifies
// holds one lock for the whole server, and would hold it through its fsync.
func (p *Peers) send(ctx context.Context) {
	for {
		select {
		case line := <-p.outbox:
			lines := []string{line}
			for range len(p.outbox) {
				lines = append(lines, <-p.outbox)
			}
			_ = p.store.query(ctx, into(new(int)), `SELECT count(pg_notify(?, payload)) FROM unnest(?::text[]) payload`, channel, pack(p.ID, lines)) // the poll makes up for it
		case <-ctx.Done():
			if len(p.outbox) == 0 {
				return
			}
		}
	}
}

// pack puts lines into as few payloads as hold them, each under the sender's name.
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

// listen hears news on a connection of its own, until that fails or is retired.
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
		// Repeating it does nothing, but shows whether a silent connection is alive.
		step, cancel := context.WithTimeout(current, patience)
		_, err = conn.Exec(step, `LISTEN `+channel)
		cancel()
		if err == nil {
			err = p.hearAwhile(current, conn)
		}
	}
	if retired(conn) {
		return nil // the next call connects to the new primary
	}
	return p.engine.explain(err)
}

func (p *Peers) hearAwhile(ctx context.Context, conn *pgx.Conn) error {
	awhile, cancel := context.WithTimeout(ctx, Lease)
	defer cancel()
	for {
		n, err := conn.WaitForNotification(awhile)
		if pgconn.Timeout(err) {
			return ctx.Err()
		} else if err != nil {
			return err
		}
		if sender, lines, _ := strings.Cut(n.Payload, "\n"); sender != p.ID {
			for line := range strings.SplitSeq(lines, "\n") {
				topic, subject, _ := strings.Cut(line, " ")
				for _, hear := range p.hearers[Topic(topic)] {
					hear(subject)
				}
			}
		}
	}
}
