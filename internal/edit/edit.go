// Package edit has the rules for replacing text in a guest's file, which the client's Edit and the MCP server share.
package edit

import (
	"context"
	"errors"
	"strings"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/backoff"
)

const (
	// maxSize bounds the file, which an edit holds in memory.
	maxSize = 16 << 20
	// timeout is how long Retry keeps trying while others change the file.
	timeout = 2 * time.Minute
)

// Retry calls attempt, which reads a file and writes it on the condition that it has not changed. It calls attempt
// again for as long as another editor gets there first.
func Retry(ctx context.Context, attempt func() error) error {
	began := time.Now()
	delays := backoff.Backoff{Min: 2 * time.Millisecond, Max: 200 * time.Millisecond}
	for {
		err := attempt()
		changed := errors.Is(err, copywork.PreconditionFailed) || errors.Is(err, copywork.SourceChanged)
		if !changed || time.Since(began) > timeout {
			return err
		}
		if err := delays.Wait(ctx); err != nil {
			return err
		}
	}
}

// Buffer holds the content of a file that is to be edited, up to 16 MiB.
type Buffer struct {
	// Name names the file in the error for one that is too large, and Remedy says what to do then.
	Name, Remedy string
	text         strings.Builder
}

func (b *Buffer) Write(p []byte) (int, error) {
	if b.text.Len()+len(p) > maxSize {
		return 0, copywork.Errorf(copywork.LimitExceeded, "%s is larger than an edit's limit of %d bytes", b.Name, maxSize).
			WithRemedy(b.Remedy)
	}
	return b.text.Write(p)
}

func (b *Buffer) String() string { return b.text.String() }

var toCRLF = strings.NewReplacer("\r\n", "\r\n", "\n", "\r\n")

// ErrAmbiguous says that the text to replace is in the file several times. The caller adds a remedy.
var ErrAmbiguous = copywork.Errorf(copywork.Conflict, "the text to replace is in the file more than once")

// Replace replaces oldText by newText. Unless all is set, oldText must occur exactly once. In content whose lines all
// end in CRLF, a "\n" in either text stands for CRLF.
func Replace(content, oldText, newText string, all bool) (string, error) {
	if lines := strings.Count(content, "\n"); lines > 0 && lines == strings.Count(content, "\r\n") {
		oldText = toCRLF.Replace(oldText)
		newText = toCRLF.Replace(newText)
	}
	first := strings.Index(content, oldText)
	switch {
	case first < 0:
		return "", copywork.Errorf(copywork.Conflict, "the text to replace is not in the file").
			WithRemedy("Nothing was changed. Read the file again, and match its text exactly, spaces included.")
	case first != strings.LastIndex(content, oldText) && !all:
		return "", ErrAmbiguous
	}
	return strings.ReplaceAll(content, oldText, newText), nil
}
