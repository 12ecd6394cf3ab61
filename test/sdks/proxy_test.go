//go:build sdks

package sdks

import (
	"cmp"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"example.com/sluice/test/internal/proxy"
)

// proxyRequest asks for a proxy in front of the hub. It ends TLS with a certificate of its own and, as nginx does,
// drops every trailer.
type proxyRequest struct {
	// Faults are tried in order, and a request meets the first that matches and is not used up.
	Faults []fault `json:"faults"`
	// Cuts resets all connections once for each number, when that many bytes have passed in both directions together.
	// Unlike a fault, it also cuts a WebSocket.
	Cuts []int64 `json:"cuts"`
}

type proxyAddress struct {
	ID     string `json:"id"`
	URL    string `json:"url"`
	CAFile string `json:"ca_file"`
}

type proxyReport struct {
	// Fired says how many requests met each fault, and Cuts how many cuts were made.
	Fired []int `json:"fired"`
	Cuts  int   `json:"cuts"`
	// Resumed is the highest offset at which a request has begun to send or to fetch bytes.
	Resumed int64 `json:"resumed"`
	// Requests has each request as a fault's Match sees it.
	Requests []string `json:"requests"`
}

type faultyProxy struct {
	hub     *url.URL
	toHub   http.RoundTripper
	faults  []fault
	matches []*regexp.Regexp
	tcp     *proxy.Proxy

	mu     sync.Mutex
	report proxyReport
}

func (l *lab) startProxy(r *http.Request) (proxyAddress, error) {
	request, err := decode[proxyRequest](r)
	if err != nil {
		return proxyAddress{}, err
	}
	p := &faultyProxy{toHub: l.HTTP().Transport, faults: request.Faults}
	p.report = proxyReport{Fired: make([]int, len(p.faults)), Requests: []string{}}
	if p.hub, err = url.Parse(l.URL); err != nil {
		return proxyAddress{}, err
	}
	for _, f := range p.faults {
		match, err := f.check()
		if err != nil {
			return proxyAddress{}, err
		}
		p.matches = append(p.matches, match)
	}
	server := httptest.NewUnstartedServer(p)
	server.Config.ErrorLog = silentLog
	server.StartTLS()
	l.T.Cleanup(server.Close)
	p.tcp = proxy.Start(l.T, server.Listener.Addr().String())
	for _, after := range request.Cuts {
		p.tcp.After(after, p.cut)
	}
	id := l.newName("proxy")
	l.proxies.Store(id, p)
	address := proxyAddress{ID: id, URL: "https://" + p.tcp.Addr, CAFile: l.Path(id + ".pem")}
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	return address, os.WriteFile(address.CAFile, certificate, 0o644)
}

var silentLog = log.New(io.Discard, "", 0)

func (l *lab) reportOnProxy(r *http.Request) (proxyReport, error) {
	found, ok := l.proxies.Load(r.PathValue("id"))
	if !ok {
		return proxyReport{}, fmt.Errorf("there is no proxy %q", r.PathValue("id"))
	}
	p := found.(*faultyProxy)
	p.mu.Lock()
	defer p.mu.Unlock()
	report := p.report
	report.Fired = slices.Clone(report.Fired)
	return report, nil
}

func (p *faultyProxy) cut() {
	p.mu.Lock()
	p.report.Cuts++
	p.mu.Unlock()
	p.tcp.Cut()
}

// firstOffset returns the offset at which a request's bytes begin, or 0 if it names none.
func firstOffset(r *http.Request) int64 {
	rangeStart, _, _ := strings.Cut(strings.TrimPrefix(r.Header.Get("Range"), "bytes="), "-")
	offset, _ := strconv.ParseInt(cmp.Or(r.Header.Get("Upload-Offset"), rangeStart, r.URL.Query().Get("offset")), 10, 64)
	return offset
}

// faultFor records a request, and returns the fault that it meets. The zero fault does nothing.
func (p *faultyProxy) faultFor(r *http.Request) fault {
	line := r.Method + " " + r.URL.RequestURI()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.report.Requests = append(p.report.Requests, line)
	p.report.Resumed = max(p.report.Resumed, firstOffset(r))
	for i, f := range p.faults {
		if p.matches[i].MatchString(line) && p.report.Fired[i] < max(f.Times, 1) {
			p.report.Fired[i]++
			return f
		}
	}
	return fault{}
}

func (p *faultyProxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	f := p.faultFor(r)
	if f.Action == answer {
		f.answer(w, r)
		return
	}
	r.Body = f.alterRequest(r.Body)
	// Without this, an answer that comes before the whole body has been sent would end the body.
	_ = http.NewResponseController(w).EnableFullDuplex()
	forwarder := httputil.ReverseProxy{
		Rewrite:       func(out *httputil.ProxyRequest) { out.SetURL(p.hub) },
		Transport:     p.toHub,
		FlushInterval: -1,
		ErrorLog:      silentLog,
		ErrorHandler:  func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
		ModifyResponse: func(response *http.Response) error {
			if response.StatusCode == http.StatusSwitchingProtocols {
				return nil
			}
			response.Trailer = nil
			response.Body = withoutTrailers{response.Body, response}
			return f.alterResponse(response)
		},
	}
	forwarder.ServeHTTP(w, r)
}

// withoutTrailers is the body of a response. It removes the trailers that the transport adds at the body's end.
type withoutTrailers struct {
	io.ReadCloser
	response *http.Response
}

func (b withoutTrailers) Close() error {
	b.response.Trailer = nil
	return b.ReadCloser.Close()
}
