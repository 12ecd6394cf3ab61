package httpapi

import (
	"cmp"
	"errors"
	"io/fs"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/config"
	"example.com/sluice/internal/wire"
)

func invalid(format string, args ...any) *copywork.Error {
	return copywork.Errorf(copywork.InvalidRequest, format, args...).WithRemedy("See /v1/openapi.json.")
}

func (c *call) parseQuery(in inputs) (err error) {
	if c.query, err = url.ParseQuery(c.r.URL.RawQuery); err != nil {
		return invalid("the query is malformed: percent-encode each value, ';' and '%%' included")
	}
	for name, values := range c.query {
		if !slices.Contains(in.params, name) {
			return invalid("%.40q is not a parameter of this route, which takes: %s", name,
				cmp.Or(strings.Join(in.params, ", "), "none"))
		}
		if len(values) > 1 && !slices.Contains(in.repeatable, name) {
			return invalid("the parameter %s is given %d times", name, len(values))
		}
	}
	return nil
}

// param parses one query parameter. It keeps the first error in c.invalid, so that a handler can read all its
// parameters and check once.
func param[T any](c *call, name string, fallback T, want string, parse func(string) (T, error)) T {
	if !c.query.Has(name) {
		return fallback
	}
	value, err := parse(c.query.Get(name))
	if err != nil {
		c.reject(invalid("the parameter %s takes %s, not %.60q", name, want, c.query.Get(name)))
	}
	return value
}

// reject keeps err in c.invalid, unless that has an earlier error. err may be nil.
func (c *call) reject(err error) { c.invalid = cmp.Or(c.invalid, err) }

func (c *call) flag(name string) bool {
	return param(
		c,
		name,
		false,
		"true or false",
		func(s string) (bool, error) { return strconv.ParseBool(cmp.Or(s, "true")) },
	)
}

func (c *call) count(name string, fallback int64) int64 {
	return param(c, name, fallback, "a whole number", parseCount)
}

// maxCount is as good as no limit, and fits an int on every platform.
const maxCount = math.MaxInt32

// positive reads a number of at least 1. It returns 0 if the parameter is left out.
func (c *call) positive(name string) int {
	n := c.count(name, 0)
	if n == 0 && c.query.Has(name) {
		c.reject(invalid("the parameter %s must be at least 1", name))
	}
	return int(min(n, maxCount))
}

func parseCount(s string) (int64, error) {
	n, err := strconv.ParseUint(s, 10, 63)
	return int64(n), err
}

func (c *call) wait(fallback time.Duration) time.Duration { return c.duration(paramWait, fallback) }

func (c *call) duration(name string, fallback time.Duration) time.Duration {
	return param(c, name, fallback, "a duration such as 30s", func(s string) (time.Duration, error) {
		var d config.Duration
		err := d.UnmarshalText([]byte(s))
		return time.Duration(d), err
	})
}

func (c *call) mode() *fs.FileMode {
	return param(c, paramMode, nil, "octal permission bits up to 0777", func(s string) (*fs.FileMode, error) {
		bits, err := strconv.ParseUint(s, 8, 9)
		return new(fs.FileMode(bits)), err
	})
}

func (c *call) time(name string) time.Time {
	return param(c, name, time.Time{}, "an RFC 3339 time", func(s string) (time.Time, error) {
		return time.Parse(time.RFC3339, s)
	})
}

// filter reads a parameter that narrows a list. It cannot be empty, because an unset variable must not choose all.
func (c *call) filter(name string) string {
	return param(c, name, "", "some text", func(s string) (string, error) {
		if s == "" {
			return "", errors.New("it is empty")
		}
		return s, nil
	})
}

// label reads a name that the caller has chosen. It returns "" if the parameter is left out.
func (c *call) label(name string) string {
	return param(c, name, "", "a name of letters, digits, '_', '.' and '-'", func(s string) (string, error) {
		return s, copywork.CheckLabel(name, s)
	})
}

func (c *call) owner() *copywork.Owner {
	return param(c, paramOwner, nil, "UID:GID", copywork.ParseOwner)
}

// path reads a guest path, and says whether it was written as a directory's.
func (c *call) path(name string) (path copywork.Path, directory bool) {
	text := c.query.Get(name)
	path, err := copywork.ParsePath(text)
	if text == "" {
		err = copywork.Errorf(copywork.InvalidPath, "the parameter %s is missing", name).
			WithRemedy("Give a path from the sandbox's /, percent-encoded.")
	}
	c.reject(err)
	return path, namesDirectory(text)
}

func namesDirectory(path string) bool {
	return strings.HasSuffix(path, "/") || strings.HasSuffix(path, "/.")
}

// namesContents reports whether a path is written as "dir/.", which in a copy stands for what is in dir.
func namesContents(path string) bool { return strings.HasSuffix(strings.TrimSuffix(path, "/"), "/.") }

// subject reads the path of a removal or a move.
func (c *call) subject() (path copywork.Path, directory bool) {
	if namesContents(c.query.Get(paramPath)) {
		c.reject(wire.ErrContents)
	}
	return c.path(paramPath)
}

// defaultWait is how long an offline provider is waited for.
const defaultWait = 30 * time.Second

func waitOrDefault(wait *config.Duration) time.Duration {
	if wait == nil {
		return defaultWait
	}
	return time.Duration(*wait)
}

// limit returns the size of a page, which is at most most.
func (c *call) limit(fallback, most int) int {
	return min(cmp.Or(c.positive(paramLimit), fallback), most)
}

// filters reads the parameters that choose the entries of a listing, a search or a watch.
func (c *call) filters() copywork.Selection {
	selection := copywork.Selection{
		Include:   c.query[paramInclude],
		Exclude:   c.query[paramExclude],
		MaxDepth:  c.positive(paramMaxDepth),
		GitIgnore: c.flag(paramGitignore),
	}
	c.reject(checkIncludes(selection.Include))
	return selection
}

// selection reads the parameters that choose what a copy out of a tree takes.
func (c *call) selection() copywork.Selection {
	c.reject(checkIncludes(c.query[paramInclude]))
	return copywork.Selection{
		Include:     c.query[paramInclude],
		Exclude:     c.query[paramExclude],
		GitIgnore:   c.flag(paramGitignore),
		AllowEmpty:  c.flag(paramAllowEmpty),
		RegularOnly: c.flag(paramRegularOnly),
		Strict:      c.flag(paramStrict),
	}
}
