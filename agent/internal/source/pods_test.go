package source

import (
	"context"
	"errors"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"

	"google.golang.org/grpc"
	criapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"example.com/sluice/agent/internal/container"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/tree/treetest"
)

// fakeRuntime has the pod jobs/job, whose container "main" has exited. It stands for the runtimes that the test cluster
// does not have.
type fakeRuntime struct {
	criapi.UnimplementedRuntimeServiceServer
	kubeletDir, handler, uid, info string
}

// crioInfo has the fields of CRI-O's verbose status, which names the pid even of a container that has exited.
const crioInfo = `{"sandboxID": "1", "pid": 1, "privileged": false,
	"runtimeSpec": {"process": {"user": {"uid": 12, "gid": 34}, "cwd": "/work"}, "root": {"path": "/merged"}}}`

func (*fakeRuntime) Version(context.Context, *criapi.VersionRequest) (*criapi.VersionResponse, error) {
	return &criapi.VersionResponse{RuntimeName: "cri-o", RuntimeVersion: "1.34.0"}, nil
}

func (r *fakeRuntime) ListPodSandbox(
	context.Context, *criapi.ListPodSandboxRequest,
) (*criapi.ListPodSandboxResponse, error) {
	return &criapi.ListPodSandboxResponse{Items: []*criapi.PodSandbox{{}, {
		Metadata:       &criapi.PodSandboxMetadata{Namespace: "jobs", Name: "job", Uid: r.uid},
		Labels:         map[string]string{"sluice": "on"},
		RuntimeHandler: r.handler,
	}}}, nil
}

func (r *fakeRuntime) ListContainers(
	context.Context, *criapi.ListContainersRequest,
) (*criapi.ListContainersResponse, error) {
	return &criapi.ListContainersResponse{Containers: []*criapi.Container{{}, {
		Id:       someID,
		Metadata: &criapi.ContainerMetadata{Name: "main"},
		Labels:   map[string]string{"io.kubernetes.pod.uid": r.uid},
		State:    criapi.ContainerState_CONTAINER_EXITED,
	}}}, nil
}

func (r *fakeRuntime) ContainerStatus(
	context.Context, *criapi.ContainerStatusRequest,
) (*criapi.ContainerStatusResponse, error) {
	mount := &criapi.Mount{ContainerPath: "/a", HostPath: r.kubeletDir + "/pods/uid/volumes/kubernetes.io~empty-dir/a"}
	return &criapi.ContainerStatusResponse{
		Status: &criapi.ContainerStatus{State: criapi.ContainerState_CONTAINER_EXITED, Mounts: []*criapi.Mount{mount}},
		Info:   map[string]string{"info": r.info},
	}, nil
}

func (*fakeRuntime) PodSandboxStatus(
	context.Context, *criapi.PodSandboxStatusRequest,
) (*criapi.PodSandboxStatusResponse, error) {
	return &criapi.PodSandboxStatusResponse{}, nil
}

// serveBesideFolder returns a set with the folder sandbox "some_folder", and with a cri source on whatever run serves.
func serveBesideFolder(t *testing.T, kubeletDir string, exec bool, run func(net.Listener)) *Set {
	socket := testkit.TempDir(t) + "/cri.sock"
	if run != nil {
		listener, err := net.Listen("unix", socket)
		testkit.Must(t, err)
		t.Cleanup(func() { _ = listener.Close() })
		go run(listener)
	}
	set := serve(t)
	testkit.Must(t, set.AddSingle("some_folder", testkit.TempDir(t)))
	containers := Containers{Socket: socket, Label: "sluice=on", Mounts: []copywork.Path{guestPath("/a")}, Exec: exec}
	set.AddPods(Pods{Containers: containers, KubeletDir: kubeletDir})
	return set
}

