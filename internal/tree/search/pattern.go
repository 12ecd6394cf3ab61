package search

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"regexp"
	"regexp/syntax"

	"example.com/sluice/copywork"
)

const (
	// maxProgramSize bounds a compiled pattern, whose size decides the memory and the time for each byte. Counted
	// repetitions make a short pattern large.
	maxProgramSize = 10_000
	// maxUninterrupted bounds the product of a line's length and the program's size for a match that cannot be
	// canceled.
	maxUninterrupted = 1 << 22
)

// pattern matches one line at a time. It is safe for concurrent use.
type pattern struct {
	// regexp is nil if the pattern is just the text exact.
	regexp *regexp.Regexp
	size   int
	exact  []byte
	// Unless literals is empty, each matching line has one of them. If folded is set, they are in lower case, and the
	// line has one once its ASCII letters are in lower case too.
	literals []literal
	folded   bool
}

func compile(search copywork.Search) (*pattern, error) {
	expression := search.Pattern
	if search.Fixed {
		expression = regexp.QuoteMeta(expression)
	}
	isLiteral := search.Fixed || expression == regexp.QuoteMeta(expression)
	if isLiteral && !search.IgnoreCase && len(search.Pattern) <= maxLiteralBytes {
		p := &pattern{exact: []byte(search.Pattern)}
		if search.Pattern != "" {
			p.literals = []literal{newLiteral(p.exact)}
		}
		return p, nil
	}
	if search.IgnoreCase {
		expression = "(?i)" + expression
	}
	parsed, err := syntax.Parse(expression, syntax.Perl)
	if err != nil {
		return nil, invalidPattern(err)
	}
	p := &pattern{size: programSize(parsed)}
	if p.size > maxProgramSize {
		const message = "the pattern, with its repetitions written out, has more than the limit of %d parts"
		return nil, copywork.Errorf(copywork.LimitExceeded, message, maxProgramSize).
			WithRemedy("Use smaller counts in {n,m}, or use * or +.")
	}
	p.regexp, err = regexp.Compile(expression)
	if err != nil {
		return nil, invalidPattern(err)
	}
	p.literals, p.folded = requiredLiterals(parsed)
	return p, nil
}

func invalidPattern(err error) error {
	return copywork.Errorf(copywork.InvalidRequest, "the pattern is not valid: %v", err).
		WithRemedy("Patterns have RE2's syntax.")
}

// programSize estimates the instructions to which re compiles.
func programSize(re *syntax.Regexp) int {
	if re.Op == syntax.OpLiteral {
		return len(re.Rune)
	}
	size := 0
	for _, sub := range re.Sub {
		size += programSize(sub)
	}
	if re.Op == syntax.OpRepeat {
		// Each copy that is optional needs a branch too.
		size = size*max(re.Min, re.Max, 1) + max(re.Max-re.Min, 0)
	}
	return min(size+1, maxProgramSize+1)
}

func (p *pattern) matches(ctx context.Context, line []byte) (bool, error) {
	switch {
	case p.regexp == nil:
		return bytes.Contains(line, p.exact), nil
	case ctx.Err() != nil:
		return false, context.Cause(ctx)
	case len(line)*p.size > maxUninterrupted:
		return p.matchesStream(ctx, bytes.NewReader(line))
	}
	return p.regexp.Match(line), nil
}

// matchesStream matches a line without holding it in memory, and stops soon after ctx ends.
func (p *pattern) matchesStream(ctx context.Context, line io.Reader) (bool, error) {
	source := &cancelableReader{ctx: ctx, from: line}
	matched := p.regexp.MatchReader(bufio.NewReader(source))
	// Package regexp takes an error for the end of the line.
	return matched && source.err == nil, source.err
}

type cancelableReader struct {
	ctx  context.Context
	from io.Reader
	err  error
}

func (r *cancelableReader) Read(p []byte) (int, error) {
	if r.ctx.Err() != nil {
		r.err = context.Cause(r.ctx)
		return 0, r.err
	}
	n, err := r.from.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		r.err = err
	}
	return n, err
}
