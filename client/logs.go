package client

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/wire"
)

// LogOptions adjusts Logs.
type LogOptions struct {
	// Offset is where to start. It counts the bytes of stdout and stderr together, and those of any gaps.
	Offset int64
	// Follow goes on until the command has ended, across broken connections and restarts.
	Follow bool
	// Stdout and Stderr get the output, or discard it if nil.
	Stdout, Stderr io.Writer
	// OnGap, if set, is told of output that is no longer kept.
	OnGap func(copywork.Gap)
}

// Logs writes the output of a command, and returns the command's receipt as it then stands. A command that has failed
// is not an error of this call. Logs never holds the command up.
func (c *Client) Logs(ctx context.Context, id string, opts LogOptions) (copywork.Receipt, error) {
	if err := copywork.CheckLabel("work id", id); err != nil {
		return copywork.Receipt{}, err
	}
	query := url.Values{"wait": {time.Duration(c.wait).String()}, "offset": {strconv.FormatInt(opts.Offset, 10)}}
	setFlag(query, "follow", opts.Follow)
	l := &liveCall{
		Client:  c,
		request: request{method: http.MethodGet, path: workPath(id) + "/output", query: query},
		timeout: time.Duration(c.wait) + c.policy.Stall,
	}
	to := newOutputSink(opts.Stdout, opts.Stderr, opts.OnGap)
	var receipt copywork.Receipt
	err := endlessly(ctx, l, func(line outputLine) error {
		if line.receipt != nil {
			receipt = *line.receipt
			return errEnded
		}
		if line.Offset > 0 {
			query.Set("offset", strconv.FormatInt(line.Offset, 10))
		}
		return to.writeLine(line.Output)
	})
	if errors.Is(err, errEnded) {
		return receipt, nil
	}
	return receipt, typed(ctx, err)
}

// errEnded stops a stream that has brought its receipt.
var errEnded = errors.New("the stream has ended")

// outputLine is a line of GET /output, which is a piece of output or the receipt.
type outputLine struct {
	wire.Output
	receipt *copywork.Receipt
}

func (l *outputLine) UnmarshalJSON(data []byte) error {
	var probe struct {
		wire.Output
		ID string
	}
	if err := json.Unmarshal(data, &probe); err != nil || probe.ID == "" {
		l.Output = probe.Output
		return err
	}
	return json.Unmarshal(data, &l.receipt)
}

// outputSink is where a command's output goes.
type outputSink struct {
	stdout, stderr io.Writer
	onGap          func(copywork.Gap)
	// cutOff says that the gap without a size has been reported. Each new connection brings it again.
	cutOff bool
}

func newOutputSink(stdout, stderr io.Writer, onGap func(copywork.Gap)) *outputSink {
	return &outputSink{stdout: orDiscard(stdout), stderr: orDiscard(stderr), onGap: onGap}
}

func (s *outputSink) gap(gap copywork.Gap) {
	if s.onGap != nil && (gap.Bytes > 0 || !s.cutOff) {
		s.onGap(gap)
	}
	s.cutOff = s.cutOff || gap.Bytes == 0
}

func (s *outputSink) writeLine(out wire.Output) (err error) {
	if out.Gap != nil {
		s.gap(*out.Gap)
	}
	if data := append(out.StdoutB64, out.Stdout...); len(data) > 0 {
		_, err = s.stdout.Write(data)
	}
	if data := append(out.StderrB64, out.Stderr...); len(data) > 0 && err == nil {
		_, err = s.stderr.Write(data)
	}
	return err
}
