//go:build sdks

package sdks

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// lab is a hub, an agent and a Docker for the tests of one SDK. Those tests find the hub through SLUICE_CONFIG, and
// control the lab with JSON over plain HTTP, at the URL in SLUICE_LAB:
//
//	POST /folders       makes a sandbox that is a folder, and answers {name, dir}.
//	POST /containers    starts a container as a containerRequest says, and answers {name}.
//	POST /proxies       starts a proxy as a proxyRequest says, and answers {id, url, ca_file}.
//	GET  /proxies/{id}  answers with a proxyReport.
//	GET  /hostile-tars  answers with a list of hostileTar that aim at the directory in the parameter "outside".
//	GET  /oidc-token    answers with an OIDC token for the parameter "subject". The hub accepts those of "ci:*".
//	POST /keys/exhaust  uses up the rate limit of the key in {secret}.
//	POST /hub/restart   kills the hub, and answers once it and the agent are back.
type lab struct {
	*rig.Rig
	docker  *rig.Docker
	issuer  *issuer
	url     string
	counter atomic.Int64
	proxies sync.Map // from an id to a *faultyProxy
}

func startLab(t testing.TB) *lab {
	l := &lab{docker: rig.StartDocker(t), issuer: startIssuer(t)}
	l.Rig = rig.Start(t, rig.Options{NoAgent: true, HubConfig: "cors_origins = [\"*\"]\n" + l.issuer.hubConfig()})
	l.importImages()
	l.Agent = l.Enroll("host")
	const source = "[[source]]\ntype = \"docker\"\nsocket = %q\nlabel = \"sluice=on\"\nexec = true\nexec_any_user = true\n"
	l.Agent.Configure(fmt.Sprintf(source, l.docker.Socket))
	l.Agent.Start()

	routes := http.NewServeMux()
	routes.Handle("POST /folders", route(l.makeFolder))
	routes.Handle("POST /containers", route(l.startContainer))
	routes.Handle("POST /proxies", route(l.startProxy))
	routes.Handle("GET /proxies/{id}", route(l.reportOnProxy))
	routes.Handle("GET /hostile-tars", route(listHostileTars))
	routes.Handle("GET /oidc-token", route(l.issuer.serveToken))
	routes.Handle("POST /keys/exhaust", route(l.exhaustKey))
	routes.Handle("POST /hub/restart", route(l.restartHub))
	server := httptest.NewServer(routes)
	t.Cleanup(server.Close)
	l.url = server.URL
	return l
}

// env returns the variables by which a program finds the lab, the hub and the sluice command.
func (l *lab) env() []string {
	return []string{
		"SLUICE_LAB=" + l.url,
		"SLUICE_CONFIG=" + l.ClientConfigFile(),
		"PATH=" + rig.Bin(l.T) + string(filepath.ListSeparator) + os.Getenv("PATH"),
	}
}

// runSuite runs a test runner with the lab's variables, for as long as that takes, and logs what it prints.
func (l *lab) runSuite(dir, program string, args ...string) {
	l.T.Helper()
	cmd := rig.Command(program, l.env(), args...)
	cmd.Dir = dir
	cmd.Stdout = l.T.Output()
	cmd.Stderr = cmd.Stdout
	testkit.Must(l.T, cmd.Run())
}

// route answers with the JSON of what serve returns.
func route[T any](serve func(*http.Request) (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		answer, err := serve(r)
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		_ = json.NewEncoder(w).Encode(answer)
	}
}

func decode[T any](r *http.Request) (value T, err error) {
	decoder := json.NewDecoder(r.Body)
	decoder.DisallowUnknownFields()
	err = decoder.Decode(&value)
	return value, err
}

func (l *lab) newName(prefix string) string { return fmt.Sprint(prefix, "-", l.counter.Add(1)) }

type sandbox struct {
	Name string `json:"name"`
	Dir  string `json:"dir,omitempty"`
}

func (l *lab) makeFolder(*http.Request) (sandbox, error) {
	name := l.newName("folder")
	dir := filepath.Join(l.Agent.Sandboxes, name)
	return sandbox{Name: name, Dir: dir}, os.Mkdir(dir, 0o755)
}

// importImages makes the image "busy", which has BusyBox and the user "app", and "bare", which has only /sleep.
func (l *lab) importImages() {
	busy := l.Path("busy")
	rig.InstallBusyBox(l.T, busy)
	testkit.WriteFile(l.T, busy+"/etc/passwd", "root:x:0:0::/:/bin/sh\napp:x:1234:2345::/:/bin/sh\n")
	testkit.Must(l.T, os.Mkdir(busy+"/tmp", 0o777))
	bare := l.Path("bare")
	for _, root := range []string{busy, bare} {
		rig.Run(l.T, exec.Command("install", "-D", busy+"/bin/busybox", root+"/sleep")).OK()
		rig.Run(l.T, exec.Command("tar", "-C", root, "-cf", root+".tar", ".")).OK()
		l.docker.Do("import", root+".tar", filepath.Base(root))
	}
}

type containerRequest struct {
	// Image is "busy" or "bare".
	Image string `json:"image"`
	// Workdir is the container's own working directory, which Docker makes.
	Workdir string `json:"workdir"`
}

func (l *lab) startContainer(r *http.Request) (sandbox, error) {
	request, err := decode[containerRequest](r)
	if err != nil {
		return sandbox{}, err
	}
	return l.runContainer(l.newName("container"), request)
}

func (l *lab) runContainer(name string, request containerRequest) (sandbox, error) {
	cmd := l.docker.Command("run", "--detach", "--name", name, "--label", "sluice=on", "--network", "none",
		"--ulimit", "nofile=1024:1024", "--workdir", request.Workdir, request.Image, "/sleep", "1d")
	if output, err := cmd.CombinedOutput(); err != nil {
		return sandbox{}, fmt.Errorf("%w: %s", err, output)
	}
	return sandbox{Name: name}, nil
}

// makeExampleSandboxes makes the sandboxes that the examples in the docs name. Only job-7 runs commands.
func (l *lab) makeExampleSandboxes() {
	_, err := l.runContainer("job-7", containerRequest{Image: "busy", Workdir: "/work"})
	testkit.Must(l.T, err)
	testkit.Must(l.T, os.Mkdir(filepath.Join(l.Agent.Sandboxes, "job-8"), 0o755))
}

// writeExampleToken saves the OIDC token that the examples in the docs read.
func (l *lab) writeExampleToken(dir string) {
	token, err := l.issuer.token("ci:main")
	testkit.Must(l.T, err)
	testkit.WriteFile(l.T, filepath.Join(dir, "oidc-token"), token+"\n")
}

func (l *lab) restartHub(*http.Request) (struct{}, error) {
	l.KillAndRestartHub()
	testkit.Eventually(l.T, "the agent is online", func() bool {
		provider, err := l.Client(l.Config).Provider(l.T.Context(), l.Agent.Name)
		return err == nil && provider.Online
	})
	return struct{}{}, nil
}
