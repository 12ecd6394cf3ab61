package linkapi

import (
	"cmp"
	"context"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/fleet"
	"example.com/sluice/internal/crash"
	"example.com/sluice/internal/link"
	"example.com/sluice/internal/link/grpcx"
	"example.com/sluice/internal/link/linkpb"
)

const (
	// maxEnrolling is how many certificates are signed and stored at once.
	maxEnrolling = 8
	// maxEnrollSize bounds the token, the name and the certificate request together.
	maxEnrollSize = 8 << 10
	// maxLoggedName bounds the text that an unauthenticated caller can put into the audit log.
	maxLoggedName = 256
)

// Enroll issues a certificate, to a new provider or as a renewal. Without a certificate request, it only greets.
func (s *service) Enroll(ctx context.Context, req *linkpb.EnrollRequest) (*linkpb.EnrollResponse, error) {
	link.SetTimeTrailer(ctx)
	requestedName := truncate(req.GetName(), maxLoggedName)
	if err := link.CheckAgent(req.GetProtocol()); err != nil {
		return nil, s.refuse(ctx, requestedName, err)
	}
	if len(req.GetToken())+len(req.GetName())+len(req.GetCsr()) > maxEnrollSize {
		err := copywork.Errorf(copywork.LimitExceeded, "the request is over the limit of %d bytes", maxEnrollSize)
		return nil, s.refuse(ctx, requestedName, err)
	}
	if len(req.GetCsr()) == 0 {
		return s.greet(ctx)
	}
	enrollment, err := s.issueCertificate(ctx, req)
	if err != nil {
		return nil, s.refuse(ctx, cmp.Or(enrollment.Provider.Name, requestedName), err)
	}
	crash.At("hub.certified")
	return &linkpb.EnrollResponse{Provider: enrollment.Provider.Name, Chain: enrollment.Chain}, nil
}

func truncate(text string, limit int) string { return text[:min(len(text), limit)] }

// issueCertificate has the fleet enroll the request's key, within the limits on issuing.
func (s *service) issueCertificate(ctx context.Context, req *linkpb.EnrollRequest) (fleet.Enrollment, error) {
	select {
	case s.enrolling <- struct{}{}:
		defer func() { <-s.enrolling }()
	case <-ctx.Done():
		return fleet.Enrollment{}, context.Cause(ctx)
	}
	key := publicKeyOf(req.GetCsr())
	if err := s.issuance.check(key); err != nil {
		return fleet.Enrollment{}, err
	}
	enrollment, err := s.Fleet.Enroll(withActor(ctx), link.JoinSecret(req.GetToken()), req.GetName(), req.GetCsr())
	if err == nil {
		s.issuance.record(key)
	}
	return enrollment, err
}

// greet answers [link.Greet]. If the caller has shown a certificate, the answer names the certificate's provider.
func (s *service) greet(ctx context.Context) (*linkpb.EnrollResponse, error) {
	if grpcx.ClientCertificate(ctx) == nil {
		return &linkpb.EnrollResponse{}, nil
	}
	ctx, cancel, err := s.authenticate(ctx)
	if err != nil {
		return nil, err
	}
	defer cancel()
	return &linkpb.EnrollResponse{Provider: providerOf(ctx)}, nil
}
