package scope

import (
	"example.com/sluice/copywork"
	"example.com/sluice/internal/tree"
)

// The guest writes the ignore files, so their size and the work of matching them have limits.
const (
	maxFileBytes = 1 << 20
	maxPatterns  = 10_000

	// A walk starts with maxSteps, and each entry gives it stepsPerEntry more, up to maxSteps again. A step is about
	// one comparison of two bytes. Ordinary rules take less than an entry gives, so no tree is too large for them.
	maxSteps      = 1 << 29
	stepsPerEntry = 1 << 17

	// ownMemory is what a walk's rules may take before they borrow from the process's budget.
	ownMemory = 128 << 10
	// Compiled rules take about this much memory for each pattern, and for each byte of a pattern.
	patternMemory = 512
	byteMemory    = 26
)

// cost holds the ignore rules of one walk to their limits on memory and work.
type cost struct {
	steps  int64
	memory int
	loan   tree.Loan
}

func newCost() cost { return cost{steps: maxSteps, loan: tree.MemoryBudget.NewLoan()} }

func limitError(format string, args ...any) error {
	return copywork.Errorf(copywork.LimitExceeded, format, args...).
		WithRemedy("Simplify that file, exclude its directory, or leave out --gitignore.")
}

// reserve takes the memory that file needs once it is compiled, and returns the amount.
func (c *cost) reserve(file *ruleFile) (int, error) {
	if file.count > maxPatterns {
		return 0, limitError("%s has more than the limit of %d patterns", file.shown, maxPatterns)
	}
	// The library also reads each pattern once to compile it.
	if err := c.spend(file, ".", "."); err != nil {
		return 0, err
	}
	memory := file.count*patternMemory + file.size*byteMemory
	short := c.memory + memory - ownMemory - c.loan.Amount()
	if short > 0 && !c.loan.Grow(short) {
		return 0, limitError("the ignore rules up to %s need more than this request's share of memory",
			file.shown)
	}
	c.memory += memory
	return memory, nil
}

func (c *cost) release(memory int) {
	c.memory -= memory
	c.loan.Shrink(min(memory, c.loan.Amount()))
}

func (c *cost) close() { c.loan.Close() }

func (c *cost) startEntry() { c.steps = min(c.steps+stepsPerEntry, maxSteps) }

// spend pays for the most work that matching an entry against file can take.
func (c *cost) spend(file *ruleFile, name, rel string) error {
	steps := file.fixedSteps + file.nameSteps*int64(len(name)) + file.pathSteps*int64(len(rel))
	if steps > c.steps {
		return limitError("the patterns in %s exceed the limit on the work of matching them", file.shown)
	}
	c.steps -= steps
	return nil
}
