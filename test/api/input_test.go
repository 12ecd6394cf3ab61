package api

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

func TestBadInput(t *testing.T) {
	t.Parallel()
	h := start(
		t,
		rig.Options{HubConfig: "[limits]\nmax_blob_bytes = \"1MiB\"\nno_progress = \"12s\"\nwork_timeout = \"45s\"\n"},
	)
	c := h.admin(t)
	// These wait for the hub's deadlines, while all the rest is served beside them.
	var slowHeaders []rawConn
	for range 32 {
		slowHeaders = append(slowHeaders, c.raw("GET /healthz HTTP/1.1\r\nHost: hub\r\nX-Slo"))
	}
	stalledBody := c.raw(c.head("PUT "+box+"/file?path=/stalled", "Content-Length: 100000") + "a start")
	stalledJSON := c.raw(c.head("POST /v1/tickets", "Content-Length: 100") + "{")

	h.each(t, map[string]func(caller){
		"JSON":                    badJSON,
		"queries":                 badQueries,
		"routes":                  badRoutes,
		"headers":                 badHeaders,
		"lengths":                 badLengths,
		"a flood of wrong tokens": flood,
	})

	stalledBody.reply().fails(408, copywork.Timeout, "no_progress")
	stalledJSON.reply().fails(408, copywork.Timeout, "no_progress")
	c.lacks("stalled")
	for _, conn := range slowHeaders {
		conn.reply().fails(408, copywork.Timeout, "headers")
	}
}

// rawConn sends what an HTTP client would refuse to.
type rawConn struct {
	*tls.Conn
	t *testing.T
}

func (c caller) head(line string, headers ...string) string {
	return line + " HTTP/1.1\r\nHost: hub\r\nAuthorization: Bearer " + c.secret + "\r\n" + strings.Join(
		headers,
		"\r\n",
	) + "\r\n\r\n"
}

func (c caller) raw(text string) rawConn {
	conn, err := tls.Dial("tcp", c.APIAddress(), c.TLS())
	testkit.Must(c.t, err)
	c.t.Cleanup(func() { _ = conn.Close() })
	testkit.Must(c.t, conn.SetDeadline(time.Now().Add(testkit.Patience)))
	_, err = io.WriteString(conn, text)
	testkit.Must(c.t, err)
	return rawConn{conn, c.t}
}

func (c rawConn) hangUp() rawConn {
	testkit.Must(c.t, c.CloseWrite())
	return c
}

func (c rawConn) reply() reply {
	c.t.Helper()
	resp, err := http.ReadResponse(bufio.NewReader(c), nil)
	testkit.Must(c.t, err)
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body) // net/http's own refusals end with a reset
	return reply{t: c.t, to: "a raw request", status: resp.StatusCode, header: resp.Header, body: string(body)}
}

func badJSON(c caller) {
	for _, route := range []string{"POST /v1/tickets", "POST /v1/keys", "POST /v1/tokens", "POST /v1/work"} {
		for body, cause := range map[string]string{
			`{"ttl":`:                   "unexpected EOF",
			`ttl=5`:                     "invalid character",
			`{} {}`:                     "more after",
			`[]`:                        "must be a JSON object",
			`{"tll":"5m"}`:              `unknown field "tll"`,
			"{\"sandbox\":\"\xff\"}":    "UTF-8",
			strings.Repeat("[", 20_000): "depth",
		} {
			c.do(route, body).fails(400, copywork.InvalidRequest, cause)
		}
		// The refusal comes without a byte of the body, or as soon as there is too much.
		c.raw(c.head(route, "Content-Length: 1000000000")).reply().fails(413, copywork.LimitExceeded, "limit")
	}
	endless := c.head("POST /v1/tickets", "Transfer-Encoding: chunked") + "ffffff\r\n" + strings.Repeat(" ", 70_000)
	c.raw(endless).reply().fails(413, copywork.LimitExceeded, "65536")

	c.do("POST /v1/tickets", `{"max_bytes":"many"}`).fails(400, copywork.InvalidRequest, "max_bytes")
	c.do("POST /v1/tokens", `{"uses":-1}`).fails(400, copywork.InvalidRequest, "uses")
	c.do("POST /v1/keys", `{}`).fails(400, copywork.InvalidRequest, "allow")
	c.do("POST /v1/keys", `{"allow":["root"]}`).fails(400, copywork.InvalidRequest, "root")
	for _, glob := range []string{"[", "a/b", "a@b@c", "@", "a b"} {
		c.do("POST /v1/keys", `{"allow":["read"],"sandbox":"`+glob+`"}`).fails(400, copywork.InvalidRequest, "glob")
	}
	work := func(request string) reply { return c.do("POST /v1/work", `{"sandbox":"box","request":`+request+`}`) }
	work(`{"kind":"chmod","path":"/f"}`).fails(422, copywork.Unsupported, "chmod")
	work(`{"kind":"stat","path":"/../f"}`).fails(400, copywork.InvalidPath, "..")
	work(`{"kind":"stat","path":5}`).fails(400, copywork.InvalidRequest, "path")
	work(`{"kind":"in","path":"/f","shape":{"format":"file","mode":2541}}`).fails(400, copywork.InvalidRequest, "0777")
	work(`{"kind":"mkdir","path":"/f"},"inline":{"content":""}`).fails(400, copywork.InvalidRequest, "only a copy in")
}

