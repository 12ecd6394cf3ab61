package watch

import (
	"sync"

	"example.com/sluice/copywork"
	"example.com/sluice/internal/tree"
)

const watchLess = "Watch a smaller directory, or leave some out with --exclude, --gitignore or --max-depth."

// Quota counts the watched directories of each sandbox, over all its watches. The zero Quota is ready for use, by
// several goroutines at once.
type Quota struct {
	mu   sync.Mutex
	used map[string]int
}

func (q *Quota) take(incarnation string, limit int) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.used[incarnation] >= limit {
		const message = "the sandbox's watches cover more than the limit of %d directories (max_watches)"
		return copywork.Errorf(copywork.LimitExceeded, message, limit).
			WithRemedy(watchLess + " Or raise max_watches under [live] in agent.toml.")
	}
	if q.used == nil {
		q.used = map[string]int{}
	}
	q.used[incarnation]++
	return nil
}

func (q *Quota) release(incarnation string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.used[incarnation]--
	if q.used[incarnation] == 0 {
		delete(q.used, incarnation)
	}
}

// memoryAccount pays for the records of one watch's directories. Beyond a first step, it borrows from the process's
// budget.
type memoryAccount struct {
	used int
	loan tree.Loan
}

func newMemoryAccount() memoryAccount { return memoryAccount{loan: tree.MemoryBudget.NewLoan()} }

// recordSize estimates the memory of a directory's record. Its scope holds the path once more, for the ignore rules.
func recordSize(path string) int { return 400 + 3*len(path) }

func (m *memoryAccount) take(size int) error {
	if m.used+size > tree.MemoryStep+m.loan.Amount() && !m.loan.Grow(tree.MemoryStep) {
		return copywork.Errorf(copywork.LimitExceeded,
			"the paths of the directories need more than this watch's share of the agent's memory").WithRemedy(watchLess)
	}
	m.used += size
	return nil
}

func (m *memoryAccount) release(size int) {
	m.used -= size
	if m.loan.Amount() >= m.used+tree.MemoryStep {
		m.loan.Shrink(tree.MemoryStep)
	}
}

// checkPath holds the path of a directory to the limits on depth and length.
func checkPath(limits tree.Limits, path string) error {
	if err := tree.CheckPath(limits, path); err != nil {
		return copywork.AsError(err).WithRemedy(watchLess)
	}
	return nil
}

func tooManyEntriesError(limit int64) error {
	return tree.LimitError("max_entries", "the tree has more than the limit of %d entries", limit).WithRemedy(watchLess)
}
