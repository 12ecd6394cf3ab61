package linkapi

import (
	"cmp"
	"context"
	"errors"

	"go.uber.org/zap"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/fleet"
	"example.com/sluice/internal/capability"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/link/linkpb"
	"example.com/sluice/internal/wire"
)

func (s *service) Pull(stream linkpb.LinkService_PullServer) error {
	ctx := stream.Context()
	hello, err := receiveHello(stream)
	if err != nil {
		return err
	}
	provider := providerOf(ctx)
	hello.Address = addressOf(ctx)
	l, detach, err := s.Fleet.Attach(ctx, provider, hello)
	if err != nil {
		return s.refuse(ctx, provider, err)
	}
	s.Log.Info("provider online", zap.String("provider", provider), zap.String("version", hello.Version))

	ctx, stop := context.WithCancelCause(l.Context())
	defer stop(nil)
	go func() { stop(s.listen(l, stream)) }()
	err = until(ctx, func() error {
		welcome := &linkpb.Welcome{Protocol: link.Protocol, Version: s.Version}
		if err := stream.Send(&linkpb.PullResponse{Message: &linkpb.PullResponse_Welcome{Welcome: welcome}}); err != nil {
			return err
		}
		return s.Broker.Feed(l, agent{stream})
	})
	detach()
	s.Broker.Unlinked(ctx, provider)
	s.Log.Info("provider offline", zap.String("provider", provider), zap.Error(err))
	return err
}

func receiveHello(stream linkpb.LinkService_PullServer) (fleet.Hello, error) {
	const maxVersion, maxRoom, sealingKeySize = 100, 1 << 20, 32
	first, err := stream.Recv()
	if err != nil {
		return fleet.Hello{}, err
	}
	in := first.GetHello()
	version := in.GetVersion()
	hello := fleet.Hello{Version: copywork.Printable(version[:min(len(version), maxVersion)]), Queue: in.GetQueue(), Room: int(min(in.GetRoom(), maxRoom))}
	hello.Supports = capability.Set{Operations: in.GetOperations(), Options: in.GetOptions()}.Known()
	if key := in.GetSealingKey(); len(key) == sealingKeySize {
		hello.SealingKey = key
	}
	return hello, cmp.Or(link.CheckAgent(in.GetProtocol()), copywork.CheckLabel("queue id", hello.Queue))
}

// listen takes in what the agent says on its control stream.
func (s *service) listen(l *fleet.Link, stream linkpb.LinkService_PullServer) error {
	for {
		in, err := stream.Recv()
		switch m := in.GetMessage().(type) {
		case *linkpb.PullRequest_Accepted:
			if err = link.CheckIncarnation(m.Accepted.GetIncarnation()); err == nil {
				err = s.Broker.Accepted(l.Context(), l.Provider, m.Accepted.GetWork(), m.Accepted.GetIncarnation())
			}
		case *linkpb.PullRequest_Sandboxes:
			l.Answer(m.Sandboxes.GetQuery(), decodeAnswer(l.Provider, m.Sandboxes))
		}
		if err != nil && !errors.Is(err, copywork.NotFound) {
			return err
		}
	}
}

func decodeAnswer(provider string, in *linkpb.Sandboxes) (answer fleet.Answer) {
	if e := link.DecodeError(in.GetError()); e != nil {
		return fleet.Answer{Err: e}
	}
	for _, s := range in.GetSandboxes() {
		if cmp.Or(copywork.CheckLabel("name", s.GetName()), copywork.CheckLabel("source", s.GetSource()), link.CheckIncarnation(s.GetIncarnation())) == nil {
			answer.Sandboxes = append(answer.Sandboxes, wire.Sandbox{Name: s.GetName(), Provider: provider, Source: s.GetSource(), Incarnation: s.GetIncarnation()})
		}
	}
	return answer
}

// agent is a control stream as the broker sees it.
type agent struct{ stream linkpb.LinkService_PullServer }

func (a agent) Offer(o link.Offer) error {
	return a.stream.Send(&linkpb.PullResponse{Message: &linkpb.PullResponse_Offer{Offer: o.Encode()}})
}

func (a agent) Synced() error {
	return a.stream.Send(&linkpb.PullResponse{Message: &linkpb.PullResponse_Synced{Synced: &linkpb.Synced{}}})
}

func (a agent) Ask(q fleet.Query) error {
	query := &linkpb.Query{Id: q.ID, Name: q.Name, After: q.After, Limit: uint32(q.Limit)}
	return a.stream.Send(&linkpb.PullResponse{Message: &linkpb.PullResponse_Query{Query: query}})
}
