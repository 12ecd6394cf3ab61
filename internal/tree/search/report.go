package search

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"io"
	"slices"
	"sync/atomic"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/live"
	"example.com/sluice/internal/tree"
)

// flushEvery is how long output may be held back to fill a message.
const flushEvery = 50 * time.Millisecond

// reporter writes the results of a search in order.
type reporter struct {
	volume  tree.Volume
	receipt *copywork.Receipt
	out     live.Output
	encoder *json.Encoder
	flush   *time.Ticker

	// searched counts the bytes of the batches that have been reported. The workers read it.
	searched atomic.Int64
	maxBytes int64
	// room is how many more matches may be written, and full is the limit that one more would hit.
	room int
	full limit
	// Lines of lastPath up to lastContext are the context of the last match.
	context     int64
	lastPath    string
	lastContext int64
}

func newReporter(s *Search, receipt *copywork.Receipt, out live.Output) *reporter {
	r := &reporter{
		volume:   s.volume,
		receipt:  receipt,
		out:      out,
		encoder:  json.NewEncoder(out),
		maxBytes: s.limits.Bytes,
		room:     s.limits.Matches,
		full:     limitMatches,
		context:  int64(s.req.Search.Context),
	}
	if asked := s.req.Search.Limit; asked > 0 && asked <= r.room {
		r.room = asked
		r.full = limitRequested
	}
	return r
}

// run reports the batches until one fails or hits a limit. It then calls stop, and discards the rest.
func (r *reporter) run(batches <-chan *batch, stop func()) error {
	r.flush = time.NewTicker(flushEvery)
	defer r.flush.Stop()
	for {
		b, more, err := receive(r, batches)
		if more {
			err = r.reportBatch(b)
		}
		if err == nil && more {
			continue
		}
		stop()
		if more {
			discard(b)
		}
		for b := range batches {
			discard(b)
		}
		return err
	}
}

// receive waits for a value, and meanwhile flushes the output now and then.
func receive[T any](r *reporter, from <-chan T) (value T, more bool, err error) {
	for {
		select {
		case value, more = <-from:
			return value, more, nil
		case <-r.flush.C:
			if err := r.out.Flush(); err != nil {
				return value, false, err
			}
		}
	}
}

func discard(b *batch) {
	for results := range b.results {
		b.acknowledge(results)
	}
}

// acknowledge lets the worker go on, if it waits for a long text to be copied. Only the last result can have one.
func (b *batch) acknowledge(results []result) {
	if results[len(results)-1].long != nil {
		b.copied <- struct{}{}
	}
}

func (r *reporter) reportBatch(b *batch) error {
	for {
		results, more, err := receive(r, b.results)
		if err != nil {
			return err
		}
		if !more {
			break
		}
		err = r.reportAll(results)
		b.acknowledge(results)
		if err != nil {
			return err
		}
	}
	r.receipt.Files += b.files
	r.receipt.Bytes += b.bytes
	if r.searched.Add(b.bytes) > r.maxBytes {
		return limitBytes
	}
	return b.err
}

func (r *reporter) reportAll(results []result) error {
	for _, found := range results {
		switch {
		case r.searched.Load()+found.position > r.maxBytes:
			return limitBytes
		case found.skip != nil:
			r.receipt.AddSkips(1, *found.skip)
		case found.limit != "":
			r.noteLimit(found.limit)
		default:
			if err := r.reportLine(found.match, found.long); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *reporter) noteLimit(hit limit) {
	if !slices.Contains(r.receipt.Limits, string(hit)) {
		r.receipt.Limits = append(r.receipt.Limits, string(hit))
	}
}

// reportLine writes a line. Once there is no room, the search goes on only to learn whether that has cut a match off.
func (r *reporter) reportLine(match copywork.Match, long *io.SectionReader) error {
	switch {
	case !match.Context && r.room == 0:
		return r.full
	case !match.Context:
		r.room--
		r.lastPath = match.Path
		r.lastContext = match.Line + r.context
	case r.room == 0 && (match.Path != r.lastPath || match.Line > r.lastContext):
		return nil
	}
	if long != nil {
		return r.writeLong(match, long)
	}
	return r.encoder.Encode(match)
}

// writeLong writes a match whose text is still in its file. The text goes into the field text_b64, which a decoder
// prefers to the field text, and which can be written a piece at a time.
func (r *reporter) writeLong(match copywork.Match, text io.Reader) error {
	object, err := json.Marshal(match)
	if err != nil {
		return err
	}
	if _, err := r.out.Write(append(object[:len(object)-len("}")], `,"text_b64":"`...)); err != nil {
		return err
	}
	encoder := base64.NewEncoder(base64.StdEncoding, r.out)
	_, copyErr := io.Copy(encoder, text)
	closeErr := encoder.Close()
	if err := cmp.Or(copyErr, closeErr); err != nil {
		return r.volume.Explain(match.Path, err)
	}
	_, err = io.WriteString(r.out, "\"}\n")
	return err
}
