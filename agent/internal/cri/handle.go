package cri

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	criapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"example.com/sluice/agent/internal/container"
	"example.com/sluice/agent/internal/kubelet"
	"example.com/sluice/copywork"
	"example.com/sluice/guestfs"
)

// details is the part of a verbose status that the agent uses. CRI leaves its form to the runtime, but containerd and
// CRI-O agree on pid and runtimeSpec.
type details struct {
	Pid         int `json:"pid"`
	RuntimeSpec struct {
		Process struct {
			User *struct{ UID, GID uint32 }
			Cwd  string
		}
		Root  struct{ Readonly bool }
		Linux struct {
			UIDMappings, GIDMappings []struct{ ContainerID, HostID, Size uint32 }
		}
	} `json:"runtimeSpec"`
	// Only containerd gives these.
	Snapshotter string `json:"snapshotter"`
	RuntimeType string `json:"runtimeType"`
}

// Handle is the [container.Engine] of one container of a pod. It is for one work.
type Handle struct {
	client  *Client
	dir     *kubelet.Pod
	allowed []copywork.Path
	status  *criapi.ContainerStatus
	// statusJSON is the verbose status. It has the container's environment, and must reach no log or error.
	statusJSON string
	details    details
	// Info describes the container as it was when it was inspected.
	Info container.Info

	mounts  []container.Mount
	volumes map[string]kubelet.Volume // by their mounts' destinations
}

var _ container.Engine = (*Handle)(nil)

// Inspect describes a container of a pod whose volumes are in dir. It identifies only the mounts at the allowed paths.
func (c *Client) Inspect(
	ctx context.Context, pod *Pod, id string, dir *kubelet.Pod, allowed []copywork.Path,
) (*Handle, error) {
	reply, err := c.runtime.ContainerStatus(ctx, &criapi.ContainerStatusRequest{ContainerId: id, Verbose: true})
	if err != nil {
		return nil, err
	}
	h := &Handle{client: c, dir: dir, allowed: allowed, status: reply.GetStatus(), statusJSON: reply.GetInfo()["info"]}
	decodeErr := json.Unmarshal([]byte(h.statusJSON), &h.details)
	isRunning := h.status.GetState() == criapi.ContainerState_CONTAINER_RUNNING
	user := h.details.RuntimeSpec.Process.User
	if decodeErr != nil || user == nil {
		const format = "the container runtime at %s does not say which process and user a container has"
		return nil, copywork.Errorf(copywork.Unsupported, format, c.socket).WithRemedy("Use containerd or CRI-O.")
	}
	h.Info = container.Info{
		ID:            id,
		State:         container.State{StartedAt: id}, // Each start has a container id of its own.
		User:          fmt.Sprintf("%d:%d", user.UID, user.GID),
		Workdir:       h.details.RuntimeSpec.Process.Cwd,
		ReadOnlyRoot:  h.details.RuntimeSpec.Root.Readonly,
		OverlayRoot:   h.details.Snapshotter == "overlayfs",
		Runtime:       strings.TrimSpace(pod.sandbox.GetRuntimeHandler() + " " + h.details.RuntimeType),
		Annotations:   pod.sandbox.GetAnnotations(),
		SharesByGroup: true,
		NeedsUserIDs:  true,
	}
	if isRunning {
		h.Info.Pid = h.details.Pid
	}
	if err := h.identifyMounts(); err != nil {
		return nil, err
	}
	return h, nil
}

// SandboxPid returns the process that holds a pod's namespaces, or 0 if it has none.
func (c *Client) SandboxPid(ctx context.Context, pod *Pod) (int, error) {
	if !pod.Ready {
		return 0, nil
	}
	request := &criapi.PodSandboxStatusRequest{PodSandboxId: pod.sandbox.GetId(), Verbose: true}
	reply, err := c.runtime.PodSandboxStatus(ctx, request)
	var sandbox details
	_ = json.Unmarshal([]byte(reply.GetInfo()["info"]), &sandbox) // CRI-O has no such process for most pods.
	return sandbox.Pid, err
}

// Every container of a pod gets these, though CRI need not list them.
var impliedMounts = []string{"/etc/hostname", "/etc/hosts", "/etc/resolv.conf"}

const closedRemedy = "Only emptyDir, persistent and hostPath volumes are entered. Use a path in one of those."

