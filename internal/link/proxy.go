package link

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"net/url"

	"google.golang.org/grpc"
)

// Proxy returns the proxy that the environment names for the hub at address, or nil.
func Proxy(address string) *url.URL {
	proxy, _ := http.ProxyFromEnvironment(&http.Request{URL: &url.URL{Scheme: "https", Host: address}})
	return proxy
}

// withProxy has gRPC reach address through a tunnel. It replaces gRPC's own proxy dialer, which speaks plain HTTP
// whatever the proxy's scheme is, and so would send the password of an https proxy in the clear.
func withProxy(proxy *url.URL, address string) grpc.DialOption {
	return grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
		conn, err := dialProxy(ctx, proxy)
		if err != nil {
			return nil, err
		}
		stopWatching := context.AfterFunc(ctx, func() { _ = conn.Close() })
		defer stopWatching()
		if err := requestTunnel(conn, proxy, address); err != nil {
			_ = conn.Close()
			return nil, err
		}
		return conn, nil
	})
}

func dialProxy(ctx context.Context, proxy *url.URL) (net.Conn, error) {
	address := func(defaultPort string) string {
		return net.JoinHostPort(proxy.Hostname(), cmp.Or(proxy.Port(), defaultPort))
	}
	switch proxy.Scheme {
	case "http":
		return new(net.Dialer).DialContext(ctx, "tcp", address("80"))
	case "https":
		return new(tls.Dialer).DialContext(ctx, "tcp", address("443"))
	}
	return nil, fmt.Errorf("HTTPS_PROXY must start with http:// or https://, not %s://", proxy.Scheme)
}

// requestTunnel sends a CONNECT request, and reads the answer. Its buffered reader cannot swallow any of the hub's
// bytes, because the hub sends nothing until the agent has begun the TLS handshake.
func requestTunnel(conn net.Conn, proxy *url.URL, address string) error {
	req := &http.Request{
		Method: http.MethodConnect,
		URL:    &url.URL{Opaque: address},
		Host:   address,
		Header: http.Header{},
	}
	if proxy.User != nil {
		password, _ := proxy.User.Password()
		credentials := base64.StdEncoding.EncodeToString([]byte(proxy.User.Username() + ":" + password))
		req.Header.Set("Proxy-Authorization", "Basic "+credentials)
	}
	if err := req.Write(conn); err != nil {
		return err
	}
	resp, err := http.ReadResponse(bufio.NewReader(conn), req) //nolint:bodyclose // its body is the tunnel
	if err == nil && resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("the proxy answered %.100q", resp.Status)
	}
	return err
}
