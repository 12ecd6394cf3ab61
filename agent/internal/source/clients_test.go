package source

import "testing"

func TestASourceThatComesBackHasItsEarlierClient(t *testing.T) {
	cfg := Pods{Containers: Containers{Socket: t.TempDir() + "/runtime.sock"}}
	first := NewSet(nil)
	first.AddPods(cfg)
	withoutSource := first.Successor(nil)
	last := withoutSource.Successor(nil)
	last.AddPods(cfg)
	if last.sources[0].(*pods).client != first.sources[0].(*pods).client {
		t.Error("the runtime has a second client, which would take over the commands of the first")
	}
}
