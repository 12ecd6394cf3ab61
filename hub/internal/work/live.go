package work

import (
	"time"

	"example.com/sluice/copywork"
)

// A live read takes none of the transitions of durable work. It is offered, then running, and then finished.

// BeginLive makes a new work a live read.
func BeginLive(w *Work) { w.Seq = Live }

// AnswerLive records that the agent has begun to answer a live read.
func AnswerLive(w *Work) { w.Accepted = true }

// EndLive gives a live read its final receipt.
func EndLive(w *Work, receipt copywork.Receipt, now time.Time) {
	w.Receipt = receipt
	w.Ended = now
}
