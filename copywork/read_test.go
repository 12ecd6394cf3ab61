package copywork

import (
	"errors"
	"testing"
)

func TestParseSpan(t *testing.T) {
	for _, c := range []struct {
		text string
		want Span
	}{
		{"0-0", Span{Unit: UnitBytes, Count: 1}},
		{"10-19", Span{Unit: UnitBytes, Skip: 10, Count: 10}},
		{"10-", Span{Unit: UnitBytes, Skip: 10, Count: ToEnd}},
		{"-5", Span{Unit: UnitBytes, Count: 5, FromEnd: true}},
		{"1-1", Span{Unit: UnitLines, Count: 1}},
		{"3-7", Span{Unit: UnitLines, Skip: 2, Count: 5}},
		{"3-", Span{Unit: UnitLines, Skip: 2, Count: ToEnd}},
		{"-0", Span{Unit: UnitLines, FromEnd: true}},
	} {
		got, err := ParseSpan(c.want.Unit, " "+c.text+" ")
		if err != nil || got != c.want || got.String() != c.text || got.check() != nil {
			t.Errorf("%q gives %+v, which is written as %q; the error is %v", c.text, got, got, err)
		}
	}
	if got, err := ParseSpan(UnitBytes, "0-9223372036854775807"); err != nil || got.Count != ToEnd {
		t.Errorf("the largest range gives %+v, %v", got, err)
	}
	for _, text := range []string{"", "-", "5", "0-3", "7-3", "a-b", "1-2-3", "+1-2", "1--2", "1-99999999999999999999"} {
		if got, err := ParseSpan(UnitLines, text); !errors.Is(err, InvalidRequest) {
			t.Errorf("%q gives %+v, %v", text, got, err)
		}
	}
}
