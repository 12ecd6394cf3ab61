//go:build kubernetes

package kubernetes

import (
	"encoding/json"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/test/internal/rig"
)

// serviceNetwork stands in for kube-proxy and the cluster's DNS. It answers for the name of each of the chart's
// services, and passes each connection to a service's address on to one of its ready pods.
type serviceNetwork struct {
	mu sync.Mutex
	// Both maps have keys of the form SERVICE.NAMESPACE. A service of one node has a single endpoint slice.
	addresses map[string]netip.Addr
	readyPods map[string][]string
}

var network = serviceNetwork{addresses: map[string]netip.Addr{}, readyPods: map[string][]string{}}

// serviceObject has the fields of a Service and of an EndpointSlice that matter here.
type serviceObject struct {
	Metadata struct {
		Name, Namespace string
		Labels          map[string]string
	}
	Spec struct {
		ClusterIP netip.Addr
		Ports     []struct{ Port int }
	}
	Endpoints []struct {
		Addresses  []string
		Conditions struct{ Ready bool }
	}
}

// start serves until the namespaces end.
func (n *serviceNetwork) start(t testing.TB) {
	rig.Run(t, exec.Command("ip", "route", "add", "local", "10.98.0.0/24", "dev", "lo")).OK()
	dns, err := net.ListenPacket("udp", nodeAddress+":53")
	testkit.Must(t, err)
	go n.serveDNS(dns)
	n.watch(t, "services", n.addService)
	n.watch(t, "endpointslices", n.setEndpoints)
}

// watch calls changed, under the lock, with each state of each of the chart's objects of a kind.
func (n *serviceNetwork) watch(t testing.TB, kind string, changed func(serviceObject)) {
	cmd := rig.Command("kubectl", nil, "get", kind, "--all-namespaces", "--watch", "--output", "json",
		"--selector", "app.kubernetes.io/name=sluice-hub")
	cmd.SysProcAttr = nil
	output, err := cmd.StdoutPipe()
	testkit.Must(t, err)
	testkit.Must(t, cmd.Start())
	go func() {
		for objects := json.NewDecoder(output); ; {
			var object serviceObject
			if objects.Decode(&object) != nil {
				return
			}
			n.mu.Lock()
			changed(object)
			n.mu.Unlock()
		}
	}()
}

func (n *serviceNetwork) addService(service serviceObject) {
	name := service.Metadata.Name + "." + service.Metadata.Namespace
	if n.addresses[name] == service.Spec.ClusterIP {
		return
	}
	n.addresses[name] = service.Spec.ClusterIP
	for _, p := range service.Spec.Ports {
		port := strconv.Itoa(p.Port)
		listener, err := net.Listen("tcp", net.JoinHostPort(service.Spec.ClusterIP.String(), port))
		if err != nil {
			panic(err)
		}
		go forward(listener, func() string { return n.pick(name, port) })
	}
}

func (n *serviceNetwork) setEndpoints(slice serviceObject) {
	var ready []string
	for _, endpoint := range slice.Endpoints {
		if endpoint.Conditions.Ready {
			ready = append(ready, endpoint.Addresses...)
		}
	}
	n.readyPods[slice.Metadata.Labels["kubernetes.io/service-name"]+"."+slice.Metadata.Namespace] = ready
}

// pick returns the address of a port on one of a service's ready pods, or "" if it has none.
func (n *serviceNetwork) pick(service, port string) string {
	n.mu.Lock()
	defer n.mu.Unlock()
	ready := n.readyPods[service]
	if len(ready) == 0 {
		return ""
	}
	return net.JoinHostPort(ready[rand.N(len(ready))], port)
}

func (n *serviceNetwork) serveDNS(conn net.PacketConn) {
	for packet := make([]byte, 1500); ; {
		size, from, err := conn.ReadFrom(packet)
		if err != nil {
			return
		}
		var message dnsmessage.Message
		if message.Unpack(packet[:size]) != nil || len(message.Questions) != 1 {
			continue
		}
		n.answer(&message)
		if reply, err := message.Pack(); err == nil {
			_, _ = conn.WriteTo(reply, from) // The resolver asks again if the reply is lost.
		}
	}
}

// answer turns a query into its reply.
func (n *serviceNetwork) answer(message *dnsmessage.Message) {
	question := message.Questions[0]
	n.mu.Lock()
	address, found := n.addresses[strings.TrimSuffix(question.Name.String(), ".svc.cluster.local.")]
	n.mu.Unlock()
	message.Response = true
	message.Authoritative = true
	switch {
	case !found:
		message.RCode = dnsmessage.RCodeNameError
	case question.Type == dnsmessage.TypeA:
		message.Answers = []dnsmessage.Resource{{
			Header: dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class},
			Body:   &dnsmessage.AResource{A: address.As4()},
		}}
	}
}

// expose returns an address on host that is forwarded to target until the test ends.
func expose(t testing.TB, host string, target func() string) string {
	listener, err := net.Listen("tcp", host+":0")
	testkit.Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go forward(listener, target)
	return listener.Addr().String()
}

// forward joins each connection to the address that target returns at that moment.
func forward(listener net.Listener, target func() string) {
	for {
		front, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer front.Close()
			back, err := net.Dial("tcp", target())
			if err != nil {
				return
			}
			defer back.Close()
			go func() {
				_, _ = io.Copy(back, front) // The two ends report their own errors.
				_ = back.(*net.TCPConn).CloseWrite()
			}()
			_, _ = io.Copy(front, back)
		}()
	}
}