func (r *fakeRuntime) serve(t *testing.T, exec bool) *Set {
	r.kubeletDir = testkit.TempDir(t)
	treetest.Plant(t, r.kubeletDir+"/pods/uid",
		"volumes/kubernetes.io~empty-dir/a/", "plugins/kubernetes.io~empty-dir/a/ready=")
	server := grpc.NewServer()
	criapi.RegisterRuntimeServiceServer(server, r)
	t.Cleanup(server.Stop)
	return serveBesideFolder(t, r.kubeletDir, exec, func(listener net.Listener) { _ = server.Serve(listener) })
}

func TestAPodOfCRIO(t *testing.T) {
	runtime := &fakeRuntime{uid: "uid", info: crioInfo}
	set := runtime.serve(t, true)
	sandbox, err := set.Open(t.Context(), "jobs_job", "pod-uid", guestPath("/a/file"))
	testkit.Must(t, err)
	defer sandbox.Close()
	if sandbox.MountOf(guestPath("/a")).Dir == nil || sandbox.Owner != (copywork.Owner{UID: 12, GID: 34}) {
		t.Errorf("got %+v", sandbox)
	}
	_, err = sandbox.container.Engine.CreateExec(t.Context(), container.ExecSpec{})
	if !errors.Is(err, copywork.Unsupported) || !errors.Is(set.Check(t.Context())[1].Err, copywork.Unsupported) {
		t.Errorf("a command gives %v, and the check %+v", err, set.Check(t.Context()))
	}

	// The kubelet removes this file before it removes any of the volume's.
	testkit.Must(t, sandbox.Verify(t.Context()))
	testkit.Must(t, os.Remove(runtime.kubeletDir+"/pods/uid/plugins/kubernetes.io~empty-dir/a/ready"))
	if err := sandbox.Verify(t.Context()); !errors.Is(err, copywork.NotRunning) {
		t.Errorf("got %v for a volume that is being removed", err)
	}
}

func TestPodsThatCannotBeServed(t *testing.T) {
	for name, c := range map[string]struct {
		runtime *fakeRuntime
		want    copywork.Code
	}{
		"Kata":                    {&fakeRuntime{uid: "uid", info: crioInfo, handler: "kata-qemu"}, copywork.Unsupported},
		"no verbose status":       {&fakeRuntime{uid: "uid"}, copywork.Unsupported},
		"a status that is broken": {&fakeRuntime{uid: "uid", info: `{"pid": "TOKEN=secret"}`}, copywork.Unsupported},
		"a uid that is a path":    {&fakeRuntime{uid: "uid/../uid", info: crioInfo}, copywork.SandboxNotFound},
	} {
		_, err := c.runtime.serve(t, false).Open(t.Context(), "jobs_job", "pod-"+c.runtime.uid)
		if !errors.Is(err, c.want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got %v, want %s", name, err, c.want)
		}
	}
}

func TestABrokenRuntimeAffectsOnlyItsOwnSandboxes(t *testing.T) {
	withoutCRI := grpc.NewServer()
	defer withoutCRI.Stop()
	for name, c := range map[string]struct {
		run  func(net.Listener)
		want copywork.Code
	}{
		"down":     {nil, copywork.Busy},
		"not gRPC": {func(l net.Listener) { _ = http.Serve(l, http.NotFoundHandler()) }, copywork.Busy},
		"not CRI":  {func(l net.Listener) { _ = withoutCRI.Serve(l) }, copywork.Unsupported},
	} {
		set := serveBesideFolder(t, "/none", false, c.run)
		if _, err := set.Find(t.Context(), "jobs_job"); !errors.Is(err, c.want) {
			t.Errorf("%s: a pod gives %v, want %s", name, err, c.want)
		}
		// This name could be a pod's too.
		_, err := set.Find(t.Context(), "some_folder")
		list, _ := set.List(t.Context(), "", 10)
		findings := set.Check(t.Context())
		if err != nil || len(list) != 1 || findings[0].Err != nil || findings[1].Err == nil {
			t.Errorf("%s: the folder gives %v, the list is %v, and the findings are %+v", name, err, list, findings)
		}
	}
}
