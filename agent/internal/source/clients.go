package source

import (
	"example.com/sluice/agent/internal/cri"
	"example.com/sluice/agent/internal/engine"
)

// clients has the client of each socket that a set, or any set before it, has served.
//
// A client must outlive its set. A second client of a container runtime would take the running commands of the first
// for those of an agent that has died, close their input, and discard their output.
type clients struct {
	engines  map[string]*engine.Client
	runtimes map[string]*cri.Client
}

func newClients() clients {
	return clients{engines: map[string]*engine.Client{}, runtimes: map[string]*cri.Client{}}
}

func (c clients) engine(socket string) *engine.Client {
	if c.engines[socket] == nil {
		c.engines[socket] = engine.New(socket)
	}
	return c.engines[socket]
}

func (c clients) runtime(socket, commandsDir string) *cri.Client {
	if c.runtimes[socket] == nil {
		c.runtimes[socket] = cri.New(socket, commandsDir)
	}
	return c.runtimes[socket]
}
