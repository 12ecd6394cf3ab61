package copywork

import (
	"errors"
	"io/fs"
	"math"
	"testing"
)

func TestRequestCheck(t *testing.T) {
	setuid := Shape{Format: FormatFile, Mode: new(fs.FileMode(0o4755))}
	noGroup := Placement{Owner: &Owner{GID: math.MaxUint32}}
	tooMany := Selection{Exclude: make([]string, maxPatterns+1)}
	for name, c := range map[string]struct {
		req  Request
		want error
	}{
		"sound":             {Request{Kind: KindIn, Shape: Shape{Format: FormatTar, Mode: new(fs.ModePerm)}}, nil},
		"unknown kind":      {Request{Kind: "teleport"}, Unsupported},
		"no format":         {Request{Kind: KindIn}, InvalidRequest},
		"negative size":     {Request{Kind: KindOut, MaxBytes: -1}, InvalidRequest},
		"setuid":            {Request{Kind: KindIn, Shape: setuid}, InvalidRequest},
		"the owner -1":      {Request{Kind: KindMkdir, Placement: noGroup}, InvalidRequest},
		"other compression": {Request{Kind: KindOut, Selection: Selection{Compress: "xz"}}, InvalidRequest},
		"too many patterns": {Request{Kind: KindOut, Selection: tooMany}, LimitExceeded},
	} {
		if err := c.req.Check(); !errors.Is(err, c.want) {
			t.Errorf("%s: %v, want %v", name, err, c.want)
		}
	}
}

func TestParseOwnerTakesTwoNumbers(t *testing.T) {
	if owner, err := ParseOwner("1000:0"); err != nil || *owner != (Owner{UID: 1000}) {
		t.Errorf("got %v, %v", owner, err)
	}
	for _, bad := range []string{"", "1000", "root:root", "-1:0", "1:2:3", "4294967296:0"} {
		if _, err := ParseOwner(bad); !errors.Is(err, InvalidRequest) {
			t.Errorf("%q: %v", bad, err)
		}
	}
}
