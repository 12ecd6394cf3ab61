package source

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"

	"example.com/sluice/agent/internal/container"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
)

// These tests cover replies that the engines in test/containers do not give: stale replies, and those of later
// versions, written from the API's reference.

var someID = strings.Repeat("ab", 32)

// fakeEngine serves one container, and adds fields to its description. The engine announces the API version offers,
// and answers only requests whose path starts with expects.
func fakeEngine(t *testing.T, offers, expects, fields string) *Set {
	socket := testkit.TempDir(t) + "/api.sock"
	listener, err := net.Listen("unix", socket)
	testkit.Must(t, err)
	box := fmt.Sprintf(`{"Id": %q, "Name": "/box", "Config": {"Labels": {"sluice": ""}}, %s}`, someID, fields)
	replies := map[string]string{
		"/_ping":                                    "OK",
		expects + "/info":                           `{"ServerVersion": "29.0.0"}`,
		expects + "/containers/json":                `[]`,
		expects + "/volumes/plain":                  `{"Driver": "local"}`,
		expects + "/volumes/plugin":                 `{"Driver": "cloud"}`,
		expects + "/containers/" + someID + "/json": box,
	}
	server := http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Api-Version", offers)
		if replies[r.URL.Path] == "" {
			w.WriteHeader(http.StatusBadRequest)
		}
		_, _ = fmt.Fprint(w, replies[r.URL.Path])
	})}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	set := serve(t)
	mounts := []copywork.Path{guestPath("/a"), guestPath("/b"), guestPath("/c")}
	set.AddDocker(Containers{Socket: socket, Label: "sluice", Mounts: mounts})
	return set
}

func guestPath(s string) copywork.Path {
	path, _ := copywork.ParsePath(s)
	return path
}

func TestTheVersionOfTheAPIIsAgreed(t *testing.T) {
	for offers, expects := range map[string]string{"1.41": "/v1.41", "1.52": "/v1.52", "1.99": "/v1.57"} {
		if found := fakeEngine(t, offers, expects, "").Check(t.Context())[0]; found.Err != nil {
			t.Errorf("%s: %v", offers, found.Err)
		}
	}
	found := fakeEngine(t, "1.40", "/v1.40", "").Check(t.Context())[0]
	if found.Err == nil || found.Err.Code != copywork.Unsupported {
		t.Errorf("an old engine: %+v", found)
	}
}

func TestAPidThatIsAnothersIsNotFollowed(t *testing.T) {
	state := fmt.Sprintf(`"State": {"Running": true, "Pid": %d}`, os.Getpid())
	d := fakeEngine(t, "1.41", "/v1.41", state).sources[0].(*docker)
	info, err := d.inspect(t.Context(), someID)
	testkit.Must(t, err)
	if _, err := d.pin(t.Context(), "box", info, nil); !errors.As(err, new(inTransition)) {
		t.Errorf("got %v for this test's own process", err)
	}
}

func TestAStoppedContainerOfALaterDocker(t *testing.T) {
	volume := testkit.TempDir(t)
	testkit.WriteFile(t, volume+"/part/inner", "")
	mounts, _ := json.Marshal([]container.Mount{
		{Type: "volume", Name: "plain", Source: volume, Destination: "/a/"},
		{Type: "volume", Name: "plugin", Source: volume, Destination: "/b"},
		{Type: "image", Source: volume, Destination: "/c"},
	})
	set := fakeEngine(t, "1.52", "/v1.52", fmt.Sprintf(`"Driver": "overlayfs", "Storage": {},
		"Config": {"User": "app"}, "Mounts": %s,
		"HostConfig": {"Mounts": [{"Target": "/a", "VolumeOptions": {"Subpath": "part"}}]}`, mounts))
	sandbox, err := set.Open(t.Context(), "box", someID, guestPath("/a"))
	testkit.Must(t, err)
	defer sandbox.Close()
	if _, err := sandbox.MountOf(guestPath("/a")).Dir.Lstat("inner"); err != nil {
		t.Errorf("the subpath is not what is served: %v", err)
	}
	for path, want := range map[string]copywork.Code{"/b": copywork.NotRunning, "/c": copywork.MountBoundary} {
		if m := sandbox.MountOf(guestPath(path)); m.Dir != nil || m.Refusal.Code != want {
			t.Errorf("%s: %+v, want %s", path, m, want)
		}
	}
	if !errors.Is(sandbox.NoOwner, copywork.NotRunning) {
		t.Errorf("a named user, with no layers to look in: %v", sandbox.NoOwner)
	}
}
