package linkapi

import (
	"context"
	"errors"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/fleet"
	"example.com/sluice/internal/capability"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/link/grpcx"
	"example.com/sluice/internal/link/linkpb"
	"example.com/sluice/internal/live"
	"example.com/sluice/internal/wire"
)

// The bounds on an agent's hello.
const (
	maxVersionSize    = 100
	maxRoom           = 1 << 20
	encryptionKeySize = 32
)

// Pull serves a provider's control stream. The provider is online until Pull returns.
func (s *service) Pull(stream linkpb.LinkService_PullServer) error {
	ctx := stream.Context()
	hello, err := receiveHello(stream)
	if err != nil {
		return err
	}
	provider := providerOf(ctx)
	hello.Address = addressOf(ctx)
	hello.RelayAddress = localAddressOf(ctx)
	attached, detach, err := s.Fleet.Attach(ctx, provider, hello)
	if err != nil {
		return s.refuse(ctx, provider, err)
	}
	s.Log.Info("provider online", zap.String("provider", provider), zap.String("version", hello.Version))

	ctx, stop := context.WithCancelCause(attached.Context())
	defer stop(nil)
	go s.Fleet.KeepHints(attached, func(err error) {
		s.Log.Warn("cannot store the names of sandboxes; trying again", zap.String("provider", provider), zap.Error(err))
	})
	go func() { stop(s.receiveLoop(attached, stream, stop)) }()
	watchSilence(ctx, attached, stop)
	err = runUntilDone(ctx, func() error {
		control := controlStream{stream: stream}
		if err := control.welcome(s.Version); err != nil {
			return err
		}
		return s.Broker.Feed(attached, control)
	})
	cause, level := offlineCause(grpcx.StateOf(ctx), err)
	lastContact := s.Broker.Now().Add(-accountOf(ctx).lastContact.Since())
	detach(lastContact)
	s.Broker.Unlinked(ctx, provider)
	s.Log.Log(level, "provider offline",
		zap.String("provider", provider), zap.String("cause", cause), zap.Time("last_contact", lastContact))
	return err
}

// receiveHello reads and checks the first message of a control stream.
func receiveHello(stream linkpb.LinkService_PullServer) (fleet.Hello, error) {
	first, err := stream.Recv()
	if err != nil {
		return fleet.Hello{}, err
	}
	in := first.GetHello()
	if err := link.CheckAgent(in.GetProtocol()); err != nil {
		return fleet.Hello{}, err
	}
	if err := copywork.CheckLabel("queue id", in.GetQueue()); err != nil {
		return fleet.Hello{}, err
	}
	hello := fleet.Hello{
		Version:       copywork.Printable(truncate(in.GetVersion(), maxVersionSize)),
		Queue:         in.GetQueue(),
		Room:          int(min(in.GetRoom(), maxRoom)),
		Supports:      capability.Set{Operations: in.GetOperations(), Options: in.GetOptions(), Live: in.GetLive()}.Known(),
		ReportsNames:  in.GetReportsNames(),
		DescribesWork: in.GetDescribesWork(),
	}
	if key := in.GetSealingKey(); len(key) == encryptionKeySize {
		hello.SealingKey = key
	}
	return hello, nil
}

// maxAcknowledging is how many of one provider's acknowledgements are stored at once.
const maxAcknowledging = 64

// receiveLoop handles the messages that follow the hello, until the stream fails. It stores acknowledgements in the
// background, so that no live reply waits for a commit, and calls fail if one cannot be stored.
func (s *service) receiveLoop(attached *fleet.Link, stream linkpb.LinkService_PullServer, fail func(error)) error {
	var acknowledging errgroup.Group
	acknowledging.SetLimit(maxAcknowledging)
	for {
		in, err := stream.Recv()
		if err != nil {
			return err
		}
		switch message := in.GetMessage().(type) {
		case *linkpb.PullRequest_Accepted:
			acknowledging.Go(func() error {
				if err := s.accepted(attached, message.Accepted); err != nil && !errors.Is(err, copywork.NotFound) {
					fail(err)
				}
				return nil
			})
		case *linkpb.PullRequest_LiveReply:
			attached.Live.Deliver(link.DecodeReply(message.LiveReply))
		case *linkpb.PullRequest_Names:
			attached.Names.Deliver(func() link.Names { return link.DecodeNames(message.Names) })
		case *linkpb.PullRequest_Sandboxes:
			attached.Answer(message.Sandboxes.GetQuery(), decodeAnswer(attached.Provider, message.Sandboxes))
		}
	}
}

