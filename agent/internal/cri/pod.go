package cri

import (
	"cmp"
	"context"
	"maps"
	"regexp"
	"slices"

	criapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// The kubelet gives these labels to every pod and container, and a pod's own labels cannot replace them.
const (
	namespaceLabel = "io.kubernetes.pod.namespace"
	podNameLabel   = "io.kubernetes.pod.name"
	podUIDLabel    = "io.kubernetes.pod.uid"
)

// defaultContainerAnnotation is how a pod names its default container to kubectl.
const defaultContainerAnnotation = "kubectl.kubernetes.io/default-container"

// Pod is a pod that has been started on this node.
type Pod struct {
	Namespace, Name, UID string
	// Labels are those that the pod had when it was started.
	Labels map[string]string
	// Ready says that the pod's network and namespaces exist. They do not once the pod has finished.
	Ready bool
	// Containers has the latest attempt of each container that the kubelet has created so far, oldest first.
	Containers []Container

	sandbox *criapi.PodSandbox
}

// Container is one attempt at a container of a pod. Each restart is a new attempt, with a new id.
type Container struct {
	ID, Name string
	Running  bool

	created int64
}

var (
	// A uid becomes a name in a path, and an id is looked for in the cgroups of processes.
	validUID = regexp.MustCompile(`^[0-9A-Za-z-]{1,64}$`)
	validID  = regexp.MustCompile(`^[0-9a-f]{64}$`)
)

// Pod returns the latest pod that has this name, or nil.
func (c *Client) Pod(ctx context.Context, namespace, name string) (*Pod, error) {
	pods, err := c.pods(ctx, map[string]string{namespaceLabel: namespace, podNameLabel: name})
	if i := slices.IndexFunc(pods, func(p *Pod) bool { return p.Namespace == namespace && p.Name == name }); i >= 0 {
		return pods[i], err
	}
	return nil, err
}

// Pods returns the latest pod of each name.
func (c *Client) Pods(ctx context.Context) ([]*Pod, error) { return c.pods(ctx, nil) }

func (c *Client) pods(ctx context.Context, labels map[string]string) ([]*Pod, error) {
	filter := &criapi.PodSandboxFilter{LabelSelector: labels}
	sandboxes, err := c.runtime.ListPodSandbox(ctx, &criapi.ListPodSandboxRequest{Filter: filter})
	if len(sandboxes.GetItems()) == 0 {
		return nil, err
	}
	request := &criapi.ListContainersRequest{Filter: &criapi.ContainerFilter{LabelSelector: labels}}
	containers, err := c.runtime.ListContainers(ctx, request)
	if err != nil {
		return nil, err
	}
	byUID := latestPods(sandboxes.GetItems())
	attempts := containers.GetContainers()
	slices.SortFunc(attempts, func(a, b *criapi.Container) int { return cmp.Compare(a.GetCreatedAt(), b.GetCreatedAt()) })
	for _, attempt := range attempts {
		if pod := byUID[attempt.GetLabels()[podUIDLabel]]; pod != nil && validID.MatchString(attempt.GetId()) {
			pod.add(attempt)
		}
	}
	return slices.Collect(maps.Values(byUID)), nil
}

// latestPods returns the pods by uid. A runtime also lists the earlier sandboxes of a pod, and of deleted pods that had
// its name, until the kubelet collects them.
func latestPods(sandboxes []*criapi.PodSandbox) map[string]*Pod {
	type podName struct{ namespace, name string }
	latest := map[podName]*criapi.PodSandbox{}
	for _, sandbox := range sandboxes {
		meta := sandbox.GetMetadata()
		name := podName{meta.GetNamespace(), meta.GetName()}
		if validUID.MatchString(meta.GetUid()) && sandbox.GetCreatedAt() >= latest[name].GetCreatedAt() {
			latest[name] = sandbox
		}
	}
	byUID := map[string]*Pod{}
	for name, sandbox := range latest {
		uid := sandbox.GetMetadata().GetUid()
		byUID[uid] = &Pod{
			Namespace: name.namespace,
			Name:      name.name,
			UID:       uid,
			Labels:    sandbox.GetLabels(),
			Ready:     sandbox.GetState() == criapi.PodSandboxState_SANDBOX_READY,
			sandbox:   sandbox,
		}
	}
	return byUID
}

// add records an attempt that is later than all the others.
func (p *Pod) add(attempt *criapi.Container) {
	name := attempt.GetMetadata().GetName()
	p.Containers = append(slices.DeleteFunc(p.Containers, func(c Container) bool { return c.Name == name }), Container{
		ID:      attempt.GetId(),
		Name:    name,
		Running: attempt.GetState() == criapi.ContainerState_CONTAINER_RUNNING,
		created: attempt.GetCreatedAt(),
	})
}

// Container returns the container that has this name, if the kubelet has created it.
func (p *Pod) Container(name string) (Container, bool) {
	i := slices.IndexFunc(p.Containers, func(c Container) bool { return c.Name == name })
	if i < 0 {
		return Container{}, false
	}
	return p.Containers[i], true
}

// DefaultContainer returns the name of the pod's default container, or "" if the pod has none or several.
//
// Without an annotation, that is the only container apart from init containers. CRI does not mark those, so they are
// known by what the kubelet does with them: each has succeeded before the next container is created.
func (c *Client) DefaultContainer(ctx context.Context, p *Pod) (string, error) {
	if name := p.sandbox.GetAnnotations()[defaultContainerAnnotation]; name != "" || len(p.Containers) == 0 {
		return name, nil
	}
	last := len(p.Containers) - 1
	for i, earlier := range p.Containers[:last] {
		if earlier.Running {
			return "", nil
		}
		reply, err := c.runtime.ContainerStatus(ctx, &criapi.ContainerStatusRequest{ContainerId: earlier.ID})
		status := reply.GetStatus()
		hasSucceeded := status.GetState() == criapi.ContainerState_CONTAINER_EXITED && status.GetExitCode() == 0
		if !hasSucceeded || status.GetFinishedAt() > p.Containers[i+1].created {
			return "", err
		}
	}
	return p.Containers[last].Name, nil
}
