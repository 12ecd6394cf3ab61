package link

import (
	"context"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"example.com/sluice/internal/link/linkpb"
)

// TimeKey names the trailer in which the hub says when a call began, by the hub's clock.
const TimeKey = "sluice-time"

// SetTimeTrailer puts the hub's time into the trailer of the call that ctx belongs to.
func SetTimeTrailer(ctx context.Context) {
	now := time.Now().UTC().Format(time.RFC3339Nano)
	_ = grpc.SetTrailer(ctx, metadata.Pairs(TimeKey, now)) // fails if the caller has gone
}

// Greeting is the hub's answer to [Greet].
type Greeting struct {
	// Provider is the provider that the client certificate belongs to. It is empty if no certificate was shown.
	Provider string
	// Time is the time by the hub's clock. It is zero if the hub's version is too old to send it.
	Time time.Time
}

// Greet calls Enroll without a certificate request, which changes nothing on the hub. The greeting's Time may be set
// even if there is an error.
func Greet(ctx context.Context, conn *Conn) (Greeting, error) {
	var trailer metadata.MD
	client := linkpb.NewLinkServiceClient(conn)
	reply, err := client.Enroll(ctx, &linkpb.EnrollRequest{Protocol: Protocol}, grpc.Trailer(&trailer))
	greeting := Greeting{Provider: reply.GetProvider()}
	for _, text := range trailer.Get(TimeKey) {
		greeting.Time, _ = time.Parse(time.RFC3339Nano, text)
	}
	return greeting, FromStatus(err)
}
