package fleet

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"example.com/sluice/copywork"
	"example.com/sluice/hub/internal/auth"
	"example.com/sluice/hub/internal/store"
	"example.com/sluice/internal/wire"
)

// A list of sandboxes combines the answers of many providers. A provider that fails, stays silent or never finishes
// its list causes a warning. It does not crowd out the other providers, or delay them for long.
const (
	maxSandboxes = 100_000 // of one provider
	askedAtOnce  = 32
	listTimeout  = 5 * time.Second
	// pageTime is how long a page is filled before it is returned, even if it is not full.
	pageTime = 15 * time.Second
)

// place is a cursor. It has the last sandbox that was listed, and how many of that provider's have been listed.
type place struct {
	sandbox, provider string
	listed            int
}

func parsePlace(cursor string) (p place) {
	p.sandbox, cursor, _ = strings.Cut(cursor, "@")
	p.provider, cursor, _ = strings.Cut(cursor, "@")
	listed, _ := strconv.ParseUint(cursor, 10, 31)
	p.listed = min(int(listed), maxSandboxes)
	return p
}

func (p place) String() string { return fmt.Sprintf("%s@%s@%d", p.sandbox, p.provider, p.listed) }

// Sandboxes returns a page of the sandboxes that key may touch, on the providers that
// are online.
func (f *Fleet) Sandboxes(
	ctx context.Context,
	key auth.Key,
	cursor string,
	limit int,
) (wire.Page[wire.Sandbox], error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	from := parsePlace(cursor)
	began := time.Now()
	page := wire.Page[wire.Sandbox]{Items: []wire.Sandbox{}}
	isWanted := func(p store.Provider) bool { return p.Name >= from.provider && key.Sandboxes().MatchProvider(p) }
	// The search starts just before the cursor's provider, whose name sorts after any beginning of that name.
	_, lastRune := utf8.DecodeLastRuneInString(from.provider)
	after := from.provider[:len(from.provider)-lastRune]
	for {
		batch, err := f.find(ctx, after, askedAtOnce, isWanted)
		if err != nil {
			return page, err
		}
		if len(batch) == 0 {
			break
		}
		after = batch[len(batch)-1].Name
		if time.Since(began) > pageTime {
			page.Next = place{provider: batch[0].Name}.String()
			break
		}
		// One more than fits shows whether there is a next page.
		for _, answer := range f.askAll(ctx, batch, from, limit-len(page.Items)+1, key) {
			(<-answer).addTo(&page, limit)
			if page.Next != "" {
				return page, nil
			}
		}
	}
	return page, context.Cause(ctx)
}

// listing is one provider's answer.
type listing struct {
	from  place
	found []wire.Sandbox
	err   error
}

func (f *Fleet) askAll(
	ctx context.Context,
	providers []store.Provider,
	from place,
	limit int,
	key auth.Key,
) (answers []chan listing) {
	silent := copywork.Errorf(copywork.Timeout, "it did not answer within %s", listTimeout)
	for _, p := range providers {
		link := f.Presence(p.Name).Link
		if link == nil {
			continue
		}
		l := listing{from: place{provider: p.Name}}
		answer := make(chan listing, 1)
		if p.Name == from.provider {
			l.from = from
		}
		answers = append(answers, answer)
		go func() {
			ctx, cancel := context.WithTimeoutCause(ctx, listTimeout, silent)
			defer cancel()
			isSeen := func(name string) bool { return key.Sandboxes().Match(name, p) }
			l.found, l.err = link.listSandboxes(ctx, l.from.sandbox, limit, isSeen)
			for i := range l.found {
				l.found[i].Pool = p.Pool
			}
			answer <- l
		}()
	}
	return answers
}

func (l listing) addTo(page *wire.Page[wire.Sandbox], limit int) {
	at := l.from
	for _, s := range l.found {
		if at.listed == maxSandboxes {
			l.err = fmt.Errorf("it has more than the limit of %d", maxSandboxes)
			break
		}
		if len(page.Items) == limit {
			page.Next = at.String()
			return
		}
		page.Items = append(page.Items, s)
		at.sandbox = s.Name
		at.listed++
	}
	if l.err != nil && !errors.Is(l.err, copywork.ProviderOffline) {
		page.Warnings = append(
			page.Warnings,
			fmt.Sprintf("sandboxes of the provider %s are missing: %.200s", at.provider, l.err),
		)
	}
}
