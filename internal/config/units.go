package config

import (
	"bytes"
	"encoding"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/pelletier/go-toml/v2/unstable"
)

// Size is a count of bytes, written as 1048576 or "1MiB".
type Size int64

// UnmarshalText implements [encoding.TextUnmarshaler].
func (s *Size) UnmarshalText(text []byte) error {
	n, err := humanize.ParseBytes(strings.ReplaceAll(strings.TrimSpace(string(text)), "_", ""))
	// The library drops commas, and would read "1,5GiB" as 15.
	if err != nil || n > math.MaxInt64 || bytes.ContainsRune(text, ',') {
		return fmt.Errorf(`%q is not a size, such as 4096 or "10GiB"`, text)
	}
	*s = Size(n)
	return nil
}

// UnmarshalTOML is UnmarshalText for a TOML value.
func (s *Size) UnmarshalTOML(value []byte) error { return fromTOML(s, value) }

// fromTOML reads a TOML string or number as text. Left to itself, the decoder
// would store an integer unchecked, and take 60 for nanoseconds.
func fromTOML(into encoding.TextUnmarshaler, value []byte) error {
	if err := into.UnmarshalText(bytes.ReplaceAll(bytes.Trim(value, `"'`), []byte("_"), nil)); err != nil {
		return unstable.NewParserError(value, "%v", err) // so that the error gets its line
	}
	return nil
}

// Duration is a span of time, written as "90s", "5m", "24h" or "30d". A bare
// number counts seconds.
type Duration time.Duration

// UnmarshalText implements [encoding.TextUnmarshaler].
func (d *Duration) UnmarshalText(text []byte) error {
	const hoursPerDay = 24
	s := strings.TrimSpace(string(text))
	scale := time.Duration(1)
	if isNumber(s) {
		s += "s"
	} else if days, ok := strings.CutSuffix(s, "d"); ok && isNumber(days) {
		s = days + "h"
		scale = hoursPerDay
	}
	parsed, err := time.ParseDuration(s)
	if err != nil || parsed < 0 || parsed > math.MaxInt64/scale {
		return fmt.Errorf(`%q is not a duration, such as "30s", "5m" or "7d"`, text)
	}
	*d = Duration(parsed * scale)
	return nil
}

// UnmarshalTOML is UnmarshalText for a TOML value.
func (d *Duration) UnmarshalTOML(value []byte) error { return fromTOML(d, value) }

func isNumber(s string) bool {
	_, err := strconv.ParseFloat(s, 64)
	return err == nil
}

// MarshalText implements [encoding.TextMarshaler].
func (d Duration) MarshalText() ([]byte, error) { return []byte(time.Duration(d).String()), nil }

// FormatDuration writes a duration for a person to read, such as "90d" or "1h30m". UnmarshalText accepts the result.
func FormatDuration(d time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case d > day && d%day == 0:
		return fmt.Sprintf("%dd", d/day)
	case d > 0 && d%time.Hour == 0:
		return strings.TrimSuffix(d.String(), "0m0s")
	case d > 0 && d%time.Minute == 0:
		return strings.TrimSuffix(d.String(), "0s")
	}
	return d.String()
}

// UnmarshalJSON accepts a string, or a number of seconds.
func (d *Duration) UnmarshalJSON(data []byte) error {
	if string(data) == "null" {
		return nil
	}
	return d.UnmarshalText([]byte(strings.Trim(string(data), `"`)))
}

// Floor returns how many bytes must stay free on a filesystem of the given
// size: the setting if there is one, else a default that suits small ones too.
func Floor(setting *Size, total int64) int64 {
	if setting != nil {
		return int64(*setting)
	}
	return min(256<<20, total/20)
}