// accepted tells the broker that the provider has put a work into its queue.
func (s *service) accepted(attached *fleet.Link, in *linkpb.Accepted) error {
	if err := link.CheckIncarnation(in.GetIncarnation()); err != nil {
		return err
	}
	return s.Broker.Accepted(attached.Context(), attached.Provider, in.GetWork(), in.GetIncarnation())
}

const maxUserSize = 100

// decodeAnswer decodes a provider's list of sandboxes, and leaves out the malformed entries.
func decodeAnswer(provider string, in *linkpb.Sandboxes) fleet.Answer {
	if err := link.DecodeError(in.GetError()); err != nil {
		return fleet.Answer{Err: err}
	}
	var answer fleet.Answer
	for _, status := range in.GetWorks() {
		answer.Works = append(answer.Works, link.DecodeWorkStatus(status))
	}
	for _, sandbox := range in.GetSandboxes() {
		if !isWellFormed(sandbox) {
			continue
		}
		answer.Sandboxes = append(answer.Sandboxes, wire.Sandbox{
			Name:        sandbox.GetName(),
			Provider:    provider,
			Source:      sandbox.GetSource(),
			Incarnation: sandbox.GetIncarnation(),
			State:       wire.SandboxState(sandbox.GetState()),
		})
		answer.User = copywork.Printable(truncate(sandbox.GetUser(), maxUserSize))
	}
	return answer
}

func isWellFormed(sandbox *linkpb.Sandbox) bool {
	return copywork.CheckLabel("name", sandbox.GetName()) == nil &&
		copywork.CheckLabel("source", sandbox.GetSource()) == nil &&
		link.CheckIncarnation(sandbox.GetIncarnation()) == nil &&
		(sandbox.GetState() == "" || copywork.CheckLabel("state", sandbox.GetState()) == nil)
}

// controlStream is the sending half of a control stream. The broker uses it to talk to the agent.
type controlStream struct{ stream linkpb.LinkService_PullServer }

func (c controlStream) welcome(hubVersion string) error {
	welcome := &linkpb.Welcome{Protocol: link.Protocol, Version: hubVersion}
	return c.stream.Send(&linkpb.PullResponse{Message: &linkpb.PullResponse_Welcome{Welcome: welcome}})
}

func (c controlStream) Offer(offer link.Offer) error {
	return c.stream.Send(&linkpb.PullResponse{Message: &linkpb.PullResponse_Offer{Offer: offer.Encode()}})
}

func (c controlStream) Synced() error {
	return c.stream.Send(&linkpb.PullResponse{Message: &linkpb.PullResponse_Synced{Synced: &linkpb.Synced{}}})
}

func (c controlStream) Ask(q fleet.Query) error {
	query := &linkpb.Query{Id: q.ID, Name: q.Name, After: q.After, Limit: uint32(q.Limit), Works: q.Works}
	return c.stream.Send(&linkpb.PullResponse{Message: &linkpb.PullResponse_Query{Query: query}})
}

func (c controlStream) WatchNames(enabled bool) error {
	message := &linkpb.PullResponse_WatchNames{WatchNames: &linkpb.WatchNames{Enabled: enabled}}
	return c.stream.Send(&linkpb.PullResponse{Message: message})
}

func (c controlStream) Call(call live.Call) error {
	return c.stream.Send(&linkpb.PullResponse{Message: &linkpb.PullResponse_LiveCall{LiveCall: link.EncodeCall(call)}})
}

func (c controlStream) Control(control live.Control) error {
	message := &linkpb.PullResponse_LiveControl{LiveControl: link.EncodeControl(control)}
	return c.stream.Send(&linkpb.PullResponse{Message: message})
}
