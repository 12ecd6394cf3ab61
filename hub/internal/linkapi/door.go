package linkapi

import (
	"context"
	"crypto/x509"
	"errors"
	"net"
	"runtime"

	"go.uber.org/zap"
	"google.golang.org/grpc/credentials"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/budget"
	"example.com/sluice/hub/internal/monitor"
)

// A provider in a VM is as hostile as its guest, and anyone can reach the port. So a
// connection waits in the lobby, takes turns for its handshake, and then draws on an
// account: its provider's, or if it has none, that of the address it comes from.

// door is TLS with those steps around it.
type door struct {
	credentials.TransportCredentials
	*service
	lobby    *lobby
	accounts accounts
	slots    acceptedSlots
	// turns has a value for each handshake that is computing.
	turns chan struct{}
}

func newDoor(s *service, tls credentials.TransportCredentials) *door {
	// The other half of the cores stays with those who are linked already.
	return &door{TransportCredentials: tls, service: s, lobby: newLobby(), turns: make(chan struct{}, max(1, runtime.GOMAXPROCS(0)/2))}
}

// caller is what a call knows of its connection.
type caller struct {
	credentials.TLSInfo
	conn *conn
}

func (d *door) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	address, _, _ := net.SplitHostPort(raw.RemoteAddr().String())
	slot := d.slots.take(raw)
	leave, ok := d.lobby.enter(address, raw)
	if !ok {
		slot.Release()
		return nil, nil, errors.New("too many connections are in the lobby")
	}
	secured, info, err := d.shake(raw)
	var c *conn
	if err == nil {
		c, err = d.admit(secured, leafOf(info), address, leave, slot)
	}
	if err != nil {
		leave()
		slot.Release()
		return nil, nil, err
	}
	return c, caller{info, c}, nil
}

func (d *door) shake(raw net.Conn) (net.Conn, credentials.TLSInfo, error) {
	polite := &turnTaker{Conn: raw, turns: d.turns}
	defer polite.finish()
	secured, info, err := d.TransportCredentials.ServerHandshake(polite)
	tlsInfo, _ := info.(credentials.TLSInfo)
	return secured, tlsInfo, err
}

func leafOf(info credentials.TLSInfo) *x509.Certificate {
	if len(info.State.VerifiedChains) == 0 {
		return nil
	}
	return info.State.VerifiedChains[0][0]
}

// admit lets a provider out of the lobby. A stranger stays there, to enroll or to be
// told why its certificate is no good.
func (d *door) admit(secured net.Conn, cert *x509.Certificate, address string, leave func(), slot *budget.Slot) (*conn, error) {
	name, err := d.identify(cert)
	if errors.Is(err, copywork.Unauthenticated) || errors.Is(err, copywork.Forbidden) {
		closed := func() {
			leave()
			slot.Release()
		}
		return newConn(secured, d.accounts.ofAddress(address), closed, func(error) {}), nil
	} else if err != nil {
		return nil, err
	}
	leave()
	refused := func(why error) {
		d.Monitor.Refused(monitor.Link, why, zap.String("provider", name), zap.String("from", address))
	}
	if err := slot.PinLink(); err != nil {
		refused(err)
		return nil, err
	}
	// By key: whoever held the name before must not use up its successor's share.
	account, err := d.accounts.ofKey(cert.RawSubjectPublicKeyInfo)
	if err != nil {
		refused(err)
		return nil, err
	}
	return newConn(secured, account, slot.Release, refused), nil
}

func (d *door) identify(cert *x509.Certificate) (provider string, err error) {
	if cert == nil {
		return "", errNoCertificate
	}
	ctx, cancel := context.WithTimeout(context.Background(), lobbyTime)
	defer cancel()
	provider, _, end, err := d.Fleet.Admit(ctx, cert)
	if err == nil {
		end()
	}
	return provider, err
}

// turnTaker has a turn from the moment that a part of the handshake has arrived until
// it next touches the network. So a peer that stalls holds nobody up.
type turnTaker struct {
	net.Conn
	turns          chan struct{}
	has, isThrough bool
}

func (t *turnTaker) Read(p []byte) (int, error) {
	t.yield()
	n, err := t.Conn.Read(p)
	if n > 0 && !t.isThrough {
		t.turns <- struct{}{}
		t.has = true
	}
	return n, err
}

func (t *turnTaker) Write(p []byte) (int, error) {
	t.yield()
	return t.Conn.Write(p)
}

func (t *turnTaker) yield() {
	if t.has {
		t.has = false
		<-t.turns
	}
}

func (t *turnTaker) finish() {
	t.yield()
	t.isThrough = true
}
