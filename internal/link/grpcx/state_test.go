package grpcx

import (
	"context"
	"net"
	"testing"

	"google.golang.org/grpc"

	"example.com/sluice/internal/link/linkpb"
	"example.com/sluice/internal/testkit"
)

func TestTheStateSaysWhatEndedACall(t *testing.T) {
	for _, ending := range []string{"the call is canceled", "the client is closed", "the socket is closed"} {
		began := make(chan struct{})
		ended := make(chan CallState, 1)
		write := func(stream linkpb.LinkService_WriteServer) error {
			close(began)
			<-stream.Context().Done()
			ended <- StateOf(stream.Context())
			return nil
		}
		server := (&testServer{service: testService{write: write}}).start(t)
		socket, err := net.Dial("tcp", server.address)
		testkit.Must(t, err)
		conn := server.dial(t, grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return socket, nil }))
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		_, err = linkpb.NewLinkServiceClient(conn).Write(ctx)
		testkit.Must(t, err)
		<-began

		switch ending {
		case "the call is canceled":
			cancel()
		case "the client is closed":
			testkit.Must(t, conn.Close())
		case "the socket is closed":
			testkit.Must(t, socket.Close())
		}
		state := <-ended
		lost := ending == "the socket is closed"
		if state.Canceled == lost || lost && state.Failure == nil || state.ServerStopping {
			t.Errorf("after %s, the state is %+v", ending, state)
		}
	}
}
