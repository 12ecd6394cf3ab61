package source

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"example.com/sluice/agent/internal/container"
	"example.com/sluice/agent/internal/cri"
	"example.com/sluice/agent/internal/guard"
	"example.com/sluice/agent/internal/gvisor"
	"example.com/sluice/agent/internal/kubelet"
	"example.com/sluice/agent/internal/pin"
	"example.com/sluice/agent/internal/proc"
	"example.com/sluice/copywork"
	"example.com/sluice/internal/transient"
)

// Pods configures a source of the pods on a Kubernetes node.
type Pods struct {
	Containers
	// Namespaces, unless empty, has the only namespaces that are served.
	Namespaces []string
	KubeletDir string
	// CommandsDir is a folder of the agent's own, for the FIFOs of commands.
	CommandsDir string
}

const criType = "cri"

// pods is a source of type "cri". A container is named NAMESPACE_POD_CONTAINER, and NAMESPACE_POD is the pod's default
// container. All of them have the pod's incarnation, because they share its volumes, which outlast their restarts.
type pods struct {
	Pods
	client *cri.Client
	guard  *guard.Guard
}

// AddPods serves the pods of a container runtime, which need not be up.
func (s *Set) AddPods(cfg Pods) {
	client := s.clients.runtime(cfg.Socket, cfg.CommandsDir)
	s.sources = append(s.sources, &pods{Pods: cfg, client: client, guard: s.guard})
}

func (p *pods) String() string { return criType + " " + p.Socket }
func (p *pods) stalled() bool  { return p.client.Stalled() }

// podPrefix, followed by a pod's uid, is that pod's incarnation.
const podPrefix = "pod-"

// podName is the name of a sandbox, in its parts. No name in Kubernetes has an underscore.
type podName struct{ namespace, pod, container string }

func parsePodName(name string) (_ podName, ok bool) {
	parts := strings.Split(name, "_")
	if len(parts) < 2 || len(parts) > 3 || slices.Contains(parts, "") {
		return podName{}, false
	}
	return podName{namespace: parts[0], pod: parts[1], container: strings.Join(parts[2:], "")}, true
}

// HasSeveralNames reports whether an incarnation is that of a container or a pod.
func HasSeveralNames(incarnation string) bool {
	return isContainerID(incarnation) || strings.HasPrefix(incarnation, podPrefix)
}

// NamesSamePod reports whether name is in the same pod as boundName, which has the given incarnation.
func NamesSamePod(name, boundName, incarnation string) bool {
	a, _ := parsePodName(name)
	b, _ := parsePodName(boundName)
	return strings.HasPrefix(incarnation, podPrefix) && a.namespace == b.namespace && a.pod == b.pod
}

func (p *pods) servesNamespace(namespace string) bool {
	return len(p.Namespaces) == 0 || slices.Contains(p.Namespaces, namespace)
}

// openDir returns the kubelet's directory of a pod, or errAbsent unless the source serves that pod.
func (p *pods) openDir(pod *cri.Pod) (*kubelet.Pod, error) {
	if pod == nil || !p.servesNamespace(pod.Namespace) || !p.hasLabel(pod.Labels) {
		return nil, errAbsent
	}
	dir, err := kubelet.OpenPod(p.KubeletDir, pod.UID)
	switch {
	case err != nil:
		return nil, copywork.AsError(err).Within("cannot look into the kubelet's directory")
	case dir != nil:
		return dir, nil
	case !pod.Ready:
		// The runtime lists a deleted pod for up to a minute longer.
		return nil, errAbsent
	}
	// Without the right directory, a secret could not be told from a hostPath.
	const format = "the pod %s/%s is running, but the kubelet's directory %s does not have it"
	return nil, copywork.Errorf(copywork.Unsupported, format, pod.Namespace, pod.Name, p.KubeletDir).
		WithRemedy("Set the source's kubelet_dir to the kubelet's --root-dir. An agent in a pod must see it at that path.")
}

// podContainer is the container for which a name stands at one moment.
type podContainer struct {
	cri.Container
	pod *cri.Pod
	dir *kubelet.Pod
	// isStandIn says that the pod's default container has yet to be created. Container is then an earlier one, of which
	// only the volumes are served. If the pod has no container at all, Container is zero.
	isStandIn bool
}

