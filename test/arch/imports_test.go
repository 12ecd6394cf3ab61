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
const everywhere = " copywork internal/transient internal/backoff internal/op internal/capability internal/live" +
	" internal/streams"

// mayImport lists all that each shipped package may import besides the standard
// library, and the packages in everywhere. A name that ends in "/" stands for everything below it.
var mayImport = map[string]string{
	"copywork": "",
	"guestfs":  "golang.org/x/sys/ internal/posixacl internal/reflink",
	"queue":    "go.etcd.io/bbolt/ internal/durable",
	"enroll":   "internal/crash internal/durable internal/link/ internal/secret",
	"client": `internal/blob internal/config internal/edit internal/localfs internal/localwatch internal/secret
		internal/tlsbatch internal/tree/ internal/wire github.com/coder/websocket golang.org/x/sync/`,

	"agent": `agent/internal/ enroll guestfs queue internal/blob internal/config internal/crash
		internal/durable internal/link/ internal/metrics internal/secret internal/tree
		github.com/prometheus/client_golang/ go.uber.org/zap/ google.golang.org/grpc`,
	"agent/internal/cache": `internal/blob internal/config internal/crash internal/durable internal/link internal/tree/
		go.uber.org/zap/ golang.org/x/sys/`,
	"agent/internal/command": `agent/internal/container agent/internal/gvisor agent/internal/proc internal/crash
		agent/internal/progress internal/signals golang.org/x/sys/`,
	"agent/internal/cri": `agent/internal/container agent/internal/kubelet guestfs github.com/containerd/
		google.golang.org/grpc/ google.golang.org/protobuf/ k8s.io/cri-api/`,
	"agent/internal/gvisor":    "agent/internal/container agent/internal/proc golang.org/x/sys/",
	"agent/internal/kubelet":   "agent/internal/guard agent/internal/proc github.com/moby/sys/mountinfo",
	"agent/internal/container": "guestfs",
	"agent/internal/doctor": `agent/internal/sched agent/internal/source enroll internal/config internal/link
		github.com/dustin/go-humanize/ golang.org/x/sys/`,
	"agent/internal/engine":   "agent/internal/container agent/internal/owner guestfs",
	"agent/internal/guard":    "guestfs github.com/pelletier/go-toml/",
	"agent/internal/livecall": "agent/internal/progress",
	"agent/internal/progress": "",
	"agent/internal/permit":   "",
	"agent/internal/owner":    "agent/internal/container agent/internal/proc guestfs",
	"agent/internal/pin": `agent/internal/container agent/internal/guard agent/internal/gvisor agent/internal/owner
		agent/internal/proc		guestfs internal/symlink`,
	"agent/internal/proc":    "github.com/moby/sys/mountinfo golang.org/x/sys/",
	"agent/internal/process": "agent/internal/permit golang.org/x/time/rate",
	"agent/internal/runner": `agent/internal/cache agent/internal/command agent/internal/process agent/internal/source
		agent/internal/progress agent/internal/watch internal/link
		guestfs internal/blob internal/config internal/crash internal/secret internal/symlink internal/tree/ internal/wire`,
	"agent/internal/sched": "agent/internal/progress agent/internal/runner agent/internal/source internal/blob internal/link",
	"agent/internal/source": `agent/internal/command agent/internal/container agent/internal/engine
		agent/internal/cri agent/internal/guard agent/internal/gvisor agent/internal/kubelet agent/internal/pin
		agent/internal/permit agent/internal/proc guestfs`,
	"agent/internal/watch": "internal/tree internal/tree/scope golang.org/x/sys/",

	"hub": `hub/internal/ internal/config internal/durable internal/link internal/secret
		internal/wire go.uber.org/zap/ golang.org/x/sync/ gopkg.in/natefinch/lumberjack.v2`,
	"hub/internal/audit": "hub/internal/work go.uber.org/zap/",
	"hub/internal/auth": `hub/internal/audit hub/internal/cluster hub/internal/store hub/internal/work internal/secret
		internal/config internal/wire go.uber.org/zap golang.org/x/time/rate`,
	"hub/internal/history": `hub/internal/batch
		hub/internal/audit hub/internal/auth hub/internal/cluster hub/internal/monitor
		hub/internal/store internal/wire`,
	"hub/internal/login": `internal/config internal/wire github.com/coreos/go-oidc/ github.com/go-jose/go-jose/
		golang.org/x/time/rate`,
	"hub/internal/batch": "golang.org/x/time/rate",
	"hub/internal/broker": `hub/internal/auth hub/internal/batch hub/internal/budget hub/internal/cluster hub/internal/fleet
		hub/internal/monitor hub/internal/spool hub/internal/store hub/internal/wake hub/internal/work internal/blob
		internal/config internal/crash internal/link internal/secret internal/signals internal/wire go.uber.org/zap/
		golang.org/x/sync/
		golang.org/x/time/rate
		hub/internal/audit`,
	"hub/internal/budget": "",
	"hub/internal/ca":     `internal/config internal/durable github.com/smallstep/certificates/ go.step.sm/crypto/`,
	"hub/internal/cluster": `hub/internal/relay hub/internal/store hub/internal/wake hub/internal/work internal/link
		internal/secret internal/wire go.uber.org/zap/`,
	"hub/internal/disk": "internal/config",
	"hub/internal/fleet": `hub/internal/auth hub/internal/ca hub/internal/cluster hub/internal/store internal/link
		internal/secret internal/wire golang.org/x/time/rate
		hub/internal/audit go.uber.org/zap golang.org/x/mod/semver`,
	"hub/internal/httpapi": `hub/internal/auth hub/internal/broker hub/internal/budget hub/internal/fleet
		hub/internal/monitor hub/internal/work internal/blob internal/config internal/secret
		internal/signals internal/tlsbatch internal/wire github.com/coder/websocket go.uber.org/zap/
		hub/internal/audit hub/internal/history hub/internal/login`,
	"hub/internal/linkapi": `hub/internal/broker hub/internal/budget hub/internal/ca hub/internal/cluster
		hub/internal/fleet hub/internal/monitor hub/internal/spool internal/blob internal/crash internal/link/ internal/wire
		go.uber.org/zap/ golang.org/x/sync/ golang.org/x/time/rate google.golang.org/grpc/
		hub/internal/audit`,
	"hub/internal/monitor": `hub/internal/work internal/metrics internal/wire github.com/prometheus/client_golang/
		go.uber.org/zap/ golang.org/x/sync/
		hub/internal/audit hub/internal/batch hub/internal/store golang.org/x/time/rate`,
	"hub/internal/relay": "internal/link/ google.golang.org/grpc/",
	"hub/internal/spool": `hub/internal/budget hub/internal/store hub/internal/wake hub/internal/work internal/blob
		internal/backoff internal/config internal/durable github.com/minio/minio-go/ golang.org/x/sync/
		golang.org/x/sys/`,
	"hub/internal/store": `hub/internal/disk hub/internal/work internal/blob internal/config internal/secret
		github.com/jackc/pgx/ github.com/pressly/goose/ golang.org/x/time/rate modernc.org/sqlite/
		hub/internal/audit hub/internal/batch go.uber.org/zap`,
	"hub/internal/wake": "",
	"hub/internal/work": "internal/blob internal/link internal/secret internal/wire",

	"internal/tree": "internal/config internal/tree/internal/buffer",
	"internal/tree/change": `internal/config internal/crash internal/symlink internal/tree internal/tree/codec
		internal/tree/delta internal/tree/etag internal/tree/internal/ github.com/dustin/go-humanize/`,
	"internal/tree/codec": `internal/tree internal/tree/internal/ github.com/dustin/go-humanize/
		github.com/klauspost/compress/`,
	"internal/tree/dirsync": `internal/tree internal/tree/change internal/tree/codec internal/tree/pack
		internal/tree/delta internal/tree/internal/ internal/tree/scope`,
	"internal/tree/delta":           "internal/tree github.com/PlakarKorp/go-cdc-chunkers/ github.com/zeebo/xxh3",
	"internal/tree/etag":            "internal/tree",
	"internal/tree/listing":         "internal/tree internal/tree/etag internal/tree/internal/filter internal/tree/scope",
	"internal/tree/scope":           "internal/tree internal/tree/internal/filter github.com/git-pkgs/gitignore",
	"internal/tree/search":          "internal/tree internal/tree/internal/filter internal/tree/scope",
	"internal/tree/readfile":        "internal/tree internal/tree/etag internal/tree/internal/",
	"internal/tree/pack":            "internal/tree internal/tree/codec internal/tree/delta internal/tree/internal/ internal/tree/scope",
	"internal/tree/internal/buffer": "",
	"internal/tree/internal/filter": "github.com/moby/patternmatcher",
	"internal/tree/internal/fsync":  "internal/tree",
	"internal/tree/internal/record": "internal/tree",

	"internal/backoff":     "github.com/cenkalti/backoff/",
	"internal/blob":        "",
	"internal/capability":  "",
	"internal/config":      "github.com/pelletier/go-toml/ github.com/dustin/go-humanize/ golang.org/x/text/",
	"internal/crash":       "",
	"internal/durable":     "",
	"internal/edit":        "",
	"internal/live":        "",
	"internal/link":        "internal/blob internal/link/ internal/secret google.golang.org/",
	"internal/link/grpcx":  "internal/blob internal/tlsbatch google.golang.org/",
	"internal/link/linkpb": "google.golang.org/",
	"internal/localfs":     "internal/posixacl internal/reflink internal/tree golang.org/x/sys/",
	"internal/localwatch":  "github.com/fsnotify/fsnotify",
	"internal/metrics":     "github.com/prometheus/client_golang/ go.uber.org/zap/ golang.org/x/net/netutil",
	"internal/op":          "",
	"internal/posixacl":    "golang.org/x/sys/",
	"internal/reflink":     "golang.org/x/sys/",
	"internal/secret":      "",
	"internal/signals":     "golang.org/x/sys/",
	"internal/streams":     "",
	"internal/symlink":     "",
	"internal/tlsbatch":    "",
	"internal/transient":   "",
	"internal/wire":        "internal/config",

	"cmd/internal/cli": "github.com/spf13/ golang.org/x/mod/module golang.org/x/term",
	"cmd/internal/daemon": `cmd/internal/cli github.com/coreos/go-systemd/ github.com/spf13/cobra go.uber.org/zap/
		golang.org/x/term`,
	"cmd/internal/mcpserver": `client internal/edit github.com/aymanbagabas/go-udiff github.com/bmatcuk/doublestar/
		github.com/dustin/go-humanize/ github.com/google/jsonschema-go/ github.com/modelcontextprotocol/go-sdk/`,
	"cmd/sluice": `client cmd/internal/cli cmd/internal/mcpserver internal/config internal/wire github.com/spf13/
		github.com/dustin/go-humanize/ github.com/moby/term golang.org/x/sys/ golang.org/x/term`,
	"cmd/sluice-agent": "agent enroll cmd/internal/ internal/config github.com/spf13/cobra go.uber.org/zap/",
	"cmd/sluice-hub": `agent client enroll hub cmd/internal/ internal/config internal/durable
		github.com/spf13/cobra go.uber.org/zap/ golang.org/x/sync/ golang.org/x/term`,
}

