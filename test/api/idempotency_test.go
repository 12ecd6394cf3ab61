package api

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/sys/unix"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/treetest"
	"example.com/sluice/internal/wire"
	"example.com/sluice/test/internal/rig"
)

func TestAnIDIsForOneSource(t *testing.T) {
	t.Parallel()
	h := start(t, rig.Options{})
	treetest.Plant(t, h.Dir, "a/x=A", "b/y=B")
	for _, verb := range []string{"cp", "sync"} {
		copyOf := func(source string, flags ...string) rig.Result {
			return h.Sluice(append([]string{verb, "--json", "--id", verb, source, "box:/" + verb}, flags...)...)
		}
		rig.Equal(t, "the work of a repeat", copyOf("a/.").OK().Receipt().ID, copyOf("a/.").OK().Receipt().ID)
		copyOf("b/.").Fails(1, copywork.Conflict)
		copyOf("a/.", "--exclude", "x").Fails(1, copywork.Conflict)
	}
}

func TestAFailureWorthRetryingIsRetriedUnderItsKey(t *testing.T) {
	t.Parallel()
	c := start(t, rig.Options{}).admin(t)
	// A guest's lease on a file makes it busy.
	testkit.WriteInChild(t, "x", 0o644, c.Box+"/leased") // A descriptor that is closed late would prevent the lease.
	file, err := os.OpenFile(c.Box+"/leased", os.O_RDWR, 0)
	testkit.Must(t, err)
	defer file.Close()
	_, err = unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_WRLCK)
	testkit.Must(t, err)
	fetch := []string{"cp", "--json", "--id", "fetch", "box:/leased", "got"}
	c.Sluice(fetch...).Fails(75, copywork.Busy)
	_, err = unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_UNLCK)
	testkit.Must(t, err)
	rig.Equal(t, "the work of a repeat", c.Sluice(fetch...).OK().Receipt().ID, c.Sluice(fetch...).OK().Receipt().ID)

	// So is one that its sender had to give up, but not one that somebody called off.
	spooled := testkit.NoiseString(2, 2<<20)
	send := func(id string, cut error) error {
		source := io.MultiReader(strings.NewReader(spooled), iotest.ErrReader(cut))
		_, err := c.Client(c.Config).
			WriteFile(t.Context(), client.Remote{Sandbox: "box", Path: "/" + id}, source, client.Options{ID: id})
		return err
	}
	rig.Equal(t, "whether a timeout is passed on", errors.Is(send("again", context.DeadlineExceeded), copywork.Timeout),
		true)
	testkit.Must(t, send("again", io.EOF))
	c.has("again", spooled)
	rig.Equal(t, "whether a cancel is passed on", errors.Is(send("never", context.Canceled), copywork.Canceled), true)
	rig.Equal(t, "whether a cancel holds", errors.Is(send("never", io.EOF), copywork.Canceled), true)

	absent := []string{"rm", "--id", "absent", "box:/later"}
	c.Sluice(absent...).Fails(1, copywork.NotFound)
	c.put("later", "stays")
	c.Sluice(absent...).Fails(1, copywork.NotFound)
}

func TestARequestThatItsRepeatOvertakesGetsTheReceipt(t *testing.T) {
	t.Parallel()
	c := start(t, rig.Options{}).admin(t)
	const put, label = "PUT " + box + "/file?path=/twice", "Idempotency-Key: twice"
	first := c.raw(c.head(put, label, fmt.Sprint("Content-Length: ", len(large))) + large[:len(large)/2])
	testkit.Eventually(
		t,
		"the hub has a part",
		func() bool { blobs, _ := os.ReadDir(c.HubDir + "/spool"); return len(blobs) > 0 },
	)
	second := c.do(put, large, label).is(200)
	first.reply().is(200).gives(second.body)
}

func TestALengthOrDigestCountsOnALaterRequestToo(t *testing.T) {
	t.Parallel()
	c := start(t, rig.Options{}).admin(t)
	const claim = "Sluice-Claim: mine"
	begin := func(header string) string {
		link := c.ticket("in", "/late").Link
		c.do("PUT "+link, "hello", claim, "Upload-Complete: ?0", header).is(204)
		return "PATCH " + link
	}
	const plain, rest = "Accept: */*", "Upload-Offset: 5"
	c.do(begin(plain), " world", claim, rest, "Upload-Length: 8").fails(400, copywork.InvalidRequest, "more bytes")
	c.do(begin("Upload-Length: 11"), " wo", claim, rest, "Upload-Length: 8").
		fails(400, copywork.InvalidRequest, "began with 11")
	rig.Equal(t, "the code",
		decode[wire.Problem](c.do(begin(digest("one")), " wo", claim, rest, "Upload-Complete: ?0", digest("other"))).Code,
		copywork.DigestMismatch)
	patch := begin(plain)
	c.do(patch, " wo", claim, rest, "Upload-Length: 11").is(204)
	c.do(patch, "r", claim, "Upload-Offset: 8").is(204)
	c.lacks("late")

	work := c.submit(`{"sandbox":"box","request":{"kind":"in","path":"/late","shape":{"format":"file"}}}`)
	c.do("PUT "+work+"/content", "hello", claim, "Upload-Length: 11").is(204)
	generation := c.do("HEAD "+work+"/content", "").header.Get("Sluice-Generation")
	c.do("POST "+work+"/seal", fmt.Sprintf(`{"generation":%q,"size":5}`, generation)).
		fails(400, copywork.InvalidRequest, "Upload-Length")
	c.do(patch, "ld", claim, "Upload-Offset: 9").is(200)
	c.has("late", "hello world")
}
