package source

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"example.com/sluice/agent/internal/container"
	"example.com/sluice/agent/internal/engine"
	"example.com/sluice/agent/internal/guard"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/transient"
)

// laterDocker answers as Docker 29 does with containerd's image store. It has the given replies, by their
// paths below the API's version, and answers 404 to the rest. A reply of "fail" is a 500.
func laterDocker(t *testing.T, replies map[string]string) (set *Set, socket string) {
	socket = testkit.TempDir(t) + "/api.sock"
	listener, err := net.Listen("unix", socket)
	testkit.Must(t, err)
	replies["/_ping"] = "OK"
	replies["/info"] = `{"ServerVersion": "29.0.0"}`
	replies["/volumes/plain"] = `{"Driver": "local"}`
	server := http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Api-Version", "1.52")
		reply := replies[strings.TrimPrefix(r.URL.Path, "/v1.52")]
		switch reply {
		case "":
			w.WriteHeader(http.StatusNotFound)
		case "fail":
			w.WriteHeader(http.StatusInternalServerError)
		}
		_, _ = fmt.Fprint(w, reply)
	})}
	server.SetKeepAlivesEnabled(false)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	set = serve(t)
	set.AddDocker(Containers{Socket: socket, Label: "sluice", Mounts: []copywork.Path{guestPath("/a")}})
	return set, socket
}

// inspection describes a stopped container that has the volume "plain" at /a.
func inspection(user, volume, hostConfig string) string {
	return fmt.Sprintf(`{"Id": %q, "Name": "/box", "Driver": "overlayfs",
		"Config": {"User": %q, "Labels": {"sluice": ""}},
		"Mounts": [{"Type": "volume", "Name": "plain", "Source": %q, "Destination": "/a", "RW": true}],
		"HostConfig": {%s}}`,
		someID, user, volume, hostConfig)
}

func openBox(t *testing.T, replies map[string]string) *Sandbox {
	set, _ := laterDocker(t, replies)
	sandbox, err := set.Open(t.Context(), "box", someID, guestPath("/a"))
	testkit.Must(t, err)
	t.Cleanup(sandbox.Close)
	return sandbox
}

var boxRoute = "/containers/" + someID + "/json"

func TestTheOwnerWhereTheEngineShowsNoLayers(t *testing.T) {
	for user, want := range map[string]struct {
		owner   copywork.Owner
		warning string
	}{
		"root":      {},
		"0":         {},
		"root:root": {},
		"root:50":   {owner: copywork.Owner{GID: 50}},
		"1000:root": {owner: copywork.Owner{UID: 1000}},
		"1000:1000": {owner: copywork.Owner{UID: 1000, GID: 1000}},
		"1000":      {copywork.Owner{UID: 1000}, "group 0 was assumed for the user 1000"},
	} {
		sandbox := openBox(t, map[string]string{boxRoute: inspection(user, testkit.TempDir(t), "")})
		warns := strings.HasPrefix(sandbox.OwnerWarning, want.warning) &&
			(sandbox.OwnerWarning == "") == (want.warning == "")
		if sandbox.NoOwner != nil || sandbox.Owner != want.owner || !warns {
			t.Errorf("USER %s: %+v, %v, %q; want %+v", user, sandbox.Owner, sandbox.NoOwner, sandbox.OwnerWarning, want)
		}
	}
}

func TestAnUnknownMountOptionIsRefusedByName(t *testing.T) {
	for fields, want := range map[string]string{
		`"VolumeOptions": {"NoCopy": true, "Later": false}, "ReadOnly": true`: "",
		`"VolumeOptions": {"CopyOnWrite": true}`:                              "VolumeOptions.CopyOnWrite",
		`"Snapshot": "latest"`:                                                "Snapshot",
	} {
		request := `"Mounts": [{"Type": "volume", "Target": "/a", ` + fields + `}]`
		m := openBox(t, map[string]string{boxRoute: inspection("", testkit.TempDir(t), request)}).MountOf(guestPath("/a"))
		wronglyClosed := want == "" && m.Dir == nil
		notRefusedByName := want != "" && (m.Dir != nil || !strings.Contains(m.Refusal.Message, "option "+want))
		if wronglyClosed || notRefusedByName {
			t.Errorf("%s: %+v, want a refusal of %q", fields, m, want)
		}
	}
}

