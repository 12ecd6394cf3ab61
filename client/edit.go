package client

import (
	"context"
	"errors"
	"strings"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/edit"
)

// EditOptions adjusts Edit.
type EditOptions struct {
	// All replaces every occurrence of the text. Without it, the text must occur exactly once.
	All         bool
	FollowLinks bool
}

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
	var r copywork.Receipt
	err := edit.Retry(ctx, func() (err error) {
		r, err = c.editOnce(ctx, file, oldText, newText, opts)
		return err
	})
	return r, typed(ctx, err)
}

func (c *Client) editOnce(
	ctx context.Context, file Remote, oldText, newText string, opts EditOptions,
) (copywork.Receipt, error) {
	entry, err := c.StatWith(ctx, file, StatOptions{FollowLinks: opts.FollowLinks})
	if err != nil {
		return copywork.Receipt{}, err
	}
	content := edit.Buffer{Name: file.String(), Remedy: "Read it, change it, and write it with a Condition."}
	read, err := c.Read(ctx, file, &content, ReadOptions{FollowLinks: opts.FollowLinks})
	if err != nil {
		return read.Receipt, err
	}
	edited, err := edit.Replace(content.String(), oldText, newText, opts.All)
	if errors.Is(err, edit.ErrAmbiguous) {
		err = edit.ErrAmbiguous.WithRemedy("Nothing was changed. Include more of the text around it, or replace all.")
	}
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
