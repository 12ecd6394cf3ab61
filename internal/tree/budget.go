package tree

import "sync"

// A copy or listing can always go on with a small, fixed amount of memory and descriptors. What only makes it
// faster or tidier is borrowed from these budgets, which all work in the process shares.
var (
	// MemoryBudget is in bytes.
	MemoryBudget = &Budget{total: 96 << 20}
	// DescriptorBudget leaves most of the process's limit to what work cannot do without.
	DescriptorBudget = &Budget{total: descriptorLimit() / 4}
)

// MemoryStep is the memory that a borrower may use without a loan, and the step in which it borrows more.
const MemoryStep = 512 << 10

// Budget is an amount that borrowers share equally.
type Budget struct {
	total int

	mu              sync.Mutex
	lent, borrowers int
}

// NewBudget returns a budget of total units.
func NewBudget(total int) *Budget { return &Budget{total: total} }

// NewLoan returns an empty loan. The borrower must Close it.
func (b *Budget) NewLoan() Loan { return Loan{from: b} }

// share is the most that one borrower may hold. Even a lone borrower gets only two thirds, so that the next finds
// something left. The caller holds the lock.
func (b *Budget) share() int { return min(b.total/max(b.borrowers, 1), b.total/3*2) }

// Loan is one borrower's part of a budget. Only one goroutine may use it at a time.
type Loan struct {
	from   *Budget
	amount int
	// joined is set from the first request until close, so that a borrower who is refused still lowers the
	// others' shares.
	joined bool
}

// Amount returns how much the borrower holds.
func (l *Loan) Amount() int { return l.amount }

// Grow borrows n more, unless that is more than is left or than the borrower's share.
func (l *Loan) Grow(n int) bool {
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

// Share returns the most that the borrower may hold at this moment.
func (l *Loan) Share() int {
	l.from.mu.Lock()
	defer l.from.mu.Unlock()
	return l.from.share()
}

// Shrink gives n back.
func (l *Loan) Shrink(n int) {
	if n == 0 {
		return
	}
	l.from.mu.Lock()
	defer l.from.mu.Unlock()
	l.amount -= n
	l.from.lent -= n
}

// Close gives everything back.
func (l *Loan) Close() {
	if !l.joined {
		return
	}
	l.Shrink(l.amount)
	l.from.mu.Lock()
	defer l.from.mu.Unlock()
	l.joined = false
	l.from.borrowers--
}
