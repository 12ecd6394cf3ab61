//go:build containers

package containers

import (
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"strings"
	"testing"

	"github.com/coder/websocket"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// ask makes a request of the API as the admin, and checks its status. request is a method, a space and a path.
func (s fixture) ask(status int, request, body string, headers ...string) string {
	s.T.Helper()
	return s.askWith(status, request, strings.NewReader(body), headers...)
}

func (s fixture) askWith(status int, request string, body io.Reader, headers ...string) string {
	s.T.Helper()
	method, path, _ := strings.Cut(request, " ")
	req, err := http.NewRequestWithContext(s.T.Context(), method, s.URL+path, body)
	testkit.Must(s.T, err)
	req.Header.Set("Authorization", "Bearer "+s.Config.Key)
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		req.Header.Set(name, value)
	}
	resp, err := s.HTTP().Do(req)
	testkit.Must(s.T, err)
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	testkit.Must(s.T, err)
	if resp.StatusCode != status {
		s.T.Fatalf("%s answered %d, want %d: %s", request, resp.StatusCode, status, answer)
	}
	return string(answer)
}

func TestTheRoutesOfCommands(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s, b := serve(t, e.source(true)+"exec_any_user = true\n"), e.run(t, "")
		exec := "POST /v1/sandboxes/" + b.name + "/exec"
		output := func(body string, headers ...string) string {
			stdout, _ := lines(t, s.ask(200, exec, body, headers...))
			return stdout
		}
		const secret = "hush-hush-stdin"
		rig.Equal(
			t,
			"with stdin",
			output(`{"args":["sh","-c","id -u; wc -c"],"user":"app","stdin":"`+secret+`"}`, "Idempotency-Key: a"),
			"1234\n15\n",
		)
		for _, dir := range []string{s.HubDir, s.Agent.StateDir} {
			encoded := base64.StdEncoding.EncodeToString([]byte(secret))
			rig.Equal(
				t,
				"the files that have the input",
				rig.Run(t, rig.Command("grep", nil, "-rl", "-e", secret, "-e", encoded, dir)).Stdout,
				"",
			)
		}
		s.ask(409, exec, `{"args":["sh","-c","id -u; wc -c"],"user":"app","stdin":"other"}`, "Idempotency-Key: a")
		rig.Equal(t, "with stdin_b64", output(`{"args":["cat"],"stdin_b64":"/wA="}`), "\xff\x00")
		s.ask(400, exec, `{"args":["cat"],"stdin":"a","stdin_b64":"YQ=="}`)
		s.ask(400, exec, `{"args":["cat"],"interactive":true}`)
		s.ask(400, exec, `{"args":["cat"],"background":true,"interactive":true,"stdin":"a"}`)
		s.ask(400, exec+"?detach=true", `{"args":["cat"],"background":true}`)
		rig.Contains(t, s.ask(400, exec, `{"args":["absent"],"background":true}`), "not found")

		start := func(body string) string {
			return "/v1/work/" + rig.Decode[copywork.Receipt](t, s.ask(202, exec, body)).ID
		}
		work := start(`{"args":["sh","-c","cat; exit 2"],"background":true,"interactive":true}`)
		input := "POST " + work + "/input"
		rig.Contains(t, s.ask(200, input, "one "), `"offset":4`)
		s.ask(200, input+"?client=c", "two ")
		s.ask(200, input+"?client=c&offset=0", "two \xe2\x82")
		rig.Contains(t, s.ask(409, input+"?client=c&offset=99", "lost"), "has 6 bytes")
		s.ask(400, input+"?offset=4", "whose")
		s.ask(400, input, "damaged", "Content-MD5: 1B2M2Y8AsgTpgAmY7PhCfg==")
		rig.Contains(t, s.ask(200, input+"?client=c&offset=6&eof=true", "\xac"), `"closed":true`)
		all := s.ask(200, "GET "+work+"/output?follow=true", "")
		stdout, receipt := lines(t, all)
		rig.Equal(t, "the output", stdout, "one two €")
		rig.Equal(t, "the exit code", receipt.Exit.Code, 2)
		rig.Contains(t, all, `€","offset":11}`)
		rig.Contains(t, s.ask(409, input, "late"), "has ended")

		work = start(`{"args":["sh","-c","trap 'echo got' USR1; echo ready; while :; do sleep 0.1; done"],"background":true}`)
		id := strings.TrimPrefix(work, "/v1/work/")
		s.awaitLog(id, "ready")
		rig.Contains(t, s.ask(400, "POST "+work+"/input", "a"), "not interactive")
		s.ask(204, "POST "+work+"/signal", `{"signal":"USR1"}`, "Idempotency-Key: once")
		s.awaitLog(id, "got")
		s.ask(204, "POST "+work+"/signal", `{"signal":"STOP"}`, "Idempotency-Key: once")
		s.ask(204, "POST "+work+"/signal", `{"signal":"CONT"}`)
		s.ask(204, "POST "+work+"/signal", `{"signal":"STOP"}`, "Idempotency-Key: once")
		s.ask(204, "POST "+work+"/signal", "")
		rig.Equal(t, "the exit code, since the repeat did not stop it", s.Sluice("work", "wait", id).Exit, 143)

		work = start(`{"args":["sh","-c","cat; exec sleep 991"],"background":true,"interactive":true}`)
		s.ask(200, "POST "+work+"/input?eof=true", testkit.NoiseString(1, 3<<20))
		rig.Contains(t, s.ask(409, "POST "+work+"/input", "late"), "input is closed", "only 0 bytes")

		work = start(`{"args":["head","-c","5"],"background":true,"interactive":true}`)
		rig.Contains(t, s.askWith(409, "POST "+work+"/input", new(endless)), "has ended")
	}, docker)
}

