package link

import (
	"context"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"example.com/sluice/internal/link/linkpb"
)

// TimeKey is the trailer in which the hub says when, by its clock, a call began.
const TimeKey = "sluice-time"

// SetTimeTrailer puts the hub's time into the trailer of the call that ctx belongs to.
func SetTimeTrailer(ctx context.Context) {
	_ = grpc.SetTrailer(ctx, metadata.Pairs(TimeKey, time.Now().UTC().Format(time.RFC3339Nano))) // the caller may have left
}

// Greeting is what a hub says when it is asked for nothing.
type Greeting struct {
	// Provider is whom the hub takes the client certificate for, if one was shown.
	Provider string
	// Time is the hub's, or zero if it is too old to tell.
	Time time.Time
}

// Greet calls Enroll with no request for a certificate, which changes nothing on the
// hub. The time may come with an error too.
func Greet(ctx context.Context, conn *Conn) (g Greeting, err error) {
	var trailer metadata.MD
	reply, err := linkpb.NewLinkServiceClient(conn).Enroll(ctx, &linkpb.EnrollRequest{Protocol: Protocol}, grpc.Trailer(&trailer))
	for _, text := range trailer.Get(TimeKey) {
		g.Time, _ = time.Parse(time.RFC3339Nano, text)
	}
	g.Provider = reply.GetProvider()
	return g, FromStatus(err)
}
