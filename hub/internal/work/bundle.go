package work

import (
	"time"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/wire"
)

// A bundle is the blob of a work, which the hub keeps after that work has ended so that other works can use it as
// their input. The bundle has the id, the key and the record of the work that made it.
//
// Removing a bundle takes two steps. [Release] marks it as removed, after which no new work can place it. [DropBundle]
// frees its blob once the works that place it have ended.

// Bundle is what a work's record says about the bundle that the work makes. Records share it, so a transition
// replaces it and never changes it in place.
type Bundle struct {
	Name      string `json:"name,omitempty"`
	Temporary bool   `json:"temporary,omitempty"`
	// Shape is set when the bundle is complete. It outlives the blob, so a repeated placement is still recognised.
	Shape   copywork.Shape `json:"shape,omitzero"`
	Removed bool           `json:"removed,omitempty"`
}

// Input says which bundle a work places.
type Input struct {
	Bundle string `json:"bundle"`
	// CacheUntil is how long the agent may keep the bundle in its cache. It is zero for a temporary bundle.
	CacheUntil time.Time `json:"cache_until,omitzero"`
}

// MadeBundle reports whether the work has completed a bundle, even if that has since expired or been removed.
func (w Work) MadeBundle() bool { return w.Bundle != nil && w.Receipt.State == copywork.StateDone }

// HasBundle reports whether the work has a complete bundle that has not been removed.
func (w Work) HasBundle() bool { return w.MadeBundle() && w.Blob != nil && !w.Bundle.Removed }

// ClaimsBundle reports whether the work has a bundle or is making one. Such a work holds the bundle's name, and
// counts towards its key's limit.
func (w Work) ClaimsBundle() bool { return w.HasBundle() || w.Bundle != nil && w.Open() }

// AwaitsDrop reports whether the work has a bundle that has been removed, but whose blob is still kept.
func (w Work) AwaitsDrop() bool { return w.Bundle != nil && w.Bundle.Removed && w.Blob != nil }

// BundleExpires returns when a complete bundle expires.
func (w Work) BundleExpires() time.Time { return w.Ended.Add(w.Keep) }

// BundleFilename returns the name that a bundle of one file gets inside a directory. A tree has none, since a
// bundle holds a tree's contents.
func (w Work) BundleFilename() copywork.Name {
	switch {
	case w.Bundle.Shape.Format != copywork.FormatFile:
		return copywork.Name{}
	case w.Seq == NoAgent:
		return w.Request.Placement.Name
	}
	return w.Request.Path.Base()
}

// DescribeBundle returns what a caller is shown of a bundle. The work must have one.
func (w Work) DescribeBundle() wire.Bundle {
	described := wire.Bundle{
		ID:        w.ID,
		Name:      w.Bundle.Name,
		Key:       w.Key,
		Format:    w.Bundle.Shape.Format,
		Filename:  w.BundleFilename(),
		Size:      w.Blob.Size,
		SHA256:    w.Blob.SHA256,
		Temporary: w.Bundle.Temporary,
		CreatedAt: w.Ended.UTC(),
		ExpiresAt: w.BundleExpires().UTC(),
	}
	if w.Seq != NoAgent {
		described.Source = copywork.Printable(w.Sandbox + "@" + w.Provider + ":" + w.Request.Path.String())
	}
	return described
}

// AssignHub gives a work to the hub itself, in place of an agent's queue.
func AssignHub(w *Work, expires time.Time) {
	w.Seq = NoAgent
	w.Expires = expires
}

// FinishOnHub ends a work that needs no agent, and that has its whole input.
func FinishOnHub(w *Work, now time.Time) {
	w.Receipt.SHA256 = w.Blob.SHA256
	w.Receipt.End(nil)
	w.Ended = now
	w.completeBundle()
}

func (w *Work) completeBundle() {
	if w.Bundle == nil || w.Blob == nil {
		return
	}
	completed := *w.Bundle
	completed.Shape = w.Blob.Shape
	w.Bundle = &completed
}

// Place makes the bundle of source the input of a new work.
func Place(w *Work, source Work) {
	w.Blob = source.Blob
	w.Input = &Input{Bundle: source.ID}
	if !source.Bundle.Temporary {
		w.Input.CacheUntil = source.BundleExpires()
	}
}

func (w *Work) removeBundle() error {
	if w.Bundle.Removed {
		return ErrUnchanged
	}
	removed := *w.Bundle
	removed.Removed = true
	w.Bundle = &removed
	return nil
}

// DropBundle frees the blob of a bundle that has been removed. The caller must have seen, after the removal, that no
// open work places the bundle.
func DropBundle(w *Work) error {
	if !w.AwaitsDrop() {
		return ErrUnchanged
	}
	w.Blob = nil
	return nil
}
