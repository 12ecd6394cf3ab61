package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"time"

	"example.com/sluice/internal/capability"
)

// Link says which replica a provider is connected to.
type Link struct {
	Provider string `json:"provider"`
	// Replica is "" if the provider is offline.
	Replica string `json:"replica"`
	ID      string `json:"id"`
	Hello   Hello  `json:"hello"`
	// Version grows with each change. It is 0 for a provider that never linked.
	Version int64 `json:"version"`
}

// Hello is what an agent says about itself when it connects, together with the addresses of its connection.
type Hello struct {
	Version string `json:"version"`
	Queue   string `json:"queue"`
	Room    int    `json:"room"`
	Address string `json:"address"`
	// RelayAddress is where other replicas reach the link port of the replica that has this link.
	RelayAddress string `json:"relay_address,omitempty"`
	// SealingKey is the public key for the environments of commands.
	SealingKey []byte `json:"sealing_key,omitempty"`
	// Supports lists the operations and options that may be offered to the agent.
	Supports capability.Set `json:"supports,omitzero"`
	// ReportsNames says that the agent can report the names of its sandboxes.
	ReportsNames bool `json:"reports_names,omitempty"`
	// DescribesWork says that the agent can tell how its works stand.
	DescribesWork bool `json:"describes_work,omitempty"`
}

const linkColumns = ` provider, replica, id, hello, version `

func (p *Peers) links(ctx context.Context, query string, args ...any) (links []Link, err error) {
	err = p.store.query(ctx, func(rows *sql.Rows) error {
		var l Link
		var hello sql.RawBytes
		if err := rows.Scan(&l.Provider, &l.Replica, &l.ID, &hello, &l.Version); err != nil {
			return err
		}
		err := json.Unmarshal(hello, &l.Hello)
		links = append(links, l)
		return err
	}, query, args...)
	if err != nil {
		return nil, err
	}
	return links, nil
}

// Link returns where a provider is linked, or ErrNotFound if it never was.
func (p *Peers) Link(ctx context.Context, provider string) (Link, error) {
	return first(p.links(ctx, `SELECT`+linkColumns+`FROM links WHERE provider = ?`, provider))
}

// LinksSince returns at least the links whose change was committed after a time.
func (p *Peers) LinksSince(ctx context.Context, t time.Time) ([]Link, error) {
	// A row has the time at which its transaction began, which may be well before its commit.
	return p.links(ctx, `SELECT`+linkColumns+`FROM links WHERE changed > ?`, t.Add(-2*queryTimeout))
}

// Attach links a provider to this replica. It returns ErrNotFound if the provider's link has changed since l.Version.
func (p *Peers) Attach(ctx context.Context, l Link) (Link, error) {
	hello, err := json.Marshal(l.Hello)
	if err != nil {
		return l, err
	}
	return p.announce(first(p.links(ctx, `INSERT INTO links (provider, replica, id, hello) VALUES (?, ?, ?, ?)
		ON CONFLICT (provider) DO UPDATE
		SET replica = excluded.replica, id = excluded.id, hello = excluded.hello, version = DEFAULT, changed = DEFAULT
		WHERE links.version = ? RETURNING`+linkColumns, l.Provider, p.ID, l.ID, string(hello), l.Version)))
}

// Detach takes a provider offline. It returns ErrNotFound if another link has replaced the link with this id.
func (p *Peers) Detach(ctx context.Context, provider, id string) (Link, error) {
	return p.announce(first(p.links(ctx, `UPDATE links SET replica = '', version = DEFAULT, changed = DEFAULT
		WHERE provider = ? AND id = ? RETURNING`+linkColumns, provider, id)))
}

func (p *Peers) announce(l Link, err error) (Link, error) {
	if err == nil {
		subject, _ := json.Marshal(l) // a Link holds only strings and numbers
		p.Publish(LinkChanged, string(subject))
	}
	return l, err
}

// Questions and answers go through a table, since a page of sandboxes is more than a
// notification holds.

// Ask leaves a question for a replica. It is dropped after a minute.
func Ask[Q any](ctx context.Context, p *Peers, replica, id string, question Q) error {
	err := p.store.transact(ctx, func(ctx context.Context, tx transaction) error {
		return put(ctx, tx, question, `INSERT INTO questions (record, id, replica) VALUES (?, ?, ?)`, id, replica)
	})
	p.Publish(Asked, replica)
	return err
}

// TakeQuestions returns the new questions for this replica.
func TakeQuestions[Q any](ctx context.Context, p *Peers) ([]Q, error) {
	return all[Q](ctx, p.store, `UPDATE questions SET replica = '' WHERE replica = ? RETURNING record`, p.ID)
}

// Answer leaves the answer to a question.
func Answer[A any](ctx context.Context, p *Peers, id string, answer A) error {
	err := p.store.transact(ctx, func(ctx context.Context, tx transaction) error {
		return put(ctx, tx, answer, `UPDATE questions SET answer = ? WHERE id = ?`, id)
	})
	p.Publish(Answered, id)
	return err
}

// TakeAnswer returns the answer to a question, or ErrNotFound if there is none yet.
func TakeAnswer[A any](ctx context.Context, p *Peers, id string) (A, error) {
	return one[A](ctx, p.store, `DELETE FROM questions WHERE id = ? AND answer IS NOT NULL RETURNING answer`, id)
}