// socket is a WebSocket of GET /attach, together with the connection under it.
type socket struct {
	*websocket.Conn
	t   testing.TB
	raw net.Conn
}

func (s fixture) attach(id string) *socket {
	sock := &socket{t: s.T}
	trace := &httptrace.ClientTrace{GotConn: func(got httptrace.GotConnInfo) { sock.raw = got.Conn }}
	options := &websocket.DialOptions{
		HTTPClient: &http.Client{Transport: s.HTTP().Transport},
		HTTPHeader: http.Header{"Authorization": {"Bearer " + s.Config.Key}},
	}
	var err error
	traced := httptrace.WithClientTrace(s.T.Context(), trace)
	target := s.URL + "/v1/work/" + id + "/attach"
	sock.Conn, _, err = websocket.Dial(traced, target, options) //nolint:bodyclose // The library closes it.
	testkit.Must(s.T, err)
	s.T.Cleanup(func() { _ = sock.CloseNow() })
	sock.SetReadLimit(-1)
	return sock
}

func (s *socket) send(kind websocket.MessageType, message string) {
	testkit.Must(s.t, s.Write(s.t.Context(), kind, []byte(message)))
}

// rest reads to the end, and returns the stdout, and the last text message together with why the socket was closed.
func (s *socket) rest() (stdout, end string) {
	var output strings.Builder
	for {
		kind, message, err := s.Read(s.t.Context())
		switch {
		case err != nil:
			return output.String(), end + " " + err.Error()
		case kind == websocket.MessageText:
			end = string(message)
		case message[0] == 1:
			output.Write(message[1:])
		}
	}
}

func TestTheWebSocketOfACommand(t *testing.T) {
	each(t, func(t *testing.T, e *engine) {
		s, b := serve(t, e.source(true)), e.run(t, "")
		// This client knows nothing of windows or acknowledgements.
		const process = `{"sandbox":%q,"request":{"kind":"process","path":"/","command":{"args":["cat"],"interactive":true}}}`
		id := rig.Decode[copywork.Receipt](t, s.ask(201, "POST /v1/work", fmt.Sprintf(process, b.name))).ID
		plain, input := s.attach(id), testkit.NoiseString(1, 5<<20)
		go func() {
			_ = plain.Write(t.Context(), websocket.MessageBinary, []byte(input))
			_ = plain.Write(t.Context(), websocket.MessageText, []byte(`{"eof":true}`))
		}()
		stdout, end := plain.rest()
		rig.Equal(t, "whether the output is the input", stdout == input, true)
		rig.Contains(t, end, `"exit":{"code":0}`, "StatusNormalClosure")

		id = s.background(b, "exec cat", "-i")
		for text, want := range map[string]string{
			"hello": "not a JSON object", `{"signal":"INT"}`: "not a JSON object", `{"eof":true} x`: "not a JSON object",
			`{"resize":{"rows":1,"columns":1}}`: "no terminal",
		} {
			sock := s.attach(id)
			sock.send(websocket.MessageText, text)
			_, end := sock.rest()
			rig.Contains(t, end, want, "invalid_request")
		}
		for frame, want := range map[string]string{"\x82\x01a": "unmasked", "\x83\x80mask": "opcode", "\xf2\x80mask": "rsv"} {
			sock := s.attach(id)
			_, err := io.WriteString(sock.raw, frame)
			testkit.Must(t, err)
			_, end := sock.rest()
			rig.Contains(t, end, want)
		}
		rig.Contains(t, s.ask(426, "GET /v1/work/"+id+"/attach", ""), "takes a WebSocket")
		rig.Equal(t, "its output after all that", s.piped(strings.NewReader("fine"), "attach", id).Wait().OK().Stdout, "fine")
		s.piped(strings.NewReader("late"), "attach", id).Wait().Fails(ownFailure, copywork.NotRunning, "has ended")

		deaf := s.attach(s.background(b, "exec sleep 992"))
		deaf.send(websocket.MessageBinary, "input")
		_, end = deaf.rest()
		rig.Contains(t, end, "not interactive")
	}, docker)
}