func TestASubpathComesWithVolumesFrom(t *testing.T) {
	volume := testkit.TempDir(t)
	testkit.WriteFile(t, volume+"/part/inner", "")
	heir := inspection("", volume, `"VolumesFrom": ["donor:rw"]`)
	donor := inspection("", volume, `"Mounts": [{"Target": "/a", "VolumeOptions": {"Subpath": "part"}}]`)

	m := openBox(t, map[string]string{boxRoute: heir, "/containers/donor/json": donor}).MountOf(guestPath("/a"))
	if _, err := m.Dir.Lstat("inner"); err != nil {
		t.Errorf("the subpath is not what is served: %v", err)
	}
	m = openBox(t, map[string]string{boxRoute: heir}).MountOf(guestPath("/a"))
	if m.Dir != nil || !strings.Contains(m.Refusal.Message, "subpath") {
		t.Errorf("with the donor removed: %+v", m)
	}
}

func TestAnEnginesFailureIsNotAMissingSandbox(t *testing.T) {
	set, _ := laterDocker(t, map[string]string{
		"/containers/json":    fmt.Sprintf(`[{"Id": %q, "Names": ["/db"], "Labels": {"sluice": ""}}]`, someID),
		"/containers/db/json": "fail",
		"/containers/a/json":  "fail", // as for the start of several ids
	})
	if _, err := set.Find(t.Context(), "db"); !errors.As(err, new(container.Refusal)) {
		t.Errorf("a container that exists: %v", err)
	}
	if _, err := set.Find(t.Context(), "a"); !errors.Is(err, copywork.SandboxNotFound) {
		t.Errorf("a name that no container has: %v", err)
	}
}

// withoutDescriptors runs do while this process can open nothing. Its caller must not be a parallel test.
func withoutDescriptors(t *testing.T, do func()) {
	var limit syscall.Rlimit
	testkit.Must(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	testkit.Must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Max: limit.Max}))
	defer func() { testkit.Must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)) }()
	do()
}

func TestAShortageIsNotBlamedOnTheEngine(t *testing.T) {
	set, _ := laterDocker(t, map[string]string{})
	withoutDescriptors(t, func() {
		if _, err := set.Find(t.Context(), "box"); !errors.Is(err, syscall.EMFILE) || Unreachable(err) {
			t.Errorf("got %v", err)
		}
	})
}

func TestAGuardThatCouldNotSurveyServesNothing(t *testing.T) {
	root := testkit.TempDir(t)
	testkit.WriteFile(t, root+"/etc/docker/daemon.json", `{"data-root": "/data/docker"}`)
	var g *guard.Guard
	withoutDescriptors(t, func() { g = guard.Survey(root) })
	if _, err := g.Check(root + "/data/docker"); !errors.Is(err, syscall.EMFILE) {
		t.Errorf("got %v for the engine's data", err)
	}
}

func TestACommandThatMayHaveStartedIsNotRetried(t *testing.T) {
	_, socket := laterDocker(t, map[string]string{"/containers/box/exec": `{"Id": "1"}`})
	exec, err := engine.New(socket).CreateExec(t.Context(), "box", container.ExecSpec{Args: []string{"true"}})
	testkit.Must(t, err)
	withoutDescriptors(t, func() { _, err = exec.Start(t.Context()) })
	if !errors.Is(err, copywork.OutcomeUnknown) || transient.Is(err) ||
		!strings.Contains(err.Error(), "too many open files") {
		t.Errorf("got %v", err)
	}
}
