package rig

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"example.com/sluice/internal/testkit"
	"example.com/sluice/internal/testkit/servers"
)

// Engines are the addresses of a PostgreSQL and an S3 server of package servers.
type Engines struct{ Postgres, S3 string }

// Env returns the environment variable that turns every rig of a test process into a cluster on these engines.
func (e Engines) Env() string { return "RIG_CLUSTER=" + e.Postgres + " " + e.S3 }

// Cluster is three replicas of a hub. The rig's addresses lead to them through two TCP
// load balancers. At first, agents reach the first replica and clients the other two.
type Cluster struct {
	Replicas         [3]*Replica
	API, Link        *Balancer
	Database, Prefix string
	// Settings are the lines of hub.toml that name the store and the spool.
	Settings string
}

// Replica is one hub of a cluster.
type Replica struct {
	*Process
	rig *Rig
	// Dir is the replica's state directory. URL and Link reach its two ports without the load balancers.
	Dir, URL, Link string
	// Env is added to the replica's environment when it is started.
	Env []string
}

// startHubs starts the rig's hub, or with $RIG_CLUSTER its replicas.
func (r *Rig) startHubs() {
	r.T.Helper()
	postgres, s3, clustered := strings.Cut(os.Getenv("RIG_CLUSTER"), " ")
	if !clustered {
		r.StartHub()
		return
	}
	r.PlanCluster(Engines{Postgres: postgres, S3: s3})
	r.StartCluster()
}

// PlanCluster names a new database and a new prefix in the hub.toml of a hub that has stopped.
func (r *Rig) PlanCluster(e Engines) {
	r.T.Helper()
	c := &Cluster{Database: servers.NewDatabase(r.T, e.Postgres), Prefix: servers.NewPrefix()}
	c.Settings = fmt.Sprintf("store = %q\nspool = \"s3://%s/%s\"\ns3_endpoint = \"http://%s\"\n",
		servers.PostgresURL(e.Postgres, c.Database), servers.S3Bucket, c.Prefix, e.S3)
	config := filepath.Join(r.HubDir, "hub.toml")
	testkit.WriteFile(r.T, config, c.Settings+testkit.ReadFile(r.T, config))
	r.Cluster = c
}

var listenSetting = regexp.MustCompile(`(?m)^(api|link)_listen = .*\n`)

// StartCluster migrates the hub, and starts its replicas together. Hub is the first of them.
func (r *Rig) StartCluster() {
	r.T.Helper()
	Run(r.T, r.Daemon("sluice-hub", "migrate", "--state-dir", r.HubDir)).OK()
	c := r.Cluster
	shared := listenSetting.ReplaceAllString(testkit.ReadFile(r.T, filepath.Join(r.HubDir, "hub.toml")), "")
	var apis, links []string
	for i := range c.Replicas {
		api := "127.0.0.1:" + testkit.FreePort(r.T)
		link := "127.0.0.1:" + testkit.FreePort(r.T)
		apis = append(apis, api)
		links = append(links, link)
		dir := r.HubDir
		if i > 0 {
			dir = testkit.TempDir(r.T)
			testkit.Must(r.T, os.CopyFS(filepath.Join(dir, "ca"), os.DirFS(filepath.Join(r.HubDir, "ca"))))
		}
		addresses := fmt.Sprintf("api_listen = %q\nlink_listen = %q\npublic_url = %q\nlink_address = %q\n",
			api, link, r.URL, r.Link)
		testkit.WriteFile(r.T, filepath.Join(dir, "hub.toml"), addresses+shared)
		c.Replicas[i] = &Replica{rig: r, Dir: dir, URL: "https://" + api, Link: link}
		c.Replicas[i].launch()
	}
	for _, replica := range c.Replicas {
		replica.AwaitLog(`"serving"`)
	}
	r.Hub = c.Replicas[0].Process
	c.API = balance(r.T, r.APIAddress(), apis, 1, 2)
	c.Link = balance(r.T, r.Link, links, 0)
}

func (p *Replica) launch() {
	cmd := p.rig.Daemon("sluice-hub", "serve", "--state-dir", p.Dir)
	cmd.Env = append(cmd.Env, p.Env...)
	p.Process = p.rig.launch(cmd, p.rig.HubFaults)
}

// Start starts a replica again, and waits until it serves.
func (p *Replica) Start() {
	p.rig.T.Helper()
	p.launch()
	p.AwaitLog(`"serving"`)
}

// Balancer hands each connection to the next of its preferred replicas or, if that replica
// refuses, to any other.
type Balancer struct {
	targets []string

	mu        sync.Mutex
	preferred []int
}

func balance(t testing.TB, address string, targets []string, preferred ...int) *Balancer {
	listener, err := net.Listen("tcp", address)
	testkit.Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	b := &Balancer{targets: targets, preferred: preferred}
	go func() {
		for {
			downstream, err := listener.Accept()
			if err != nil {
				return
			}
			go b.serve(downstream)
		}
	}()
	return b
}

// Prefer sends new connections to the replicas with these indexes.
func (b *Balancer) Prefer(replicas ...int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.preferred = replicas
}

func (b *Balancer) next() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.preferred = slices.Concat(b.preferred[1:], b.preferred[:1])
	return b.preferred[0]
}

func (b *Balancer) serve(downstream net.Conn) {
	defer downstream.Close()
	first := b.next()
	for i := range b.targets {
		upstream, err := net.Dial("tcp", b.targets[(first+i)%len(b.targets)])
		if err != nil {
			continue
		}
		defer upstream.Close()
		go func() {
			_, _ = io.Copy(upstream, downstream)
			_ = upstream.(*net.TCPConn).CloseWrite()
		}()
		_, _ = io.Copy(downstream, upstream)
		return
	}
}
