// Package work defines the hub's record of a work, the phases that a work passes through, and the transitions
// between them. A transition is a pure function of the record and its arguments. The broker decides when to apply
// one, and the store applies it in a transaction. docs/architecture.md draws the state machine.
package work

import (
	"strings"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/blob"
	"example.com/sluice/internal/op"
	"example.com/sluice/internal/secret"
)

// Work is all that the hub knows about one work. The store keeps its JSON.
type Work struct {
	copywork.Work
	// Key is the id of the API key that submitted the work.
	Key      string    `json:"key"`
	Provider string    `json:"provider"`
	Created  time.Time `json:"created"`
	// KeyName is the name of that key, and From is the address of its caller.
	KeyName string `json:"key_name,omitempty"`
	From    string `json:"from,omitempty"`
	// Subject is set if the key was given for an OIDC token. All keys of one subject share a quota.
	Subject string `json:"subject,omitempty"`
	// Quota, unless it is 0, takes the place of the hub's quota for the key.
	Quota int64 `json:"quota,omitempty"`
	// Wait is how long the work waits for a provider that is offline.
	Wait time.Duration `json:"wait"`
	// Keep is how long the output, or the bundle, stays after the work has ended.
	Keep time.Duration `json:"keep,omitempty"`
	// Detached work goes on without its caller, so its blob is synced to disk.
	Detached bool `json:"detached,omitempty"`

	// Bundle is set if the work's blob is kept as a bundle. Input is set if the work places one.
	Bundle *Bundle `json:"bundle,omitempty"`
	Input  *Input  `json:"input,omitempty"`

	// Target is the work whose command a live call acts on, and Signal is the name of the signal that it sends.
	Target string `json:"target,omitempty"`
	Signal string `json:"signal,omitempty"`

	// Seq is the work's place in the order in which its provider is offered work. It is 0 until the work is enqueued.
	Seq int64 `json:"seq,omitempty"`
	// Accepted says that the work is in its agent's queue.
	Accepted bool `json:"accepted,omitempty"`
	// Cancel is the reason for which the agent has been asked to stop.
	Cancel *copywork.Error `json:"cancel,omitempty"`
	// SkipGrace says that a canceled command is to be killed at once, whatever grace it asked for.
	SkipGrace bool `json:"skip_grace,omitempty"`
	// Abandoned says that the work was canceled because its caller could not go on, and not at anyone's request.
	Abandoned bool `json:"abandoned,omitempty"`
	// Blob describes the work's input or output, from the moment that it is whole until it is dropped.
	Blob *blob.Sealed `json:"blob,omitempty"`
	// Receipt is final once Ended is set. Until then it holds only the entries that the sender skipped.
	Receipt copywork.Receipt `json:"receipt"`
	Ended   time.Time        `json:"ended,omitzero"`
	Ticket  Ticket           `json:"ticket"`
	// Due is when the sweeper next looks at the work.
	Due time.Time `json:"due"`

	// RecordSize is the size of the work's JSON when the store last read or wrote it.
	RecordSize int64 `json:"-"`
}

// These values of Seq are no place in the order.
const (
	// Enqueue makes the store put the work at the end of the order.
	Enqueue = -1
	// Live marks a live read. Its agent is never offered it, and the store gets its record only once it has ended.
	Live = -2
	// NoAgent marks a work that the hub carries out alone.
	NoAgent = -3
)

// Ticket gives access to a work's blob without an API key. Every work has a ticket with a random token,
// but only a ticket that was issued can be claimed.
type Ticket struct {
	Hash     secret.Hash   `json:"hash"`
	Issued   bool          `json:"issued,omitempty"`
	TTL      time.Duration `json:"ttl,omitempty"`
	Expires  time.Time     `json:"expires,omitzero"`
	Filename string        `json:"filename,omitempty"`
	Reusable bool          `json:"reusable,omitempty"`
	Claimed  bool          `json:"claimed,omitempty"`
	// Claim is the hash of the Sluice-Claim header, with which the bearer who claimed the ticket may come back.
	Claim secret.Hash `json:"claim,omitempty"`
}

