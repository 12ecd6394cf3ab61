// Package arch holds the architecture to its rules: which package may import which,
// and which names are exported.
package arch

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"example.com/sluice/test/internal/rig"
)

const module = "example.com/sluice/"

// everywhere lists the packages that any package but guestfs may import.
const everywhere = " copywork internal/transient internal/backoff internal/op internal/capability"

// mayImport lists all that each shipped package may import besides the standard
// library, and the packages in everywhere. A name that ends in "/" stands for everything below it.
var mayImport = map[string]string{
	"copywork": "",
	"guestfs":  "golang.org/x/sys/ internal/posixacl",
	"queue":    "go.etcd.io/bbolt/ internal/durable",
	"enroll":   "internal/crash internal/link/ internal/secret internal/durable",
	"client":   "internal/tlsbatch internal/tree internal/localfs internal/blob internal/wire internal/config internal/secret",

	"agent": "google.golang.org/grpc/mem agent/internal/ internal/secret queue enroll guestfs internal/link/ internal/blob internal/tree internal/config internal/crash " +
		"internal/durable internal/metrics golang.org/x/sys/ github.com/prometheus/client_golang/ github.com/dustin/go-humanize " +
		"go.uber.org/zap google.golang.org/grpc/metadata google.golang.org/grpc",
	"agent/internal/runner": "agent/internal/source internal/secret guestfs internal/tree internal/blob internal/config internal/crash",
	"agent/internal/source": "agent/internal/engine internal/symlink guestfs internal/crash github.com/pelletier/go-toml/ golang.org/x/sys/",
	"agent/internal/engine": "guestfs",

	"hub":                  "internal/secret hub/internal/ internal/link internal/wire internal/config internal/durable go.uber.org/zap golang.org/x/sync/ gopkg.in/natefinch/lumberjack.v2",
	"hub/internal/monitor": "internal/wire internal/metrics go.uber.org/zap/ github.com/prometheus/client_golang/",
	"hub/internal/httpapi": "hub/internal/budget internal/tlsbatch hub/internal/monitor hub/internal/broker hub/internal/fleet hub/internal/auth hub/internal/spool hub/internal/store " +
		"internal/wire internal/blob internal/secret internal/config go.uber.org/zap",
	"hub/internal/linkapi": "hub/internal/budget internal/crash hub/internal/monitor hub/internal/broker hub/internal/fleet hub/internal/spool internal/link/ internal/wire internal/blob internal/secret " +
		"go.uber.org/zap google.golang.org/grpc/",
	"hub/internal/broker": "hub/internal/wake hub/internal/monitor hub/internal/fleet hub/internal/auth hub/internal/spool hub/internal/store " +
		"internal/link internal/wire internal/blob internal/secret internal/crash go.uber.org/zap",
	"hub/internal/fleet":  "hub/internal/wake hub/internal/auth hub/internal/ca hub/internal/store internal/link internal/wire internal/secret",
	"hub/internal/auth":   "hub/internal/store internal/wire internal/secret",
	"hub/internal/spool":  "hub/internal/budget hub/internal/disk hub/internal/store hub/internal/wake github.com/minio/minio-go/ golang.org/x/sync/ internal/blob internal/config internal/durable golang.org/x/sys/",
	"hub/internal/store":  "hub/internal/disk internal/config github.com/jackc/pgx/ internal/blob internal/secret modernc.org/sqlite/ github.com/pressly/goose/",
	"hub/internal/ca":     "internal/config internal/durable github.com/smallstep/certificates/ go.step.sm/crypto/",
	"hub/internal/budget": "",
	"hub/internal/disk":   "internal/config",
	"internal/tlsbatch":   "",
	"hub/internal/wake":   "",

	"internal/tree": "internal/config internal/crash github.com/klauspost/compress/ github.com/moby/patternmatcher " +
		"internal/symlink github.com/dustin/go-humanize",
	"internal/localfs":     "internal/tree internal/posixacl golang.org/x/sys/",
	"internal/posixacl":    "golang.org/x/sys/",
	"internal/blob":        "",
	"internal/link":        "internal/tlsbatch internal/link/linkpb internal/blob internal/secret google.golang.org/",
	"internal/link/linkpb": "google.golang.org/",
	"internal/wire":        "internal/config",
	"internal/secret":      "",
	"internal/config":      "github.com/pelletier/go-toml/ github.com/dustin/go-humanize golang.org/x/text/",
	"internal/durable":     "",
	"internal/symlink":     "",
	"internal/op":          "",
	"internal/capability":  "",
	"internal/backoff":     "github.com/cenkalti/backoff/",
	"internal/transient":   "",
	"internal/crash":       "",
	"internal/metrics":     "github.com/prometheus/client_golang/ go.uber.org/zap golang.org/x/net/netutil",

	"cmd/internal/cli":    "golang.org/x/term github.com/spf13/",
	"cmd/internal/daemon": "cmd/internal/cli github.com/spf13/cobra go.uber.org/zap/ golang.org/x/term github.com/coreos/go-systemd/",
	"cmd/sluice":          "client cmd/internal/cli internal/wire internal/config github.com/spf13/ github.com/dustin/go-humanize/ golang.org/x/term golang.org/x/sys/",
	"cmd/sluice-agent":    "agent enroll cmd/internal/ internal/config github.com/spf13/cobra go.uber.org/zap",
	"cmd/sluice-hub": "hub agent enroll client cmd/internal/ internal/config internal/durable " +
		"github.com/spf13/cobra go.uber.org/zap golang.org/x/sync/",
}

