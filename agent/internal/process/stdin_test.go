package process

import (
	"errors"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/live"
	"example.com/sluice/internal/streams"
	"example.com/sluice/internal/testkit"
)

// recorder is a command that notes its input.
type recorder struct {
	Command
	got strings.Builder
}

func (r *recorder) WriteInput(p []byte) error {
	r.got.Write(p)
	return nil
}

func (r *recorder) CloseInput() error { return r.WriteInput([]byte("<eof>")) }

func newRecorded(terminal *copywork.TerminalSize) (*Process, *recorder) {
	work := copywork.Work{Request: copywork.Request{Command: &copywork.Command{Terminal: terminal}}}
	p, command := NewTable(Limits{}).Add(work, true), &recorder{}
	p.Connect(command)
	return p, command
}

func TestEachClientsInputIsTakenOnce(t *testing.T) {
	for name, c := range map[string]struct {
		terminal *copywork.TerminalSize
		want     string
	}{
		"a pipe":     {nil, "abcXde..<eof>"},
		"a terminal": {&copywork.TerminalSize{}, "abcXde..<eof>Y"},
	} {
		p, command := newRecorded(c.terminal)
		for _, in := range []struct {
			client string
			offset int64
			text   string
			eof    bool
		}{
			{"one", 0, "abc", false}, {"two", 0, "X", false}, {"one", 0, "ab", false}, {"one", 2, "cde", false},
			{"", 0, ".", false}, {"", 0, ".", false},
			{"one", 5, "", true}, {"one", 3, "de", true}, {"two", 1, "Y", false},
		} {
			p.write(t.Context(), in.client, in.offset, live.Input{Data: []byte(in.text), EOF: in.eof})
		}
		if got := command.got.String(); got != c.want {
			t.Errorf("%s got %q, want %q", name, got, c.want)
		}
	}
}

func TestAForgottenClientCannotGoOn(t *testing.T) {
	p, _ := newRecorded(nil)
	for i := range maxClients + 1 {
		p.write(t.Context(), strconv.Itoa(i), 0, live.Input{Data: []byte("a")})
	}
	if _, err := p.newInputQueue(live.Target{Client: "0", InputOffset: 1}); !errors.Is(err, copywork.Conflict) {
		t.Errorf("the oldest client gets %v", err)
	}
	q, err := p.newInputQueue(live.Target{Client: "1", InputOffset: 1})
	testkit.Must(t, err)
	q.close()
}

// replies is a call that decodes what is flushed to it.
type replies struct {
	held   []byte
	frames chan streams.Frame
	input  chan func(live.Input)
}

func (r *replies) Begin(live.Head)                  {}
func (r *replies) OnInput(receive func(live.Input)) { r.input <- receive }

func (r *replies) Write(p []byte) (int, error) {
	r.held = append(r.held, p...)
	return len(p), nil
}

func (r *replies) Flush() (err error) {
	for len(r.held) > 0 && err == nil {
		var frame streams.Frame
		frame, r.held, err = streams.Cut(r.held)
		r.frames <- frame
	}
	return err
}

func TestTheLastInputIsAcknowledgedAlthoughItEndsTheCommand(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table := NewTable(Limits{Attachments: 1, SandboxAttachments: 1})
		p := table.Add(copywork.Work{ID: "w", Request: copywork.Request{Command: &copywork.Command{}}}, true)
		p.Connect(&recorder{})
		call := &replies{frames: make(chan streams.Frame, 8), input: make(chan func(live.Input), 1)}
		go func() {
			defer close(call.frames)
			_ = table.Attach(t.Context(), live.Target{Work: "w", Output: live.FollowOutput, SendsInput: true}, call)
		}()
		<-call.frames
		(<-call.input)(live.Input{Data: []byte("quit\n")})
		synctest.Wait()
		p.Remove()
		if last := <-call.frames; last.Input.Offset != 5 {
			t.Errorf("the last frame is %+v", last)
		}
	})
}
