// Package cluster holds what a hub must do in addition when it is one of several replicas. The broker, the fleet and
// the API keys call the [Cluster] interface, and never ask which kind of hub they are part of.
//
// Replicas apply the same transitions as a single hub, and the shared store decides between them. They only have to
// wake each other, to forward messages for agents that are linked elsewhere, and to learn of each other's callers and
// providers before they judge a deadline. All of that goes through PostgreSQL, by way of [store.Peers]. Only live
// calls and urgent queries go straight from one replica to another, by way of package relay.
//
// Start with this file, which has the interface. single.go implements it for a single hub, and the other files
// implement it for a replica.
package cluster

import (
	"context"
	"crypto/x509"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/relay"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/hub/internal/work"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/live"
	"example.com/sluice/internal/wire"
)

// Cluster is one hub's connection to the other replicas, of which there may be none.
// Call the four Register methods once each, before Start. The other methods are safe for concurrent use.
type Cluster interface {
	RegisterKeys(KeyHooks)
	RegisterFleet(FleetHooks)
	RegisterBroker(BrokerHooks)
	RegisterRelay(RelayConfig)
	// Start runs the background tasks, which call the hooks. They outlast ctx and run until stop is called,
	// because a replica needs them while it drains. Their failures are passed to onError.
	Start(ctx context.Context, onError func(error)) (stop func())

	// Publish tells the other replicas about a change that has been committed. It never blocks.
	Publish(topic store.Topic, subject string)

	// RefreshLink brings the fleet up to date on where a provider is linked, and returns the version of that record.
	RefreshLink(ctx context.Context, provider string) (version int64, err error)
	// AttachLink makes a new link its provider's. It reports false if the provider's link has changed meanwhile.
	AttachLink(ctx context.Context, attachment Attachment) (attached bool, err error)
	// DetachLink records that one of this hub's links has ended. If it reports false, it will try again later.
	DetachLink(ctx context.Context, provider, linkID string) (recorded bool)
	// ForgetLink calls forget. If that reports true, the cluster also drops what it knows of the provider's link.
	ForgetLink(provider string, forget func(provider string) bool)

	// IsReplica reports whether the verified chains of a client's certificate prove it to be another replica.
	IsReplica(chains [][]*x509.Certificate) bool
	// ServeRelay serves the live calls of a client for which IsReplica holds, until the stream fails.
	ServeRelay(stream relay.ServerStream) error
	// CheckRequest refuses a durable request of which a running replica would drop a part.
	CheckRequest(ctx context.Context, req copywork.Request) error
	// CheckFormat refuses the use of a feature while a replica is running that would drop it from the records. format is
	// the version of the store that added the feature.
	CheckFormat(ctx context.Context, format int, feature string) error

	// ConnectedSince returns the time from which this hub has been in contact with the others without a break.
	ConnectedSince() time.Time
	// Horizon returns the time up to which deadlines can be judged. It reports false if none can be judged yet.
	Horizon(now time.Time) (horizon time.Time, ok bool)
	// CatchUp learns what the other replicas know about the callers and providers of some works.
	CatchUp(ctx context.Context, works []work.Work) error
	// ReceiptLag returns how long it may take for the receipt of another replica's live read to reach the store.
	ReceiptLag() time.Duration
	// NewOfferTracker returns the tracker for one link.
	NewOfferTracker() OfferTracker
}

// KeyHooks lets the cluster end the requests of an API key that another replica has revoked or rotated.
type KeyHooks struct {
	// Review checks the running requests against their keys, which it reads with load.
	Review func(load func(ids []string) ([]store.Key, error)) error
}

