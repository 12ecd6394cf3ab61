package search

import (
	"iter"

	"example.com/sluice/internal/tree"
)

// TypedDir is a directory that can tell which of its names are regular files without looking each one up, and whose
// Open refuses all that its Lstat refuses. That saves a search a third of its system calls.
type TypedDir interface {
	tree.Dir
	// EachName calls visit for each name, until visit returns false. regular may be false even for a regular file.
	EachName(visit func(name string, regular bool) bool) error
}

const (
	// maxOthers bounds the names that a listedDir keeps.
	maxOthers = 128
	// A [tree.Walker] holds up to unbudgetedNames of each directory even if its budget is spent. nameOverhead is the
	// memory that a name takes besides its bytes.
	unbudgetedNames = 256
	nameOverhead    = 64
)

// listedDir is a directory that remembers what it learned while its names were last read.
type listedDir struct {
	tree.Dir
	// count is the number of names, and longest is the length of the longest.
	count, longest int
	// If typesKnown is set, each name that is not in others is that of a regular file.
	typesKnown bool
	others     map[string]bool
}

func (d *listedDir) isRegular(name string) bool { return d.typesKnown && !d.others[name] }

// unbudgetedMemory returns the most that the directory's names may take beyond the walker's budget.
func (d *listedDir) unbudgetedMemory() int {
	return (min(d.count, unbudgetedNames) + len(d.others)) * (d.longest + nameOverhead)
}

func (d *listedDir) note(name string, regular bool) {
	d.count++
	d.longest = max(d.longest, len(name))
	if !regular {
		d.noteOther(name)
	}
}

func (d *listedDir) Names() iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		typed, ok := d.Dir.(TypedDir)
		d.count = 0
		d.typesKnown = ok
		d.others = nil
		if !ok {
			for name, err := range d.Dir.Names() {
				d.note(name, false)
				if !yield(name, err) {
					return
				}
			}
			return
		}
		err := typed.EachName(func(name string, regular bool) bool {
			d.note(name, regular)
			return yield(name, nil)
		})
		if err != nil {
			yield("", err)
		}
	}
}

func (d *listedDir) noteOther(name string) {
	switch {
	case !d.typesKnown:
	case len(d.others) == maxOthers:
		d.typesKnown = false
		d.others = nil
	case d.others == nil:
		d.others = map[string]bool{name: true}
	default:
		d.others[name] = true
	}
}
