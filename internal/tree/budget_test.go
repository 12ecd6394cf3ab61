package tree

import (
	"slices"
	"testing"
)

func borrowAll(l *Loan) int {
	for l.Grow(1) {
		continue
	}
	return l.amount
}

func TestBorrowersShareABudget(t *testing.T) {
	b := &Budget{total: 90}
	first, second, third := &Loan{from: b}, &Loan{from: b}, &Loan{from: b}
	if got := []int{borrowAll(first), borrowAll(second), borrowAll(third)}; !slices.Equal(got, []int{60, 30, 0}) {
		t.Errorf("three borrowers got %v", got)
	}
	// The borrower who was refused has a claim on what comes back.
	first.Shrink(first.amount)
	if got := []int{borrowAll(first), borrowAll(third)}; !slices.Equal(got, []int{30, 30}) {
		t.Errorf("after the first gave all back, the first and the third got %v", got)
	}
	first.Close()
	second.Close()
	if got := borrowAll(third); got != 60 {
		t.Errorf("the last borrower got %d", got)
	}
}
