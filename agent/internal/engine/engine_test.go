package engine

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"example.com/sluice/agent/internal/container"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
)

// These tests cover what the package makes of an engine's bytes. test/containers runs it against real engines.

func frame(stream byte, text string) string {
	return string(binary.BigEndian.AppendUint32([]byte{stream, 0, 0, 0}, uint32(len(text)))) + text
}

func TestOutputIsSplitByStream(t *testing.T) {
	long := strings.Repeat("x", 200<<10)
	var stdout, stderr strings.Builder
	stream := frame(1, "a") + frame(2, "b") + frame(1, long) + frame(2, "")
	testkit.Must(t, demultiplex(strings.NewReader(stream), &stdout, &stderr))
	if stdout.String() != "a"+long || stderr.String() != "b" {
		t.Errorf("stdout has %d bytes, and stderr is %q", stdout.Len(), stderr.String())
	}
}

func TestABrokenStreamIsNeverACleanEnd(t *testing.T) {
	whole := frame(1, "hello")
	var out strings.Builder
	for _, stream := range []string{whole[:3], whole[:len(whole)-1], frame(9, "unknown stream")} {
		if err := demultiplex(strings.NewReader(stream), &out, &out); !errors.Is(err, copywork.OutcomeUnknown) {
			t.Errorf("%q gives %v", stream, err)
		}
	}
	err := demultiplex(strings.NewReader(frame(3, "no such file")), &out, &out)
	if !container.RefusedWith(err, http.StatusInternalServerError) {
		t.Errorf("the engine's own message gives %v", err)
	}
}

func TestPodmansErrorAboutUnreadInputIsNotTheCommands(t *testing.T) {
	const complaint = "Error: write unixpacket @->/proc/self/fd/16/attach: write: connection reset by peer\n"
	near, far := socketPair(t)
	_, err := io.WriteString(far, frame(2, "own")+frame(2, complaint))
	testkit.Must(t, err)
	s := &stream{duplex: near, reportsUnreadInput: true}
	_, err = s.Write([]byte("unread")) // This makes the kernel report a reset in place of the end.
	testkit.Must(t, errors.Join(err, far.Close()))
	var stderr strings.Builder
	err = s.CopyOutput(io.Discard, &stderr, func() bool { return true })
	if !errors.Is(err, container.ErrInputUnread) || stderr.String() != "own" {
		t.Errorf("stderr is %q, and the error is %v", stderr.String(), err)
	}
}

func socketPair(t *testing.T) (near, far *net.UnixConn) {
	address := &net.UnixAddr{Name: testkit.TempDir(t) + "/socket", Net: "unix"}
	listener, err := net.ListenUnix("unix", address)
	testkit.Must(t, err)
	defer listener.Close()
	near, err = net.DialUnix("unix", nil, address)
	testkit.Must(t, err)
	far, err = listener.AcceptUnix()
	testkit.Must(t, err)
	return near, far
}

func described(t *testing.T, reply string) *Container {
	c := &Container{}
	testkit.Must(t, json.Unmarshal([]byte(reply), c))
	c.normalize()
	return c
}

func TestAMountHasTheOptionsFromEveryField(t *testing.T) {
	mounts := described(t, `{
		"Mounts": [{"Type": "volume", "Destination": "/data/", "Mode": "z", "Options": ["nosuid"]}],
		"HostConfig": {"Mounts": [{
			"Type": "volume", "Target": "/data", "ReadOnly": false,
			"VolumeOptions": {"Subpath": "jobs/7", "AddedLater": true}
		}]}
	}`).described
	want := []string{"nosuid", "z", "VolumeOptions.AddedLater"}
	if len(mounts) != 1 || mounts[0].Subpath != "jobs/7" || !slices.Equal(mounts[0].Options, want) {
		t.Errorf("the mounts are %+v", mounts)
	}
}

func TestATmpfsHidesAVolumeAtTheSamePath(t *testing.T) {
	mounts := described(t, `{
		"Mounts": [{"Type": "volume", "Destination": "/data", "RW": true}],
		"HostConfig": {"Tmpfs": {"/data": "ro"}}
	}`).described
	if len(mounts) != 1 || mounts[0].Type != container.TypeTmpfs || mounts[0].RW {
		t.Errorf("the mounts are %+v", mounts)
	}
}

func TestOnlySomeVersionsOfPodmanHideSubpaths(t *testing.T) {
	for version, want := range map[string]bool{"4.3.1": false, "4.4.0": true, "5.2.5": true, "5.3.0": false, "dev": true} {
		if got := (&Facts{Podman: true, Version: version}).hidesSubpaths(); got != want {
			t.Errorf("Podman %s hides subpaths: %t, want %t", version, got, want)
		}
	}
}

func TestAnEngineThatIsDownIsWorthRetrying(t *testing.T) {
	socket := filepath.Join(testkit.TempDir(t), "absent.sock")
	_, err := New(socket).Inspect(t.Context(), "job-7")
	if !copywork.AsError(err).Code.Retryable() || !strings.Contains(err.Error(), socket) {
		t.Errorf("a missing socket gives %v", err)
	}
}
