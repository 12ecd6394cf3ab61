package secret

import (
	"bytes"
	"encoding/hex"
	"slices"
	"testing"

	"example.com/sluice/internal/testkit"
)

func TestASealedEnvironmentOpensForOneHostAndOneWork(t *testing.T) {
	opener := func(seed byte) Opener {
		o, err := NewOpener(bytes.Repeat([]byte{seed}, 32))
		testkit.Must(t, err)
		return o
	}
	env := []string{"TOKEN=hunter2", "EMPTY=", "LINES=a\nb"}
	sealed, err := Seal(opener(1).PublicKey(), "work", env)
	testkit.Must(t, err)
	if bytes.Contains(sealed, []byte("hunter2")) {
		t.Error("it is in the clear")
	}
	if got, err := opener(1).Open("work", sealed); err != nil || !slices.Equal(got, env) {
		t.Errorf("it opens as %q, %v", got, err)
	}
	if _, err := opener(2).Open("work", sealed); err == nil {
		t.Error("another host opens it")
	}
	if _, err := opener(1).Open("other", sealed); err == nil {
		t.Error("it opens for another work")
	}
}

// A command may wait in a queue across an upgrade. This sample is never changed.
func TestVersionOneOfASealOpens(t *testing.T) {
	sealed, err := hex.DecodeString("01abb35b1b3c4ce80c2d4094cb8416a3ff550754f10637f2e0f1bc8150e0a" +
		"43560fc3e7702533e5850a31bbc768a32df8f1f15c101ac38")
	testkit.Must(t, err)
	opener, err := NewOpener(bytes.Repeat([]byte{1}, 32))
	testkit.Must(t, err)
	if env, err := opener.Open("work", sealed); err != nil || !slices.Equal(env, []string{"A=1", "B="}) {
		t.Errorf("it opens as %q, %v", env, err)
	}
}

// A command's stdin may wait in a queue too. This sample is never changed.
func TestVersionOneOfASealedStdinOpens(t *testing.T) {
	sealed, err := hex.DecodeString("016e683cf1e9dfe2ac0e2628bf0fbd9393a07c300dab0af5e3ab061d9dec" +
		"77be62e9c7a5b977e4dd3a17035826c21aabd706fc81aeac71")
	testkit.Must(t, err)
	opener, err := NewOpener(bytes.Repeat([]byte{1}, 32))
	testkit.Must(t, err)
	if stdin, err := opener.OpenStdin("work", sealed); err != nil || string(stdin) != "in\x00put" {
		t.Errorf("it opens as %q, %v", stdin, err)
	}
}
