package container

import (
	"errors"

	"example.com/sluice/copywork"
)

// Down is the failure to get any answer from an engine.
type Down struct{ Why *copywork.Error }

func (d Down) Error() string { return d.Why.Error() }
func (d Down) Unwrap() error { return d.Why }

// IsDown reports whether err wraps a [Down].
func IsDown(err error) bool { return errors.As(err, new(Down)) }

// Refusal is an engine's answer that reports an error.
type Refusal struct {
	// Status is an HTTP status code.
	Status  int
	Message string
}

func (r Refusal) Error() string { return "the container engine says: " + r.Message }

// IsRefusal reports whether err wraps a [Refusal].
func IsRefusal(err error) bool { return errors.As(err, new(Refusal)) }

// RefusedWith reports whether err wraps a [Refusal] that has this status.
func RefusedWith(err error, status int) bool {
	r, ok := errors.AsType[Refusal](err)
	return ok && r.Status == status
}

// ErrNoLayers says that a stopped container's root filesystem cannot be read, because the engine names no layers
// that the agent can open.
var ErrNoLayers = errors.New("the engine shows the root filesystem only while the container runs")

// VMRemedy is for a container that is, or may be, a virtual machine. Nothing shows the host which of its mounts such a
// guest shares.
const VMRemedy = `If its runtime is Kata or another VM, run an agent inside the guest, with a source of type "single".`
