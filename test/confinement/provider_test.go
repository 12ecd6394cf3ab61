package confinement

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"os/exec"
	"path"
	"strconv"
	"sync/atomic"
	"testing"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/wire"
	"example.com/sluice/test/internal/rig"
)

// answer is what a provider says to any work.
type answer struct {
	format  copywork.Format
	blob    []byte
	receipt copywork.Receipt
}

// rogueProvider is a hub that passes its provider's answer on unchecked.
type rogueProvider struct {
	t      *testing.T
	env    []string
	answer atomic.Pointer[answer]
}

func startRogueProvider(t *testing.T) *rogueProvider {
	p := &rogueProvider{t: t}
	p.env = rig.MockHub(t, p)
	return p
}

func (p *rogueProvider) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	a := p.answer.Load()
	receipt := a.receipt
	receipt.ID = "work"
	receipt.Kind = copywork.KindOut
	receipt.End(receipt.Err())
	w.Header().Set(wire.HeaderWork, receipt.ID)
	switch path.Base(r.URL.Path) {
	case "content", "file", "stat":
		a.sendBlob(w)
	case "list":
		_ = json.NewEncoder(w).Encode(map[string]any{"items": []json.RawMessage{a.blob}, "receipt": receipt})
	default:
		_ = json.NewEncoder(w).Encode(receipt)
	}
}

func (a *answer) sendBlob(w http.ResponseWriter) {
	w.Header().Set(wire.HeaderShape, fmt.Sprintf(`{"format": %q}`, a.format))
	w.Header().Set(wire.HeaderGeneration, "1")
	w.Header().Set(wire.HeaderDigest, wire.FormatDigest(fmt.Sprintf("%x", sha256.Sum256(a.blob))))
	w.Header().Set("Content-Length", strconv.Itoa(len(a.blob)))
	_, _ = w.Write(a.blob)
}

// command prepares a command of sluice, which will get a.
func (p *rogueProvider) command(a answer, args ...string) *exec.Cmd {
	p.answer.Store(&a)
	return rig.Program(p.t, "sluice", p.env, args...)
}

// unpack copies a tar out of the provider, into the directory dst.
func (p *rogueProvider) unpack(archive []byte, dst string, flags ...string) rig.Result {
	return rig.Run(
		p.t,
		p.command(
			answer{format: copywork.FormatTar, blob: archive},
			append([]string{"cp", "--json", "box:/src/.", dst}, flags...)...),
	)
}
