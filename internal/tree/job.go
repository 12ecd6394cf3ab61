package tree

import "example.com/sluice/copywork"

// Job is what the steps of one work share.
type Job struct {
	// ID names the work's staging area.
	ID string
	// Receipt gathers the path, counts and skips.
	Receipt *copywork.Receipt
	// Progress, if set, is told of each run of file bytes.
	Progress func(n int64)
	// Unpromised says that the work will not be acknowledged before it has ended. If a power cut loses what it has
	// staged, no promise is broken.
	Unpromised bool
}

// Advance reports n more bytes of file content to Progress.
func (j Job) Advance(n int64) {
	if j.Progress != nil {
		j.Progress(n)
	}
}

// Skip records that path was left out, or fails if that is not allowed.
func (j Job) Skip(strict bool, path string, why *copywork.Error) error {
	if strict {
		return why.WithRemedy("Exclude it, or copy without --strict to skip it.")
	}
	j.Receipt.AddSkips(1, copywork.Skip{Path: path, Reason: why.Code, Detail: why.Message})
	return nil
}
