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
)

// Single returns the Cluster of a hub that has no replicas. Such a hub sees every change, link and caller for itself,
// so this Cluster starts no goroutine or timer, makes no query, and never calls a hook.
func Single() Cluster { return single{} }

type single struct{}

func (single) RegisterKeys(KeyHooks)                      {}
func (single) RegisterFleet(FleetHooks)                   {}
func (single) RegisterBroker(BrokerHooks)                 {}
func (single) RegisterRelay(RelayConfig)                  {}
func (single) Start(context.Context, func(error)) func()  { return func() {} }
func (single) Publish(store.Topic, string)                {}
func (single) ConnectedSince() time.Time                  { return time.Time{} }
func (single) Horizon(now time.Time) (time.Time, bool)    { return now, true }
func (single) CatchUp(context.Context, []work.Work) error { return nil }
func (single) ReceiptLag() time.Duration                  { return 0 }
func (single) NewOfferTracker() OfferTracker              { return untrackedOffers{} }

func (single) RefreshLink(context.Context, string) (int64, error)   { return 0, nil }
func (single) DetachLink(context.Context, string, string) bool      { return true }
func (single) ForgetLink(provider string, forget func(string) bool) { forget(provider) }

func (single) IsReplica([][]*x509.Certificate) bool                 { return false }
func (single) CheckRequest(context.Context, copywork.Request) error { return nil }

func (single) CheckFormat(context.Context, int, string) error { return nil }

func (single) ServeRelay(relay.ServerStream) error {
	return copywork.Errorf(copywork.Forbidden, "this hub has no replicas")
}

func (single) AttachLink(_ context.Context, attachment Attachment) (bool, error) {
	return attachment.InstallIfUnchanged(), nil
}

// untrackedOffers sends every offer and reviews none, because no notification is lost within one process.
type untrackedOffers struct{}

func (untrackedOffers) Record(link.Offer, bool) bool { return true }
func (untrackedOffers) Forget(string)                {}
func (untrackedOffers) ReviewDue() <-chan time.Time  { return nil }
func (untrackedOffers) Review() []string             { return nil }
