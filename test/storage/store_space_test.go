package storage

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"example.com/sluice/client"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

const (
	storeDiskSize = 16 << 20
	storeFloor    = 2 << 20
)

// smallFile is small enough to be kept in its work's record.
var smallFile = testkit.NoiseString(1, 60<<10)

// storeDisk is a hub whose whole state is on a small disk. Its sandbox has smallFile as /small.
type storeDisk struct {
	*rig.Rig
	t *testing.T
}

func newStoreDisk(t *testing.T) storeDisk {
	dir := testkit.TempDir(t)
	testkit.Mount(t, "tmpfs", dir, "tmpfs", 0, fmt.Sprint("mode=755,size=", storeDiskSize))
	config := fmt.Sprintf("[limits]\nmin_free_bytes = %d\n", storeFloor)
	s := storeDisk{rig.Start(t, rig.Options{HubDir: dir, HubConfig: config, Crashpoints: true}), t}
	testkit.WriteFile(t, filepath.Join(s.Box, "small"), smallFile)
	return s
}

func (s storeDisk) free() int64 {
	var st unix.Statfs_t
	testkit.Must(s.t, unix.Statfs(s.HubDir, &st))
	return int64(st.Bavail) * st.Frsize
}

// leaveFree has another program take the disk's space, but for some bytes.
func (s storeDisk) leaveFree(bytes int64) {
	f, err := os.CreateTemp(s.HubDir, "filler")
	testkit.Must(s.t, err)
	defer f.Close()
	if _, err := f.Write(make([]byte, s.free()-bytes)); !errors.Is(err, unix.ENOSPC) {
		testkit.Must(s.t, err)
	}
}

func (s storeDisk) wantFloorKept() {
	s.t.Helper()
	if free := s.free(); free < storeFloor {
		s.t.Fatalf("only %d bytes are free, and the floor is %d", free, storeFloor)
	}
}

func clientWithNewKey(r *rig.Rig) *client.Client { return r.ClientAs(r.NewKey("read,write")) }

var smallInBox = client.Remote{Sandbox: "box", Path: "/small"}

// keepUntilRefused has the hub keep copies of the small file until it refuses one, and returns that error.
func keepUntilRefused(t *testing.T, c *client.Client) (ids []string, refusal error) {
	for range 2 * storeDiskSize / len(smallFile) {
		r, err := c.CopyOut(t.Context(), smallInBox, "", client.Options{Detach: true})
		if err != nil {
			return ids, err
		}
		_, err = c.Wait(t.Context(), r.ID)
		testkit.Must(t, err)
		ids = append(ids, r.ID)
	}
	return ids, nil
}

func wantRefusal(t *testing.T, err error, code copywork.Code, text string) {
	t.Helper()
	if !errors.Is(err, code) || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want %s with %q", err, code, text)
	}
}