// FleetHooks lets the cluster keep the fleet in step with the other replicas.
type FleetHooks struct {
	// SetRemote says that a provider is linked to another replica, and can be reached by the given route.
	SetRemote  func(record store.Link, route Route)
	SetOffline func(provider string)
	// Removed says that another replica has removed a provider.
	Removed func(provider string)
	// ReviewPools is called when another replica may have moved a provider into or out of a pool.
	ReviewPools func(ctx context.Context) error

	// NotifyLocal wakes a provider's link if this hub has it. The given works have changed.
	NotifyLocal func(provider string, works ...string)
	// AskLocal puts a query to an agent. It fails unless this hub has the link with the given id.
	AskLocal func(ctx context.Context, provider, linkID string, query Query) (Answer, error)
	// CallLocal starts a live call, on the same condition.
	CallLocal relay.CallFunc

	// PublicKeysInUse returns the public keys of the providers that have calls running on this hub.
	PublicKeysInUse func() []string
	// Distrusted says that the provider with this public key has been revoked, removed or replaced.
	Distrusted func(ctx context.Context, publicKey string) error
}

// BrokerHooks lets the cluster wake the broker's waiters, and share its callers with the other replicas.
type BrokerHooks struct {
	WorkChanged func(id string)
	// AnyWorkChanged is called regularly, because a notification can be lost.
	AnyWorkChanged func()

	// CallerSubjects returns the subjects under which a work's callers are tracked, or nil if they no longer matter.
	CallerSubjects func(work.Work) []string
	// LocalVisits returns the visits to this hub that have changed since a time. With renew, it also returns
	// those that are still going on.
	LocalVisits func(since time.Time, renew bool) []store.Visit
	// MergeVisits takes in all the visits that some subjects have had on the other replicas.
	MergeVisits func(subjects []string, visits []store.Visit)
	// VisitRetention is how long a visit matters after it has ended.
	VisitRetention time.Duration
}

// RelayConfig lets replicas carry live calls to each other.
type RelayConfig struct {
	relay.Config
	// Address, if set, is where the other replicas reach this one, in place of the address that each agent has reached.
	Address string
	// IsReplica is [Cluster.IsReplica] for a hub that has replicas.
	IsReplica func(chains [][]*x509.Certificate) bool
}

// Attachment is a new link that is to become its provider's. Two links may race for one provider, and the cluster
// calls one of the two functions, depending on who decides that race.
type Attachment struct {
	// Record describes the link. Its Version is the one that RefreshLink returned.
	Record store.Link
	// Install puts the link into the fleet, after the store has decided the race.
	Install func()
	// InstallIfUnchanged has the fleet decide. It reports false if the provider's link has changed meanwhile.
	InstallIfUnchanged func() bool
}

// Route carries messages to a linked agent.
type Route interface {
	// Notify says that there may be new work to offer. If workID is not "", that work has changed.
	Notify(workID string)
	// Ask returns the agent's answer to a query. An error means that the agent gave none.
	Ask(ctx context.Context, query Query) (Answer, error)
	// Call starts a live call. It may fail with [NoLivePath].
	Call(ctx context.Context, call live.Call) (live.Stream, error)
}

// NoLivePath is the error for a provider that is online, but to whose agent this hub can make no live call.
type NoLivePath struct{ Why *copywork.Error }

func (e NoLivePath) Error() string { return e.Why.Error() }
func (e NoLivePath) Unwrap() error { return e.Why }

// Query asks an agent for one sandbox by name, for a page of sandboxes, or for the status of some works.
// Replicas exchange its JSON.
type Query struct {
	ID          uint64
	Name, After string
	Limit       int
	Works       []string `json:",omitempty"`
	// Urgent says that a caller's request waits for the answer, and that the other replica can answer through the relay.
	Urgent bool `json:"-"`
}

// Answer is an agent's reply to a Query. Replicas exchange its JSON.
type Answer struct {
	Sandboxes []wire.Sandbox
	// User is the user of a container that was asked for by name.
	User  string            `json:",omitempty"`
	Works []link.WorkStatus `json:",omitempty"`
	Err   *copywork.Error
}

// OfferTracker makes up for lost notifications about the work that one agent has open.
// It is not safe for concurrent use.
type OfferTracker interface {
	// Record notes an offer, and reports whether the offer has to be sent. open says whether its work is still open.
	Record(offer link.Offer, open bool) (send bool)
	Forget(workID string)
	// ReviewDue returns a channel that delivers when Review should be called. The channel may be nil.
	ReviewDue() <-chan time.Time
	// Review returns the ids of the works that should be read again from the store.
	Review() []string
}
