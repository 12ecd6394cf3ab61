//go:build soak

package history

import (
	"strings"
	"testing"

	"example.com/sluice/internal/testkit/servers"
	"example.com/sluice/test/internal/rig"
)

func TestSoakHistoriesOnOneHub(t *testing.T) { runRounds(t, 30) }

func TestSoakHistoriesOnReplicas(t *testing.T) {
	engines := rig.Engines{Postgres: servers.StartPostgres(t).Address, S3: servers.StartS3(t).Address}
	name, addresses, _ := strings.Cut(engines.Env(), "=")
	t.Setenv(name, addresses)
	runRounds(t, 10)
}