// mustNotImport names what the table above cannot: parts of the standard library.
var mustNotImport = map[string]string{
	// These reach files only through a Dir, so they can ask for nothing unconfined.
	"internal/tree":         "os os/ path/filepath",
	"agent/internal/runner": "os os/ path/filepath",
	"copywork":              "os os/ net net/",
	// The agent can be embedded, and runs no helper near a guest's files.
	"agent":                 "os/signal os/exec os/user",
	"agent/internal/source": "os/signal os/exec os/user",
	"guestfs":               "os/ path/filepath",
}

// mustNotReach holds for indirect imports too.
var mustNotReach = map[string]string{
	"hub":              "internal/tree guestfs", // it never looks inside the bytes
	"cmd/sluice":       "guestfs google.golang.org/grpc/",
	"cmd/sluice-agent": "hub/ github.com/smallstep/ modernc.org/",
}

func covers(rules, path string) bool {
	return slices.ContainsFunc(strings.Fields(rules), func(rule string) bool {
		return rule == path || strings.HasSuffix(rule, "/") && strings.HasPrefix(path+"/", rule)
	})
}

func isStandard(path string) bool {
	first, _, _ := strings.Cut(path, "/")
	return !strings.Contains(first, ".")
}

// shipped returns a list field of go list for each of the module's packages that
// is in a binary.
func shipped(t *testing.T, field string) map[string][]string {
	cmd := exec.Command("go", "list", "-deps", "-f", `{{.ImportPath}} {{join .`+field+` " "}}`, module+"cmd/...")
	packages := map[string][]string{}
	for line := range strings.Lines(rig.Run(t, cmd).OK().Stdout) {
		if words := strings.Fields(line); strings.HasPrefix(words[0], module) {
			packages[strings.TrimPrefix(words[0], module)] = words[1:]
		}
	}
	return packages
}

func TestImportsPointOneWay(t *testing.T) {
	packages := shipped(t, "Imports")
	for name := range mayImport {
		if _, ok := packages[name]; !ok {
			t.Errorf("there is a rule for %s, which is not shipped", name)
		}
	}
	for name, imports := range packages {
		allowed, known := mayImport[name]
		if !known {
			t.Errorf("%s is shipped, but has no rule", name)
		}
		if name != "guestfs" {
			allowed += everywhere
		}
		for _, path := range imports {
			short := strings.TrimPrefix(path, module)
			if covers(mustNotImport[name], path) || !isStandard(path) && !covers(allowed, short) {
				t.Errorf("%s may not import %s", name, short)
			}
		}
	}
}

func TestBinariesCarryOnlyWhatTheyNeed(t *testing.T) {
	packages := shipped(t, "Deps")
	for name, forbidden := range mustNotReach {
		if len(packages[name]) == 0 {
			t.Errorf("there is a rule for %s, which is not shipped", name)
		}
		for _, path := range packages[name] {
			if covers(forbidden, strings.TrimPrefix(path, module)) {
				t.Errorf("%s reaches %s", name, path)
			}
		}
	}
}
