package tree

import "sync"

// A copy or listing can always go on with a small, fixed amount of memory and descriptors. What only makes it
// faster or tidier is borrowed from these budgets, which all work in the process shares.
var (
	// memoryBudget is in bytes.
	memoryBudget = &budget{total: 96 << 20}
	// descriptorBudget leaves most of the process's limit to what work cannot do without.
	descriptorBudget = &budget{total: descriptorLimit() / 4}
)

// budget is an amount that borrowers share equally.
type budget struct {
	total int

	mu              sync.Mutex
	lent, borrowers int
}

// share is the most that one borrower may hold. Even a lone borrower gets only two thirds, so that the next finds
// something left. The caller holds the lock.
func (b *budget) share() int { return min(b.total/max(b.borrowers, 1), b.total/3*2) }

// loan is one borrower's part of a budget. Only one goroutine may use it at a time.
type loan struct {
	from   *budget
	amount int
	// joined is set from the first request until close, so that a borrower who is refused still lowers the
	// others' shares.
	joined bool
}

// grow borrows n more, unless that is more than is left or than the borrower's share.
func (l *loan) grow(n int) bool {
	b := l.from
	b.mu.Lock()
	defer b.mu.Unlock()
	if !l.joined {
		l.joined = true
		b.borrowers++
	}
	if l.amount+n > b.share() || b.lent+n > b.total {
		return false
	}
	l.amount += n
	b.lent += n
	return true
}

// share returns the most that the borrower may hold at this moment.
func (l *loan) share() int {
	l.from.mu.Lock()
	defer l.from.mu.Unlock()
	return l.from.share()
}

// shrink gives n back.
func (l *loan) shrink(n int) {
	if n == 0 {
		return
	}
	l.from.mu.Lock()
	defer l.from.mu.Unlock()
	l.amount -= n
	l.from.lent -= n
}

// close gives everything back.
func (l *loan) close() {
	if !l.joined {
		return
	}
	l.shrink(l.amount)
	l.from.mu.Lock()
	defer l.from.mu.Unlock()
	l.joined = false
	l.from.borrowers--
}