func badQueries(c caller) {
	for query, cause := range map[string]string{
		"pth=/f": `"pth"`, "path=/f&path=/g": "2 times", "path=%zz": "percent-encode", "path=/f&mode=4755": "mode",
		"path=/f&mode=9":     "mode",
		"path=/f&owner=root": "owner", "path=/f&mtime=today": "mtime", "path=/f&wait=-1s": "wait",
		"path=/f&detach=maybe": "detach",
	} {
		c.do("PUT "+box+"/file?"+query, "x").fails(400, copywork.InvalidRequest, cause)
	}
	for _, path := range []string{"", "/a/../f", "..", "%2e%2e/f", `/a%5C..%5Cf`, "/f%00"} {
		c.do("PUT "+box+"/file?path="+path, "x").fails(400, copywork.InvalidPath, "path")
	}
	c.do("DELETE "+box+"/file?recursive=true&path=/d/.", "").fails(400, copywork.InvalidPath, "/.")
	c.lacks("f")
	for _, limit := range []string{"0", "-1", "x", "99999999999999999999"} {
		c.do("GET /v1/work?limit="+limit, "").fails(400, copywork.InvalidRequest, "limit")
	}
	c.do("GET "+box+"/archive?path=/&include=%5B", "").fails(400, copywork.InvalidRequest, "[")
	c.do("GET /v1/sandboxes/a%2Fb/stat?path=/", "").fails(400, copywork.InvalidRequest, "sandbox name")
}

func badRoutes(c caller) {
	// A redirect would look like a success to `curl -f`.
	for _, path := range []string{"/", "/v2/work", "/v1/work/", "/v1/sandboxes//file", "//v1/work",
		"/v1/sandboxes/../file"} {
		c.do("PUT "+c.URL+path, "x").fails(404, copywork.NotFound, "no such route")
	}
	c.do("POST "+box+"/file?path=/f", "x").with("Allow: DELETE, GET, HEAD, PUT").fails(405, copywork.InvalidRequest, "PUT")
}

func badHeaders(c caller) {
	put := "PUT " + c.ticket("in", "/f").Link
	for header, cause := range map[string]string{
		"Upload-Offset: x": "Upload-Offset", "Upload-Length: -1": "Upload-Length", "Upload-Complete: no": "Upload-Complete",
		"Upload-Complete: ?0": "Sluice-Claim", "Sluice-Attempt: x": "Sluice-Attempt", "Sluice-Shape: {": "Sluice-Shape",
		"Content-Range: bytes 0-0/1": "Content-Range", "Repr-Digest: sha-256=abc": "Repr-Digest",
	} {
		c.do(put, "x", header).fails(400, copywork.InvalidRequest, cause)
	}
	c.do(put, "x", "Content-Encoding: gzip").fails(415, copywork.InvalidRequest, "Content-Encoding")
	c.raw(c.head("GET /healthz", "X-Big: "+strings.Repeat("x", 80_000))).reply().is(431)
}

func badLengths(c caller) {
	const put = "PUT " + box + "/file?path=/measured"
	for _, length := range []int{100, 100_000} {
		c.raw(c.head(put, fmt.Sprint("Content-Length: ", length))+"short").
			hangUp().
			reply().
			fails(400, copywork.InvalidRequest, "after 5 of", "Content-Length")
	}
	c.raw(c.head(put, "Transfer-Encoding: chunked")+"5\r\nshort\r\nzz\r\n").
		reply().
		fails(400, copywork.InvalidRequest, "chunks")
	c.raw(c.head(put, "Content-Length: -5")).reply().is(400)
	c.raw(c.head(put, "Content-Length: 2000000")).reply().fails(413, copywork.LimitExceeded, "max_blob_bytes")
	// A client that sends it all before it listens gets the answer too.
	c.raw(c.head(put, "Content-Length: 8000000")+strings.Repeat("x", 8_000_000)).
		reply().
		fails(413, copywork.LimitExceeded, "max_blob_bytes")
	c.do("PUT "+c.ticket("in", "/measured").Link, "short", "Upload-Length: 6").
		fails(400, copywork.InvalidRequest, "Upload-Length")
	c.do("PUT "+c.ticket("in", "/measured").Link, "short", "Upload-Length: 4").
		fails(400, copywork.InvalidRequest, "more bytes")
	c.lacks("measured")
}

func flood(admin caller) {
	const callers, tries = 16, 60
	ticket, logged := admin.ticket("in", "/flooded"), len(admin.Hub.Log())
	var flooding sync.WaitGroup
	for i := range callers {
		flooding.Go(func() {
			for try := range tries {
				guess := fmt.Sprint(i, try)
				rig.Equal(admin.t, "a wrong token's status", admin.as(admin.t, ticket.Token+guess).do("PUT "+ticket.URL, "").status,
					404)
				rig.Equal(admin.t, "a wrong key's status", admin.as(admin.t, admin.secret+guess).do("GET /v1/work", "").status, 401)
			}
		})
	}
	defer flooding.Wait()
	admin.do("PUT "+box+"/file?path=/meanwhile", large).is(200)
	flooding.Wait()
	if lines := strings.Count(admin.Hub.Log()[logged:], "\n"); lines > callers {
		admin.t.Errorf("strangers made the hub log %d lines", lines)
	}
	admin.do("PUT "+ticket.Link, "unharmed").is(200)
}
