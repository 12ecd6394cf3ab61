package storage

import (
	"crypto/sha256"
	"crypto/tls"
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// smallSpoolRig has a spool of smallDisk bytes, all of which may be used.
func smallSpoolRig(t *testing.T) *rig.Rig {
	hub := testkit.TempDir(t)
	r := rig.Start(t, rig.Options{HubDir: hub, HubConfig: "[limits]\nmin_free_bytes = 0\n"})
	mountSmall(t, filepath.Join(hub, "spool"))
	return r
}

// askHub makes a request as the admin, and returns the status and a digest of a success's body, or a failure's body.
func askHub(t *testing.T, r *rig.Rig, method, url string, body io.Reader, length int64) (int, string) {
	req, err := http.NewRequestWithContext(t.Context(), method, url, body)
	testkit.Must(t, err)
	req.ContentLength = length
	req.Header.Set("Authorization", "Bearer "+r.Config.Key)
	resp, err := r.HTTP().Do(req)
	testkit.Must(t, err)
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		problem, err := io.ReadAll(resp.Body)
		testkit.Must(t, err)
		return resp.StatusCode, string(problem)
	}
	digest := sha256.New()
	_, err = io.Copy(digest, resp.Body)
	testkit.Must(t, err)
	return resp.StatusCode, hex.EncodeToString(digest.Sum(nil))
}

func TestAnAnnouncedLengthReservesABoundedShareOfTheSpool(t *testing.T) {
	t.Parallel()
	testkit.InMountNamespace(t, func() {
		r := smallSpoolRig(t)
		put := func(size int64) (int, string) {
			return askHub(
				t,
				r,
				http.MethodPut,
				r.URL+"/v1/sandboxes/box/file?path=/f",
				io.LimitReader(testkit.Noise(1), size),
				size,
			)
		}
		const nearlyAll = smallDisk - 256<<10

		slow, err := tls.Dial("tcp", r.APIAddress(), r.TLS())
		testkit.Must(t, err)
		defer slow.Close()
		_, err = fmt.Fprintf(
			slow,
			"PUT /v1/sandboxes/box/file?path=/slow HTTP/1.1\r\nHost: hub\r\nAuthorization: Bearer %s\r\n"+
				"Content-Length: %d\r\nExpect: 100-continue\r\n\r\n",
			r.Config.Key,
			nearlyAll,
		)
		testkit.Must(t, err)
		_, err = slow.Read(make([]byte, 1)) // the hub asks for the body once it has made the reservation
		testkit.Must(t, err)

		if status, said := put(smallDisk / 4); status != http.StatusOK {
			t.Errorf("an upload beside the slow one got %d: %s", status, said)
		}
		testkit.WriteFile(t, filepath.Join(r.Box, "quarter"), testkit.NoiseString(2, smallDisk/4))
		r.Sluice("cp", "box:/quarter", "quarter").OK()
		status, said := put(smallDisk * 3 / 4)
		if status != http.StatusTooManyRequests || !strings.Contains(said, "reserved") ||
			!strings.Contains(said, `"retryable":true`) {
			t.Errorf("an upload that needs the reserved room got %d: %s", status, said)
		}
		testkit.WriteFile(t, filepath.Join(r.Box, "most"), testkit.NoiseString(3, smallDisk*3/4))
		r.Sluice("cp", "box:/most", "most").Fails(75, copywork.Busy, "reserved")

		failures := func() int { return strings.Count(r.Hub.Log(), "the agent will try again") }
		before := failures()
		detached := rig.Launch(t, r.Command("cp", "--detach", "box:/most"))
		testkit.Eventually(t, "the detached copy has met the reservation", func() bool { return failures() > before })
		testkit.Must(t, slow.Close())
		id := detached.Wait().OK().Line()
		r.Sluice("work", "get", id, "most").OK()
		askHub(t, r, http.MethodDelete, r.URL+"/v1/work/"+id+"/content", nil, 0)
		awaitEmptySpool(t, r)
		if status, said := put(nearlyAll); status != http.StatusOK {
			t.Errorf("an upload that fits the disk got %d: %s", status, said)
		}
		if status, said := put(2 * smallDisk); status != http.StatusInsufficientStorage {
			t.Errorf("an upload that does not fit the disk got %d: %s", status, said)
		}
	})
}

func TestHolesTakeNoRoomInTheSpool(t *testing.T) {
	t.Parallel()
	testkit.InMountNamespace(t, func() {
		const size = 6 * smallDisk
		r := smallSpoolRig(t)
		source := filepath.Join(r.Box, "dir", "sparse")
		testkit.WriteFile(t, source, "the start")
		f, err := os.OpenFile(source, os.O_RDWR, 0)
		testkit.Must(t, err)
		defer f.Close()
		_, err = f.WriteAt([]byte(testkit.NoiseString(1, 100_000)), size/2+1)
		testkit.Must(t, err)
		testkit.Must(t, f.Truncate(size))
		want := testkit.Digest(t, source)

		// What is read after a restart is what the file holds, and not what the hub remembers.
		id := r.Sluice("cp", "--detach", "--compress", "never", "box:/dir/sparse").OK().Line()
		r.RestartHub()
		r.Sluice("work", "get", id, "got").OK()
		if testkit.Digest(t, r.Path("got")) != want {
			t.Error("the detached copy has other bytes")
		}

		const box = "/v1/sandboxes/box"
		ticket := rig.Decode[client.Ticket](t, r.Sluice("ticket", "get", "--json", "box:/dir/sparse").OK().Stdout)
		for _, url := range []string{r.URL + box + "/file?path=/dir/sparse", ticket.Link} {
			if status, got := askHub(t, r, http.MethodGet, url, nil, 0); status != http.StatusOK || got != want {
				t.Errorf("%s got %d: %s", url, status, got)
			}
		}
		if status, said := askHub(t, r, http.MethodGet, r.URL+box+"/archive?path=/dir", nil, 0); status != http.StatusOK {
			t.Errorf("the archive got %d: %s", status, said)
		}
		status, said := askHub(t, r, http.MethodPut, r.URL+box+"/file?path=/back", io.NewSectionReader(f, 0, size), size)
		if status != http.StatusOK || testkit.Digest(t, filepath.Join(r.Box, "back")) != want {
			t.Errorf("the upload got %d: %s", status, said)
		}
	})
}

func TestADenseOutputThatCannotFitIsStoppedEarly(t *testing.T) {
	t.Parallel()
	testkit.InMountNamespace(t, func() {
		r := smallSpoolRig(t)
		testkit.WriteFile(t, filepath.Join(r.Box, "dense"), testkit.NoiseString(1, 2*smallDisk))
		said := r.Sluice("cp", "--compress", "never", "box:/dense", "dense").Fails(1, copywork.NoSpace, "spool").Stderr
		_, figure, _ := strings.Cut(said, "has room for ")
		var left int64
		if _, err := fmt.Sscan(figure, &left); err != nil || left < smallDisk/4 {
			t.Errorf("the output filled the spool before it was refused: %s", said)
		}
	})
}
