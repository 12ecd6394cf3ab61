// Package grpcx holds all the code of the link that depends on how grpc-go works inside, or on an API that grpc-go
// marks as experimental. Other packages use only gRPC's stable API. Review this package when you upgrade gRPC.
//
// The package provides mechanisms and decides nothing. The hub supplies its limits through [ServerConfig], [Handshake]
// and [Meter]. Start reading at [NewServer] for the hub's end, and at [NewClient] for the agent's end.
//
// # Assumptions
//
// These were checked with google.golang.org/grpc v1.85.0. Each names the test that fails if an upgrade breaks it. A
// test is in this package unless it is called end-to-end.
//
// About codecs and buffers (codec.go, fieldlimit.go, framepool.go):
//
//  1. A forced codec receives the very value that was given to SendMsg or RecvMsg, even if that value is not a protobuf
//     message, and gRPC sends whatever buffers the codec returns. TestDataCrossesARealConnection.
//  2. SendMsg marshals before it returns, and gRPC gives a buffer back to its pool only after the buffer has been
//     written. TestDataCrossesARealConnection.
//  3. A mem.Reader holds its own references to gRPC's receive buffers, so it stays valid after Unmarshal has returned.
//     TestDataCrossesARealConnection.
//  4. The codec that is registered as "proto" writes and reads standard protobuf. TestTheShortCutIsPlainProtobuf and
//     TestAnyOtherMessageTakesTheLongWay.
//  5. The server decodes every request with the forced codec. TestALongListIsRefusedBeforeDecoding.
//
// About connections and credentials (tls.go, listener.go, server.go, client.go):
//
//  6. The server calls ServerHandshake once for each connection, with the very net.Conn that Accept returned, and not
//     in the goroutine that accepts. TestAWaitingHandshakeHoldsUpNoOther.
//  7. The server sets TCP_USER_TIMEOUT only on a plain *net.TCPConn, so the listener must not wrap its connections.
//     TestAcceptedSocketsGetAUserTimeout.
//  8. After the handshake, the server reads, writes and closes only through the net.Conn that ServerHandshake returned,
//     and every call gets the AuthInfo that came with that net.Conn. TestTheMeterFollowsCallsAndTheirBytes.
//  9. ClientConn.ResetConnectBackoff makes a connection that is backing off dial again at once.
//     TestReconnectNowEndsABackoff.
//
// About metering (frames.go, conn.go, call.go):
//
//  10. With a read buffer of size 0, the server reads no further than the frame that it is handling, and it runs the
//     tap handle in its reading goroutine. So the stream that was opened last belongs to the call that the tap handle
//     sees. gRPC offers no other way to learn a call's stream id. TestCallsThatArriveTogetherKeepTheirOwnStreams.
//  11. The WireLength of a stats.InPayload is the number of bytes that the message took in DATA frames.
//     TestTheMeterFollowsCallsAndTheirBytes.
//  12. The stats handler gets the context that the tap handle returned, and one stats.End for each call that reached a
//     handler. TestTheMeterFollowsCallsAndTheirBytes.
//  13. The server drops a stream's buffered bytes when it sends trailers, or sends or receives RST_STREAM. Until
//     then it buffers up to a flow-control window for each stream, and does not limit the sum. The meter's side of
//     this is checked by the end-to-end tests TestMessagesThatNeverEndPinLittleMemory and
//     TestWholeMessagesAreNotHeldAgainstAProvider. No test measures gRPC's own memory.
//
// About the end of a call (state.go):
//
//  14. A client sends RST_STREAM when it cancels a call, and GOAWAY before it closes a connection. The server cancels a
//     call's context only after it has read that frame, or after a read has failed. TestTheStateSaysWhatEndedACall.
//  15. The server stops pinging a connection that has reached MaxConnectionAge, so the hub watches its control streams
//     itself. The end-to-end test TestASilentHostIsLost covers that. No test fails if gRPC begins to ping there.
//
// The options BufferPool, ConnectionTimeout, WaitForHandlers and WithIdleTimeout are experimental too. They are used as
// documented, so the compiler notices if one is removed.
package grpcx
