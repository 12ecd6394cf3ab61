package search

import (
	"example.com/sluice/copywork"
	"example.com/sluice/internal/tree"
)

// ownLevels is how many directories a walk may keep open before it borrows descriptors.
const ownLevels = 32

// stack pays for the directories that a walk is inside. Each takes a descriptor, and memory for its names. A guest can
// make a tree both deep and wide, and hundreds of searches can be at its bottom at once.
type stack struct{ descriptors, memory allowance }

func newStack() *stack {
	return &stack{
		descriptors: allowance{own: ownLevels, loan: tree.DescriptorBudget.NewLoan()},
		memory:      allowance{own: tree.MemoryStep, loan: tree.MemoryBudget.NewLoan()},
	}
}

// push pays for keeping dir while the walk is below it. The caller must call pop even if push fails.
func (s *stack) push(dir *sharedDir) (pop func(), err error) {
	memory := dir.unbudgetedMemory()
	pop = func() {
		s.descriptors.give(1)
		s.memory.give(memory)
	}
	hasDescriptor := s.descriptors.take(1)
	hasMemory := s.memory.take(memory)
	if hasDescriptor && hasMemory {
		return pop, nil
	}
	lacking := "memory"
	if hasMemory {
		lacking = "open files"
	}
	const message = "the tree at %.60q is too deep for this search's share of the agent's %s"
	return pop, copywork.Errorf(copywork.Busy, message, dir.rel, lacking).
		WithRemedy("Try again when fewer searches are running, or use --max-depth.")
}

// allowance is an amount of a walk's own, beyond which it borrows.
type allowance struct {
	own, used int
	loan      tree.Loan
}

func (a *allowance) take(n int) bool {
	a.used += n
	short := a.used - a.own - a.loan.Amount()
	return short <= 0 || a.loan.Grow(short)
}

func (a *allowance) give(n int) {
	a.used -= n
	if a.used <= a.own {
		a.loan.Close()
	}
}
