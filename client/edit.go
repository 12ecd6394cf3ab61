package client

import (
	"context"
	"errors"
	"strings"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/backoff"
)

// EditOptions adjusts Edit.
type EditOptions struct {
	// All replaces every occurrence of the text. Without it, the text must occur exactly once.
	All         bool
	FollowLinks bool
}

const (
	// maxEditSize bounds the file, which Edit holds in memory.
	maxEditSize = 16 << 20
	// editTimeout is how long Edit keeps trying while others change the file.
	editTimeout = 2 * time.Minute
)

// Edit replaces oldText by newText in a file of up to 16 MiB, which keeps its mode and owner. It writes only if the
// file is still as it was read, and otherwise reads it again, so editors that work at once lose none of each other's
// changes. In a file whose lines all end in CRLF, a "\n" in either text stands for CRLF.
//
// If oldText is not in the file, or is there several times without All, the error is [copywork.Conflict].
func (c *Client) Edit(
	ctx context.Context, file Remote, oldText, newText string, opts EditOptions,
) (copywork.Receipt, error) {
	if oldText == "" {
		return copywork.Receipt{}, copywork.Errorf(copywork.InvalidRequest, "the text to replace is empty").
			WithRemedy("Give some text that is in the file, or use WriteFile.")
	}
	began := time.Now()
	delays := backoff.Backoff{Min: 2 * time.Millisecond, Max: 200 * time.Millisecond}
	for {
		r, err := c.editOnce(ctx, file, oldText, newText, opts)
		changed := errors.Is(err, copywork.PreconditionFailed) || errors.Is(err, copywork.SourceChanged)
		if !changed || time.Since(began) > editTimeout {
			return r, err
		}
		if err := delays.Wait(ctx); err != nil {
			return r, typed(ctx, err)
		}
	}
}

func (c *Client) editOnce(
	ctx context.Context, file Remote, oldText, newText string, opts EditOptions,
) (copywork.Receipt, error) {
	entry, err := c.StatWith(ctx, file, StatOptions{FollowLinks: opts.FollowLinks})
	if err != nil {
		return copywork.Receipt{}, err
	}
	content := editBuffer{file: file}
	read, err := c.Read(ctx, file, &content, ReadOptions{FollowLinks: opts.FollowLinks})
	if err != nil {
		return read.Receipt, err
	}
	edited, err := replaceText(content.text.String(), oldText, newText, opts.All)
	if err != nil {
		return copywork.Receipt{}, copywork.AsError(err).Within("cannot edit " + file.String())
	}
	// The digest of what was read is exact for a file of any size, even if the guest wrote to it during the read.
	return c.WriteFile(ctx, file, strings.NewReader(edited), Options{
		Owner:       &copywork.Owner{UID: entry.UID, GID: entry.GID},
		FollowLinks: opts.FollowLinks,
		Condition:   copywork.Condition{IfMatch: []string{read.Receipt.SHA256}},
	})
}

// editBuffer holds a file's content, up to maxEditSize.
type editBuffer struct {
	file Remote
	text strings.Builder
}

func (b *editBuffer) Write(p []byte) (int, error) {
	if b.text.Len()+len(p) > maxEditSize {
		return 0, copywork.Errorf(copywork.LimitExceeded, "%s is larger than an edit's limit of %d bytes", b.file, maxEditSize).
			WithRemedy("Read it, change it, and write it with a Condition.")
	}
	return b.text.Write(p)
}

var toCRLF = strings.NewReplacer("\r\n", "\r\n", "\n", "\r\n")

func replaceText(content, oldText, newText string, all bool) (string, error) {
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
		return "", copywork.Errorf(copywork.Conflict, "the text to replace is in the file more than once").
			WithRemedy("Nothing was changed. Include more of the text around it, or replace all.")
	}
	return strings.ReplaceAll(content, oldText, newText), nil
}