func (s storeDisk) request(
	ctx context.Context,
	c *http.Client,
	method, path, key string,
) (status int, body string, err error) {
	req, err := http.NewRequestWithContext(ctx, method, s.URL+path, nil)
	if err != nil {
		return 0, "", err
	}
	req.Header.Set("Authorization", "Bearer "+key)
	resp, err := c.Do(req)
	if err != nil {
		return 0, "", err
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	return resp.StatusCode, string(data), err
}

func TestSmallCopiesOutNeverFillTheHubsDisk(t *testing.T) {
	t.Parallel()
	testkit.InMountNamespace(t, func() {
		s := newStoreDisk(t)
		c, plain := s.Client(s.Config), s.HTTP()
		ctx, cancel := context.WithTimeout(t.Context(), testkit.Patience)
		defer cancel()
		var reads errgroup.Group
		reads.SetLimit(8)
		// In base64, their outputs are more than the disk holds above its floor.
		for range 90 {
			reads.Go(func() error {
				var got strings.Builder
				_, err := c.ReadArchive(ctx, smallInBox, &got, client.Options{})
				if err != nil || !strings.Contains(got.String(), smallFile) {
					return errors.Join(errors.New("a read by the client failed"), err)
				}
				return nil
			})
			reads.Go(func() error {
				status, body, err := s.request(ctx, plain, http.MethodGet, "/v1/sandboxes/box/archive?path=/", s.Config.Key)
				if err == nil && !strings.Contains(body, smallFile) {
					err = fmt.Errorf("a plain read got %d: %.300s", status, body)
				}
				return err
			})
		}
		testkit.Must(t, reads.Wait())
		s.wantFloorKept()
	})
}

func TestTheStoreGivesEachKeyAShareKeepsItsFloorAndShrinks(t *testing.T) {
	t.Parallel()
	testkit.InMountNamespace(t, func() {
		s := newStoreDisk(t)
		before := s.free()
		kept, err := keepUntilRefused(t, clientWithNewKey(s.Rig))
		wantRefusal(t, err, copywork.LimitExceeded, "a quarter of the disk")

		// This copy is acknowledged now, and has to end when the floor has been reached.
		s.Arm(t, "agent.begun")
		s.Agent.Sandbox("other")
		testkit.WriteFile(t, s.Path("small"), smallFile)
		staged := s.Sluice("cp", "--detach", "small", "other:/").OK().Line()
		s.AwaitStep(t, "agent.begun")

		for errors.Is(err, copywork.LimitExceeded) {
			var more []string
			more, err = keepUntilRefused(t, clientWithNewKey(s.Rig))
			if len(more) == 0 && errors.Is(err, copywork.LimitExceeded) {
				t.Fatalf("a new key has no share: %v", err)
			}
			kept = append(kept, more...)
		}
		wantRefusal(t, err, copywork.NoSpace, "min_free_bytes")
		s.wantFloorKept()
		s.Release("agent.begun")
		s.Sluice("work", "wait", staged).OK()

		plain := s.HTTP()
		for _, id := range kept {
			status, body, err := s.request(t.Context(), plain, http.MethodDelete, "/v1/work/"+id+"/content", s.Config.Key)
			if err != nil || status != http.StatusNoContent {
				t.Fatalf("releasing an output gave %d, %s: %v", status, body, err)
			}
		}
		testkit.Eventually(t, "the space has come back", func() bool { return s.free() > before-2<<20 })
	})
}

func TestAHubOnAFullDiskStartsAndFreesSome(t *testing.T) {
	t.Parallel()
	testkit.InMountNamespace(t, func() {
		s := newStoreDisk(t)
		c := s.Client(s.Config)
		var kept []string
		for range 45 {
			r, err := c.CopyOut(t.Context(), smallInBox, "", client.Options{Detach: true})
			testkit.Must(t, err)
			kept = append(kept, r.ID)
		}
		s.Sluice("work", "wait", kept[len(kept)-1]).OK()
		s.Hub.Stop().OK()
		s.leaveFree(0)

		s.StartHub()
		s.Sluice("mkdir", "box:/refused").Fails(1, copywork.NoSpace, "store", "min_free_bytes")
		plain := s.HTTP()
		for _, id := range kept {
			testkit.Eventually(t, "the output is released", func() bool {
				status, _, _ := s.request(t.Context(), plain, http.MethodDelete, "/v1/work/"+id+"/content", s.Config.Key)
				return status == http.StatusNoContent
			})
		}
		testkit.Eventually(t, "the disk is above its floor", func() bool { return s.free() > storeFloor })
		s.Sluice("mkdir", "box:/served").OK()
	})
}

func TestRefusalsDoNotFillTheHubsDisk(t *testing.T) {
	t.Parallel()
	testkit.InMountNamespace(t, func() {
		s := newStoreDisk(t)
		s.leaveFree(storeFloor + 200<<10)
		plain, path := s.HTTP(), "/v1/sandboxes/box/file?path="+strings.Repeat("x", 4000)
		for range 100 {
			status, _, err := s.request(t.Context(), plain, http.MethodGet, path, "wrong")
			if status != http.StatusUnauthorized {
				t.Fatalf("got %d: %v", status, err)
			}
		}
		s.wantFloorKept()
		s.Hub.AwaitLog("refusals are left out of the audit log")
	})
}

func TestAQuotaCoversSmallWritesAndTickets(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{HubConfig: "[limits]\nquota_bytes = \"200KiB\"\n", Crashpoints: true})
	r.Arm(t, "agent.begun")
	writer := clientWithNewKey(r)
	var err error
	for i := 0; i < 10 && err == nil; i++ {
		_, err = writer.WriteFile(t.Context(), smallInBox, strings.NewReader(smallFile), client.Options{Detach: true})
	}
	wantRefusal(t, err, copywork.LimitExceeded, "quota_bytes")
	r.Release("agent.begun")

	issuer := clientWithNewKey(r)
	ticket := client.TicketRequest{
		Sandbox:   "box",
		Path:      "/" + strings.Repeat("directory/", 300) + "f",
		Direction: copywork.KindIn,
	}
	err = nil
	for i := 0; i < 100 && err == nil; i++ {
		_, err = issuer.CreateTicket(t.Context(), ticket)
	}
	wantRefusal(t, err, copywork.LimitExceeded, "quota_bytes")

	r.RestartHub()
	r.Sluice("mkdir", "box:/another-key").OK()
	_, err = issuer.Mkdir(t.Context(), client.Remote{Sandbox: "box", Path: "/d"}, client.Options{})
	wantRefusal(t, err, copywork.LimitExceeded, "quota_bytes")
}

