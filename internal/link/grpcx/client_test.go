package grpcx

import (
	"crypto/tls"
	"testing"
	"time"

	"google.golang.org/grpc/connectivity"

	"example.com/sluice/internal/testkit"
)

// The race detector fails this test if ReconnectNow touches a client that is starting to connect.
func TestReconnectNowIsSafeWhileAClientStartsToConnect(t *testing.T) {
	nobody := "127.0.0.1:" + testkit.FreePort(t)
	for range 50 {
		client, err := NewClient(nobody, &tls.Config{MinVersion: tls.VersionTLS13}, time.Minute)
		testkit.Must(t, err)
		go client.Connect()
		for deadline := time.Now().Add(testkit.Patience); client.GetState() != connectivity.TransientFailure; {
			if time.Now().After(deadline) {
				t.Fatal("the client never failed to connect")
			}
			ReconnectNow(client)
		}
		testkit.Must(t, client.Close())
	}
}