func (c podContainer) incarnation() string { return podPrefix + c.pod.UID }

func (p *pods) lookUp(ctx context.Context, name string) (found podContainer, err error) {
	parts, ok := parsePodName(name)
	if !ok || !p.servesNamespace(parts.namespace) {
		return found, errAbsent
	}
	if found.pod, err = p.client.Pod(ctx, parts.namespace, parts.pod); err != nil {
		return found, err
	}
	if found.dir, err = p.openDir(found.pod); err != nil {
		return found, err
	}
	wanted := parts.container
	if wanted == "" {
		if wanted, err = p.client.DefaultContainer(ctx, found.pod); err != nil {
			return found, err
		}
	}
	containers := found.pod.Containers
	found.Container, ok = found.pod.Container(wanted)
	switch {
	case ok:
		return found, nil
	case parts.container != "":
		const format = "the pod %s/%s has not created a container named %s"
		return found, copywork.Errorf(copywork.SandboxNotFound, format, parts.namespace, parts.pod, wanted).
			WithRemedy("The pod's sandboxes so far are " + strings.Join(sandboxNames(found.pod), ", ") + ".")
	case wanted == "" && len(containers) > 0:
		const format = "the pod %s/%s has several containers, and names none as its default"
		return found, copywork.Errorf(copywork.SandboxAmbiguous, format, parts.namespace, parts.pod).
			WithRemedy("Use one of " + strings.Join(sandboxNames(found.pod)[1:], ", ") +
				", or give the pod the annotation kubectl.kubernetes.io/default-container.")
	case len(containers) > 0:
		found.Container = containers[len(containers)-1]
		found.Running = false
	}
	found.isStandIn = true
	return found, nil
}

// sandboxNames returns the name of a pod, and then that of each of its containers.
func sandboxNames(pod *cri.Pod) []string {
	names := []string{pod.Namespace + "_" + pod.Name}
	for _, c := range pod.Containers {
		names = append(names, names[0]+"_"+c.Name)
	}
	return names
}

func stateIf(running bool) State {
	if running {
		return Running
	}
	return Stopped
}

func (p *pods) find(ctx context.Context, name string) (Listed, error) {
	found, err := p.lookUp(ctx, name)
	if err != nil {
		return Listed{}, err
	}
	listed := Listed{Name: name, Incarnation: found.incarnation(), Source: criType, State: stateIf(found.Running)}
	return listed, nil
}

// lookUpBound is lookUp for a work that is bound to one pod.
func (p *pods) lookUpBound(ctx context.Context, want Listed) (podContainer, error) {
	if !strings.HasPrefix(want.Incarnation, podPrefix) {
		return podContainer{}, errAbsent
	}
	found, err := p.lookUp(ctx, want.Name)
	if found.pod != nil && found.incarnation() != want.Incarnation {
		return found, errAbsent
	}
	return found, err
}

func (p *pods) open(ctx context.Context, want Listed, paths []copywork.Path) (*Sandbox, error) {
	return openWhenStable(ctx, func() (*Sandbox, error) {
		found, err := p.lookUpBound(ctx, want)
		if err != nil {
			return nil, err
		}
		handle, err := p.inspect(ctx, want.Name, found)
		if err != nil {
			return nil, err
		}
		return openContainer(ctx, containerRequest{
			Request: pin.Request{
				Name:          want.Name,
				Info:          handle.Info,
				Engine:        handle,
				Guard:         p.guard.WithKubeletDir(found.dir.KubeletDir(), handle.VolumeDirs()),
				AllowedMounts: p.Mounts,
				Paths:         paths,
			},
			sourceType:   criType,
			incarnation:  want.Incarnation,
			config:       p.Containers,
			currentState: func(ctx context.Context) (container.State, error) { return p.stateNow(ctx, want, handle) },
		})
	})
}