// Op returns the work's row in the table of operations.
func (w Work) Op() *op.Operation { return op.Of(w.Request.Kind) }

// Spooled reports whether the work may have a blob in the spool.
func (w Work) Spooled() bool {
	if w.Input != nil {
		return false // The blob belongs to the bundle.
	}
	if w.Blob != nil {
		return !w.Blob.IsInline()
	}
	return w.Open() && w.Seq != Live && (w.Op().HasInput() || w.Op().HasOutput())
}

// BlobID returns the id under which the spool has the work's blob.
func (w Work) BlobID() string {
	if w.Input != nil {
		return w.Input.Bundle
	}
	return w.ID
}

// BlobIsDurable reports whether the work's blob must be on the hub's disk before anyone is told that it is whole.
func (w Work) BlobIsDurable() bool { return w.Detached || w.Bundle != nil }

// Account names who is charged for what a key does: the key itself, or else the OIDC subject that it was given to.
func Account(key, subject string) string {
	if subject != "" {
		return "the subject " + subject
	}
	return "the key " + key
}

// Account names who is charged for the work.
func (w Work) Account() string { return Account(w.Key, w.Subject) }

// BlobOwner names whose quota the work's blob counts against, and returns that quota unless it is the hub's. The owner
// is the blob's writer, or the key that owns a bundle.
func (w Work) BlobOwner() (owner string, quota int64) {
	if w.Op().HasInput() || w.Bundle != nil {
		return w.Account(), w.Quota
	}
	return "the provider " + w.Provider, 0
}

// CurrentReceipt returns the receipt that a caller is shown, whether or not the work has ended.
func (w Work) CurrentReceipt() copywork.Receipt {
	receipt := w.Receipt
	receipt.ID = w.ID
	receipt.Kind = w.Request.Kind
	receipt.Sandbox = w.Sandbox + "@" + w.Provider
	receipt.CreatedAt = w.Created
	if !w.Ticket.Issued { // The bearer of a ticket must not learn whose it is.
		w.Attribute(&receipt)
	}
	// Only a change can land somewhere other than the requested path. A client names its local files after the
	// path of a read, so that path is never taken from the provider.
	if receipt.Path == "" || !w.Op().Writes() {
		receipt.Path = w.Request.Path.String()
	}
	if w.Seq == NoAgent {
		receipt.Sandbox = ""
		receipt.Path = ""
	}
	if !w.Request.FollowLinks {
		receipt.Resolved = nil
	}
	if w.Detached && w.Request.Contents {
		receipt.Path += "/."
	}
	if w.Detached && w.Op().PlacedByFetch {
		receipt.Include = w.Request.Selection.Include
		receipt.Exclude = w.Request.Selection.Exclude
	}
	receipt.Command = w.describeCommand()
	switch w.Phase() {
	case Unclaimed, AwaitingInput, Offered:
		receipt.State = copywork.StatePending
	case Staged:
		receipt.State = copywork.StateStaged
	case Running:
		receipt.State = copywork.StateRunning
	case OutputKept, Finished:
		// The stored receipt has the final state.
	}
	return receipt
}

// Attribute says in a receipt whose work it is.
func (w Work) Attribute(receipt *copywork.Receipt) {
	receipt.Key = w.Key
	receipt.KeyName = w.KeyName
	receipt.RequestID = w.RequestID
}

// describeCommand returns nil unless the work runs a command.
func (w Work) describeCommand() *copywork.CommandInfo {
	c := w.Request.Command
	if c == nil {
		return nil
	}
	info := &copywork.CommandInfo{
		User:        c.User,
		Grace:       c.Grace,
		Interactive: c.Interactive,
		Terminal:    c.Terminal != nil,
		Background:  w.InBackground(),
	}
	room := 4 << 10
	for _, arg := range c.Args {
		info.ArgsCut = len(arg) >= room
		info.Args = append(info.Args, strings.ToValidUTF8(arg[:min(len(arg), room)], ""))
		if info.ArgsCut {
			break
		}
		room -= len(arg) + 1
	}
	return info
}
