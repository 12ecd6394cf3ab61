package copywork

import (
	"encoding/json"
	"regexp"
	"strings"
)

// Search says what a search looks for. Each line of a file is matched by itself.
type Search struct {
	// Pattern is a regular expression in RE2's syntax. With Fixed, it is literal text.
	Pattern    string `json:"pattern"`
	Fixed      bool   `json:"fixed,omitempty"`
	IgnoreCase bool   `json:"ignore_case,omitempty"`
	// Context is how many lines before and after each match are included.
	Context int `json:"context,omitempty"`
	// MaxCount, if set, ends the search of each file after that many matching lines.
	MaxCount int `json:"max_count,omitempty"`
	// Limit, if set, ends the whole search after that many matching lines.
	Limit int `json:"limit,omitempty"`
}

func (s Search) check() error {
	const (
		maxPatternBytes = 4096
		maxContext      = 100
	)
	switch {
	case len(s.Pattern) > maxPatternBytes:
		return Errorf(LimitExceeded, "the pattern is longer than the limit of %d bytes", maxPatternBytes)
	case strings.Contains(s.Pattern, "\n"):
		return Errorf(InvalidRequest, "the pattern has a line break, and a search matches one line at a time").
			WithRemedy("Write alternatives as a|b.")
	case s.Context < 0 || s.MaxCount < 0 || s.Limit < 0:
		return Errorf(InvalidRequest, "a search's context, max_count and limit cannot be negative")
	case s.Context > maxContext:
		return Errorf(LimitExceeded, "%d lines of context are more than the limit of %d", s.Context, maxContext)
	case s.Pattern == "", s.Fixed && !s.IgnoreCase:
		return nil
	}
	expression := s.Pattern
	if s.Fixed {
		expression = regexp.QuoteMeta(expression)
	}
	if _, err := regexp.Compile(expression); err != nil {
		return Errorf(InvalidRequest, "the pattern is not valid: %v", err).
			WithRemedy("Patterns have RE2's syntax. To search for literal text, use -F (over HTTP, fixed=true).")
	}
	return nil
}

// Match is one line of a search's result.
type Match struct {
	// Path is relative to the searched directory. If one file was searched, it is that file's name.
	Path string `json:"path"`
	// Line counts from 1. Text is the line without its final "\n".
	Line int64  `json:"line"`
	Text string `json:"text"`
	// Context says that the line does not match, and is only near one that does.
	Context bool `json:"context,omitempty"`
	// Cut says that the line is longer than the agent's limit, and Text is only its start.
	Cut bool `json:"cut,omitempty"`
}

type (
	matchFields Match
	matchJSON   struct {
		*matchFields
		PathB64 []byte `json:"path_b64,omitempty"`
		TextB64 []byte `json:"text_b64,omitempty"`
	}
)

// MarshalJSON adds path_b64 and text_b64 for text that is not UTF-8.
func (m Match) MarshalJSON() ([]byte, error) {
	return json.Marshal(matchJSON{(*matchFields)(&m), exactBytes(m.Path), exactBytes(m.Text)})
}

// UnmarshalJSON prefers path_b64 and text_b64 to path and text.
func (m *Match) UnmarshalJSON(data []byte) error {
	in := matchJSON{matchFields: (*matchFields)(m)}
	err := json.Unmarshal(data, &in)
	preferExact(&m.Path, in.PathB64)
	preferExact(&m.Text, in.TextB64)
	return err
}
