package spool

import (
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"example.com/sluice/internal/testkit"
)

// With a region given, a URL is signed without any request.
func TestAmazonIsReachedAtDualStackNamesOnlyIfAsked(t *testing.T) {
	t.Setenv("AWS_ACCESS_KEY_ID", "id")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "secret")
	for endpoint, want := range map[string]string{
		"":                                   "spool.s3.eu-west-1.amazonaws.com",
		"https://s3.eu-west-1.amazonaws.com": "spool.s3.eu-west-1.amazonaws.com",
		"https://s3.dualstack.eu-west-1.amazonaws.com": "spool.s3.dualstack.eu-west-1.amazonaws.com",
	} {
		o, err := connect(Location{URL: "s3://spool", Endpoint: endpoint, Region: "eu-west-1"}, "hub")
		testkit.Must(t, err)
		signed, err := o.client.PresignedGetObject(t.Context(), o.bucket, "object", time.Minute, nil)
		testkit.Must(t, err)
		if signed.Host != want {
			t.Errorf("the endpoint %q leads to %s, want %s", endpoint, signed.Host, want)
		}
	}
}

func TestFreeSpaceIsCountedInFragments(t *testing.T) {
	virtiofs := unix.Statfs_t{Bsize: 1 << 20, Frsize: 4096, Blocks: 2000, Bavail: 1000}
	want := diskRoom{bytes: 900 * 4096, floor: 100 * 4096}
	if got := (Limits{}).roomIn(virtiofs); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
