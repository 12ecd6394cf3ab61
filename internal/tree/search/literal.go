package search

import (
	"bytes"
	"encoding/binary"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Package regexp is many times slower than bytes.Index. So a search first looks through a whole buffer for text that
// every match must have, and runs the pattern only on the lines that have it.

const (
	maxLiterals = 16
	// maxLiteralBytes is the length of the longest pattern that a request may have.
	maxLiteralBytes = 4096
)

// requiredLiterals returns texts of which each match of re has at least one, or nothing if it knows none.
func requiredLiterals(re *syntax.Regexp) (literals []literal, folded bool) {
	folded = foldsCase(re)
	for _, text := range required(re) {
		exact := []byte(text[:min(len(text), maxLiteralBytes)])
		if folded {
			exact = appendLower(nil, exact)
		}
		literals = append(literals, newLiteral(exact))
	}
	return literals, folded
}

func foldsCase(re *syntax.Regexp) bool {
	return re.Op == syntax.OpLiteral && re.Flags&syntax.FoldCase != 0 || slices.ContainsFunc(re.Sub, foldsCase)
}

func required(re *syntax.Regexp) (texts []string) {
	switch {
	case re.Op == syntax.OpLiteral:
		for _, run := range strings.FieldsFunc(string(re.Rune), func(r rune) bool { return hasOtherForms(r, re.Flags) }) {
			texts = better(texts, []string{run})
		}
	case re.Op == syntax.OpCapture, re.Op == syntax.OpPlus, re.Op == syntax.OpRepeat && re.Min > 0:
		texts = required(re.Sub[0])
	case re.Op == syntax.OpConcat:
		for _, sub := range re.Sub {
			texts = better(texts, required(sub))
		}
	case re.Op == syntax.OpAlternate:
		for _, sub := range re.Sub {
			more := required(sub)
			if len(more) == 0 || len(texts)+len(more) > maxLiterals {
				return nil
			}
			texts = append(texts, more...)
		}
	}
	return texts
}

// hasOtherForms reports whether r matches anything besides its own bytes and their other case in ASCII. U+FFFD
// matches any byte that is not UTF-8, and even "k" folds to the Kelvin sign.
func hasOtherForms(r rune, flags syntax.Flags) bool {
	if flags&syntax.FoldCase != 0 {
		for other := unicode.SimpleFold(r); other != r; other = unicode.SimpleFold(other) {
			if max(r, other) >= utf8.RuneSelf {
				return true
			}
		}
	}
	return r == utf8.RuneError
}

// better returns the set whose shortest text is longer, since fewer lines will have that.
func better(a, b []string) []string {
	if shortest(b) > shortest(a) {
		return b
	}
	return a
}

func shortest(texts []string) int {
	if len(texts) == 0 {
		return 0
	}
	return len(slices.MinFunc(texts, func(a, b string) int { return len(a) - len(b) }))
}

// literal is a text to look for.
type literal struct {
	text []byte
	// rare is the index of its least common byte. bytes.Index is fastest when a text starts with a rare byte.
	rare int
}

// commonBytes lists the bytes that are common in source code and prose, roughly from the least to the most common.
const commonBytes = "ECRSTA_:=\"yvbx21g.h()m,/fpu0dclsoianr\tte "

func newLiteral(text []byte) literal {
	l := literal{text: text}
	for i, b := range text {
		if strings.IndexByte(commonBytes, b) < strings.IndexByte(commonBytes, text[l.rare]) {
			l.rare = i
		}
	}
	return l
}

// index returns the first position of the literal in text that is not before from, or len(text) if there is none.
func (l literal) index(text []byte, from int) int {
	for ; from+len(l.text) <= len(text); from++ {
		i := bytes.Index(text[from+l.rare:], l.text[l.rare:])
		if i < 0 {
			break
		}
		from += i
		if bytes.HasPrefix(text[from:], l.text[:l.rare]) {
			return from
		}
	}
	return len(text)
}

// finder finds a pattern's literals in one text after another.
type finder struct {
	*pattern
	text, lowered []byte
	// next has the position at which each literal was last found, so that no part of the text is read twice.
	next [maxLiterals]int
}

func (f *finder) reset(text []byte) {
	f.text = text
	if f.folded && len(f.literals) > 0 {
		f.lowered = appendLower(f.lowered[:0], text)
		f.text = f.lowered
	}
	for i := range f.literals {
		f.next[i] = -1
	}
}

// candidate returns a position in the first line at or after from that may match, or -1 if there is no such line.
func (f *finder) candidate(from int) int {
	if len(f.literals) == 0 {
		return from
	}
	for i, l := range f.literals {
		if f.next[i] < from {
			f.next[i] = l.index(f.text, from)
		}
	}
	if first := slices.Min(f.next[:len(f.literals)]); first < len(f.text) {
		return first
	}
	return -1
}

// appendLower appends text with its ASCII letters in lower case. It converts eight bytes at a time.
func appendLower(to, text []byte) []byte {
	const ones = 0x0101010101010101
	to = slices.Grow(to, len(text))
	for ; len(text) >= 8; text = text[8:] {
		word := binary.LittleEndian.Uint64(text)
		low := word & (0x7f * ones)
		// The top bit of each byte says whether that byte is ASCII, at least 'A', and not above 'Z'.
		upper := (low + (0x80-'A')*ones) &^ (low + (0x7f-'Z')*ones) &^ word & (0x80 * ones)
		to = binary.LittleEndian.AppendUint64(to, word|upper>>2)
	}
	for _, b := range text {
		if 'A' <= b && b <= 'Z' {
			b += 'a' - 'A'
		}
		to = append(to, b)
	}
	return to
}