func TestTheSpoolsFloorDoesNotApplyToAnotherDisk(t *testing.T) {
	t.Parallel()
	testkit.InMountNamespace(t, func() {
		dir := testkit.TempDir(t)
		testkit.Mount(t, "tmpfs", dir, "tmpfs", 0, fmt.Sprint("mode=755,size=", storeDiskSize))
		config := fmt.Sprintf("[limits]\nmin_free_bytes = %d\n", 4*storeDiskSize)
		r := rig.Start(t, rig.Options{HubDir: dir, NoAgent: true})
		r.Hub.Stop().OK()
		testkit.Mount(t, "tmpfs", filepath.Join(dir, "spool"), "tmpfs", 0, fmt.Sprint("mode=700,size=", 8*storeDiskSize))
		settings := filepath.Join(dir, "hub.toml")
		testkit.WriteFile(t, settings, testkit.ReadFile(t, settings)+"\n"+config)
		r.StartHub()

		id := strings.Split(r.NewKey("read"), "_")[2]
		testkit.Eventually(t, "the audit log has the new key", func() bool {
			return strings.Contains(testkit.ReadFile(t, filepath.Join(dir, "audit.log")), id)
		})
	})
}

func TestReceiptsDoNotUseUpAKeysQuota(t *testing.T) {
	t.Parallel()
	r := rig.Start(t, rig.Options{HubConfig: "[limits]\nquota_bytes = \"20KiB\"\n"})
	c := r.Client(r.Config)
	for range 40 {
		_, err := c.Mkdir(t.Context(), client.Remote{Sandbox: "box", Path: "/d"}, client.Options{})
		testkit.Must(t, err)
	}
	// After a restart, the hub goes by what it measures. That leaves out receipts, and counts a kept output.
	r.RestartHub()
	testkit.WriteFile(t, filepath.Join(r.Box, "small"), smallFile)
	r.Sluice("work", "wait", r.Sluice("cp", "--detach", "box:/small").OK().Line()).OK()
	r.RestartHub()
	testkit.Eventually(t, "the kept output counts", func() bool {
		_, err := c.Mkdir(t.Context(), client.Remote{Sandbox: "box", Path: "/d"}, client.Options{})
		return errors.Is(err, copywork.LimitExceeded)
	})
}
