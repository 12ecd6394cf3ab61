package agent

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"time"

	"go.uber.org/zap"

	"example.com/sluice/copywork"
	"example.com/sluice/enroll"
)

// health is a running agent's current status.
type health struct {
	// changed wakes the writer of the status file.
	changed chan struct{}
	// writing keeps an older status from replacing a newer one.
	writing sync.Mutex

	mu       sync.Mutex
	status   Status
	identity *enroll.Identity
	// renewalRefusal is why the hub refuses to renew the certificate, if it does.
	renewalRefusal error
}

func newHealth(version string) *health {
	return &health{
		changed: make(chan struct{}, 1),
		status:  Status{State: Enrolling, Since: time.Now().UTC(), Version: version, PID: os.Getpid()},
	}
}

func (h *health) identified(identity *enroll.Identity) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.identity = identity
	h.enter(Offline, nil)
}

func (h *health) up()             { h.set(Online, nil) }
func (h *health) down(why error)  { h.set(Offline, why) }
func (h *health) ended(why error) { h.set(Stopped, why) }

func (h *health) set(state State, why error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if state == Offline && h.identity == nil {
		state = Enrolling
	}
	// Once the certificate has expired, the link learns only that its handshake fails.
	if state == Offline && h.renewalRefusal != nil {
		why = h.renewalRefusal
	}
	h.enter(state, why)
}

func (h *health) renewed(err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.renewalRefusal = nil
	if errors.Is(err, copywork.Forbidden) || errors.Is(err, copywork.Expired) || errors.Is(err, copywork.Unauthenticated) {
		h.renewalRefusal = err
	}
}

func (h *health) enter(state State, why error) {
	h.status.Error = nil
	if why != nil {
		h.status.Error = copywork.AsError(why)
	}
	if h.status.State == state {
		return
	}
	h.status.State = state
	h.status.Since = time.Now().UTC()
	select {
	case h.changed <- struct{}{}:
	default:
	}
}

func (a *agent) status() Status {
	a.health.mu.Lock()
	s, identity := a.health.status, a.health.identity
	a.health.mu.Unlock()
	if identity != nil {
		s.Provider = identity.Provider
		s.Hub = identity.Address
		s.CertificateExpiresAt = identity.Certificate().NotAfter
	}
	s.OpenWorks, s.RunningWorks = a.scheduler.Count()
	return s
}

// keepStatus rewrites the status file within a second of each change, until ctx ends.
func (a *agent) keepStatus(ctx context.Context) {
	var last Status
	var written time.Time
	for tick := time.Tick(time.Second); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		case <-a.health.changed:
		}
		if now := a.status(); now != last || time.Since(written) >= statusEvery {
			a.publishStatus()
			last = now
			written = time.Now()
		}
	}
}

// publishStatus does not sync: the file means little after a power cut, and must not
// compete with the queue for the disk.
func (a *agent) publishStatus() {
	a.health.writing.Lock()
	defer a.health.writing.Unlock()
	path := filepath.Join(a.cfg.StateDir, statusFile)
	data, err := json.Marshal(storedStatus{statusVersion, a.status()})
	if err == nil {
		err = os.WriteFile(path+".new", data, 0o600)
	}
	if err == nil {
		err = os.Rename(path+".new", path)
	}
	if err != nil {
		a.log.Debug("cannot write the status file", zap.Error(err))
	}
}