func (p *pods) inspect(ctx context.Context, name string, found podContainer) (*cri.Handle, error) {
	errStarting := copywork.Errorf(copywork.Busy, "the kubelet has not created the container of %s yet", name).
		WithRemedy("`kubectl describe pod` says what it waits for. Then try again.")
	if found.ID == "" {
		return nil, inTransition{errStarting}
	}
	handle, err := p.client.Inspect(ctx, found.pod, found.ID, found.dir, p.Mounts)
	if container.RefusedWith(err, http.StatusNotFound) { // The kubelet has just replaced the container.
		return nil, inTransition{errStarting}
	}
	if err != nil {
		return nil, err
	}
	if found.isStandIn {
		handle.Info.Pid = 0
	}
	if handle.Info.Pid == 0 {
		handle.Info.RuntimeFlags, err = p.gVisorFlags(ctx, found.pod)
	}
	return handle, err
}

// gVisorFlags returns nil unless gVisor's sandbox of the pod is running. It outlives the pod's single containers.
func (p *pods) gVisorFlags(ctx context.Context, pod *cri.Pod) (gvisor.Flags, error) {
	pid, err := p.client.SandboxPid(ctx, pod)
	if pid == 0 {
		return nil, err
	}
	sandbox, err := proc.Open(pid)
	if err != nil {
		return nil, transient.Only(err)
	}
	defer sandbox.Close()
	return gvisor.SandboxFlags(sandbox)
}

// stateNow says how the container that handle describes stands now, and fails if its volumes are being removed.
func (p *pods) stateNow(ctx context.Context, want Listed, handle *cri.Handle) (container.State, error) {
	found, err := p.lookUpBound(ctx, want)
	// A second container that has started meanwhile does not take the first away from a work that has begun.
	if errors.Is(err, copywork.SandboxAmbiguous) {
		i := slices.IndexFunc(found.pod.Containers, func(c cri.Container) bool { return c.ID == handle.Info.ID })
		found.Container = found.pod.Containers[max(i, 0)]
	} else if err != nil {
		return container.State{}, err
	}
	state := container.State{StartedAt: found.ID}
	switch {
	case !found.Running:
		return state, handle.CheckVolumes()
	case found.ID == handle.Info.ID:
		state.Pid = handle.Info.Pid
	default:
		state.Pid = unknownPid
	}
	return state, nil
}

// unknownPid stands for the process of a later container, of which it matters only that it runs.
const unknownPid = -1

// list returns all of the source's sandboxes, whatever page is asked for.
func (p *pods) list(ctx context.Context, _ string, _ int) (list []Listed, err error) {
	all, err := p.client.Pods(ctx)
	for _, pod := range all {
		if _, dirErr := p.openDir(pod); dirErr != nil {
			if !errors.Is(dirErr, errAbsent) {
				err = dirErr
			}
			continue
		}
		running := []bool{slices.ContainsFunc(pod.Containers, func(c cri.Container) bool { return c.Running })}
		for _, c := range pod.Containers {
			running = append(running, c.Running)
		}
		for i, name := range sandboxNames(pod) {
			if copywork.CheckLabel("sandbox name", name) == nil {
				list = append(
					list,
					Listed{Name: name, Incarnation: podPrefix + pod.UID, Source: criType, State: stateIf(running[i])},
				)
			}
		}
	}
	return list, err
}

func (p *pods) check(ctx context.Context) (string, error) {
	runtime, err := p.client.Version(ctx)
	if err != nil {
		return "", err
	}
	if p.Exec && !runtime.RunsCommands() {
		return "", copywork.Errorf(copywork.Unsupported, "the source has exec = true, but its runtime is %s", runtime.Name).
			WithRemedy("Commands in pods need containerd. Set exec = false.")
	}
	list, err := p.list(ctx, "", 0)
	if err != nil {
		return "", err
	}
	containers := slices.DeleteFunc(list, func(found Listed) bool {
		name, _ := parsePodName(found.Name)
		return name.container == ""
	})
	if err := tryFirstRunning(ctx, p, containers); err != nil {
		return "", err
	}
	product := copywork.Printable(runtime.Name + " " + runtime.Version)
	return fmt.Sprintf("%s, %s in pods with the label %s", product, formatCount(len(containers)), p.Label), nil
}
