package httpapi

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"io"
	"unicode/utf8"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/broker"
	"example.com/sluice/hub/internal/budget"
)

// A guest decides how long the lines of a search's result are, and a caller how slowly they are taken. This file keeps
// the hub's memory bounded whatever both do.

const (
	// maxShortLine is the longest line of JSON that a search may hold without borrowing memory.
	maxShortLine = 32 << 10
	// textPiece is how much of a match's text is encoded at once. Escaping can make it six times as long.
	textPiece = 3 << 10
)

// matchReader decodes the matches of a search. It waits for memory before it takes in a long line.
type matchReader struct {
	*lineReader[copywork.Match]
	owner    string
	borrowed bool
}

func newMatchReader(c *call, read *broker.LiveRead) *matchReader {
	return &matchReader{lineReader: newLineReader[copywork.Match](read, maxLine), owner: budget.Owner(c.ctx)}
}

// nextMatch returns the next match, or io.EOF. The caller must call release once it has sent the match.
func (r *matchReader) nextMatch(ctx context.Context) (copywork.Match, error) {
	for !r.hasLine() && len(r.pending) <= maxShortLine {
		more, err := r.read.Next(ctx)
		if err != nil {
			break // The read gives the same error again below.
		}
		r.pending = append(r.pending, more...)
	}
	if r.searched > maxShortLine && !r.borrowed {
		if err := budget.Outgoing.Take(ctx, r.owner, maxLine); err != nil {
			return copywork.Match{}, err
		}
		r.borrowed = true
	}
	match, _, err := r.next(ctx)
	return match, err
}

// hasShortLine reports whether nextMatch can return without waiting.
func (r *matchReader) hasShortLine() bool { return r.hasLine() && r.searched <= maxShortLine }

func (r *matchReader) release() {
	if r.borrowed {
		r.pending = bytes.Clone(r.pending) // This lets go of the long line.
		r.borrowed = false
		budget.Outgoing.Release(r.owner, maxLine)
	}
}

// encodeMatch writes the JSON of a match. It encodes a long text a piece at a time.
func encodeMatch(w io.Writer, match copywork.Match) error {
	text := match.Text
	if len(text) <= textPiece {
		return json.NewEncoder(w).Encode(match)
	}
	match.Text = ""
	object, err := json.Marshal(match)
	if err != nil {
		return err
	}
	// The path cannot contain this, since its own quotation marks are escaped.
	const emptyText = `,"text":""`
	before, after, _ := bytes.Cut(object, []byte(emptyText))
	if _, err := w.Write(append(bytes.Clone(before), `,"text":"`...)); err != nil {
		return err
	}
	if err := writeEscaped(w, text); err != nil {
		return err
	}
	if !utf8.ValidString(text) {
		if err := writeExactText(w, text); err != nil {
			return err
		}
	}
	_, err = io.WriteString(w, `"`+string(after)+"\n")
	return err
}

// writeEscaped writes text as the inside of a JSON string.
func writeEscaped(w io.Writer, text string) error {
	for text != "" {
		end := min(textPiece, len(text))
		for extra := 1; extra < utf8.UTFMax && end < len(text) && !utf8.RuneStart(text[end]); extra++ {
			end++ // A piece must not end inside a character.
		}
		quoted, err := json.Marshal(text[:end])
		if err != nil {
			return err
		}
		if _, err := w.Write(quoted[1 : len(quoted)-1]); err != nil {
			return err
		}
		text = text[end:]
	}
	return nil
}

// writeExactText closes the field text, and writes the field text_b64 up to its closing quotation mark.
func writeExactText(w io.Writer, text string) error {
	if _, err := io.WriteString(w, `","text_b64":"`); err != nil {
		return err
	}
	encoder := base64.NewEncoder(base64.StdEncoding, w)
	if _, err := io.WriteString(encoder, text); err != nil {
		return err
	}
	return encoder.Close()
}
