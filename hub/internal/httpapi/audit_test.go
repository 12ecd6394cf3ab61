package httpapi

import (
	"net/http"
	"net/netip"
	"testing"
)

func TestOnlyTrustedProxiesCanNameTheCaller(t *testing.T) {
	trusted := []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8"), netip.MustParsePrefix("fd00::/8")}
	for _, c := range []struct{ peer, forwardedFor, want string }{
		{"192.0.2.1:80", "198.51.100.7", "192.0.2.1"},
		{"10.0.0.1:80", "", "10.0.0.1"},
		{"10.0.0.1:80", "198.51.100.7", "198.51.100.7"},
		{"10.0.0.1:80", "10.9.9.9, 198.51.100.7,10.0.0.2", "198.51.100.7"},
		{"10.0.0.1:80", "198.51.100.7:51234", "198.51.100.7"},
		{"[::ffff:10.0.0.1]:80", "[2001:db8::7]:443", "2001:db8::7"},
		{"[fd00::1%eth0]:80", "2001:db8::7%<b>", "2001:db8::7"},
		{"10.0.0.1:80", "198.51.100.7, unknown", "10.0.0.1"},
	} {
		r := &http.Request{RemoteAddr: c.peer, Header: http.Header{"X-Forwarded-For": {c.forwardedFor}}}
		if got := callerAddress(r, trusted); got != c.want {
			t.Errorf("%s forwarding for %q gives %s, want %s", c.peer, c.forwardedFor, got, c.want)
		}
	}
}