// mustNotImport lists the parts of the standard library that some packages may not import.
var mustNotImport = map[string]string{
	// These packages reach files only through a Dir, so they cannot open anything outside a sandbox.
	"internal/tree/":        "os os/ path/filepath",
	"agent/internal/runner": "os os/ path/filepath",
	"copywork":              "os os/ net net/",
	// The agent can be embedded in another program, and never starts a helper program near a guest's files.
	"agent/":  "os/signal os/exec os/user",
	"guestfs": "os/ path/filepath",
}

// mustNotReach holds for indirect imports too.
var mustNotReach = map[string]string{
	"hub":              "internal/tree/ guestfs", // The hub never looks inside the bytes that it carries.
	"cmd/sluice":       "guestfs google.golang.org/grpc/",
	"cmd/sluice-agent": "hub/ github.com/smallstep/ modernc.org/",
}

func covers(rules, path string) bool {
	return slices.ContainsFunc(strings.Fields(rules), func(rule string) bool {
		return rule == path || strings.HasSuffix(rule, "/") && strings.HasPrefix(path+"/", rule)
	})
}

func isForbidden(importer, path string) bool {
	for importers, forbidden := range mustNotImport {
		if covers(importers, importer) && covers(forbidden, path) {
			return true
		}
	}
	return false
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
			if isForbidden(name, path) || !isStandard(path) && !covers(allowed, short) {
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
