package api

import (
	"strings"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/test/internal/rig"
)

func TestAWorkWhosePathNoReceiptCouldHoldIsRefused(t *testing.T) {
	t.Parallel()
	c := start(t, rig.Options{}).admin(t)
	long := strings.Repeat("/long", 14_000)
	for _, request := range []string{
		`{"kind":"stat","path":"` + long + `"}`,
		`{"kind":"move","path":"/a","to":"` + long + `"}`,
	} {
		c.do("POST /v1/work", `{"sandbox":"box","request":`+request+`}`).fails(413, copywork.LimitExceeded, "65536")
	}
}
