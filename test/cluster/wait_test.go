//go:build cluster

package cluster

import (
	"strings"
	"testing"

	"example.com/sluice/internal/testkit/servers"
	"example.com/sluice/test/internal/rig"
)

// So short a wait ends while the hub reads the work from PostgreSQL, which is no failure of the database.
func TestAWaitThatEndsDuringAQueryGivesTheReceipt(t *testing.T) {
	rig.Bin(t)
	s := start(t, world{servers.StartPostgres(t), servers.StartS3(t)}.engines(), "")
	const upload = `{"sandbox":"box","request":{"kind":"in","path":"/unsent","shape":{"format":"file"}}}`
	id := s.want(s.do("POST "+s.URL+"/v1/work", strings.NewReader(upload)), 201).header.Get("Sluice-Work")
	s.want(s.do("GET "+s.URL+"/v1/work/"+id+"?wait=1ns", nil), 200, `"pending"`)
}