func (h *Handle) identifyMounts() error {
	h.volumes = map[string]kubelet.Volume{}
	for _, given := range h.status.GetMounts() {
		m := container.Mount{
			Type:        container.TypeBind,
			Destination: path.Clean("/" + given.GetContainerPath()),
			RW:          !given.GetReadonly(),
		}
		if len(given.GetUidMappings()) > 0 {
			m.Options = []string{"idmap"}
		}
		if err := h.identify(&m, given); err != nil {
			return err
		}
		h.mounts = append(h.mounts, m)
	}
	for _, destination := range impliedMounts {
		if !slices.ContainsFunc(h.mounts, func(m container.Mount) bool { return m.Destination == destination }) {
			refusal := errClosed(destination, "is a file that the runtime supplies")
			h.mounts = append(h.mounts, container.Mount{Destination: destination, Implied: true, Refusal: refusal})
		}
	}
	return nil
}

// identify says where m's files are on the host, or why m stays closed.
func (h *Handle) identify(m *container.Mount, given *criapi.Mount) error {
	if given.GetImage() != nil {
		m.Refusal = errClosed(m.Destination, "is a volume of the kind image")
		return nil
	}
	isAllowed := slices.ContainsFunc(h.allowed, func(path copywork.Path) bool { return path.String() == m.Destination })
	if !isAllowed && !slices.Contains(impliedMounts, m.Destination) {
		return nil
	}
	volume, err := h.dir.Identify(given.GetHostPath())
	if err == nil {
		err = kubelet.CheckVisible(volume)
	}
	switch closed, isClosed := errors.AsType[kubelet.Closed](err); {
	case isClosed:
		m.Refusal = errClosed(m.Destination, string(closed))
	case errors.Is(err, kubelet.ErrHidden):
		m.Refusal = copywork.Errorf(copywork.Unsupported, "%s %v, at %s", m.Destination, err, volume.Dir).
			WithRemedy("Mount that path into the agent's pod, with the propagation HostToContainer. " +
				"In the chart, add it to agent.hostPaths.")
	case errors.Is(err, kubelet.ErrRemoved):
		m.Refusal = errRemoved(m.Destination)
	case err != nil:
		return copywork.AsError(err).Within("cannot identify the volume at " + m.Destination)
	default:
		h.volumes[m.Destination] = volume
		m.Name = volume.Name
		m.Source = volume.Dir
		m.Subpath = volume.Subpath
		m.Origins = volume.Origins
	}
	return nil
}

func errClosed(destination, why string) *copywork.Error {
	return copywork.Errorf(copywork.MountBoundary, "%s %s", destination, why).WithRemedy(closedRemedy)
}

func errRemoved(destination string) *copywork.Error {
	return copywork.Errorf(copywork.NotRunning, "%s %v", destination, kubelet.ErrRemoved).
		WithRemedy("The kubelet does that as soon as all of a pod's containers have ended. Keep one running until you have " +
			"collected the results.")
}

// VolumeDirs returns the directories of the pod's own volumes that may be entered.
func (h *Handle) VolumeDirs() (dirs []string) {
	for _, volume := range h.volumes {
		if volume.Name != "" {
			dirs = append(dirs, volume.Dir)
		}
	}
	return dirs
}

// CheckVolumes fails if the kubelet has begun to remove a volume that was there when the container was inspected.
func (h *Handle) CheckVolumes() error {
	for destination, volume := range h.volumes {
		err := h.dir.CheckPresent(volume)
		if errors.Is(err, kubelet.ErrRemoved) {
			return errRemoved(destination)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Mounts implements [container.Engine].
func (h *Handle) Mounts(context.Context, *container.Spec) ([]container.Mount, error) {
	return h.mounts, nil
}

// Volume implements [container.Engine]. No mount of a pod has the type for which it is called.
func (h *Handle) Volume(context.Context, string) (*container.Volume, error) {
	return nil, errors.ErrUnsupported
}

// MountRoot implements [container.Engine]. A container's root filesystem ends with its process, so it is never called.
func (h *Handle) MountRoot(context.Context) (container.RootMount, error) {
	return container.RootMount{}, errors.ErrUnsupported
}

// PlannedIDs implements [container.Engine].
func (h *Handle) PlannedIDs() (view guestfs.View, err error) {
	linux := h.details.RuntimeSpec.Linux
	for _, r := range linux.UIDMappings {
		view.UIDs = append(view.UIDs, guestfs.IDRange{Guest: r.ContainerID, Host: r.HostID, Count: r.Size})
	}
	for _, r := range linux.GIDMappings {
		view.GIDs = append(view.GIDs, guestfs.IDRange{Guest: r.ContainerID, Host: r.HostID, Count: r.Size})
	}
	return view, nil
}
